"""Brings a rig's backlog into the history, each record once."""

import hashlib
import time

from sqlalchemy import Connection, select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import recorder_runs, storable_time
from hashfleet_coordinator.earnings.ledger import hour_of, reopen_hours
from hashfleet_coordinator.history.retention import minutes_kept_from
from hashfleet_coordinator.history.work_sums import (
    ADDITIVE,
    MINUTE_S,
    MinuteOfWork,
    Series,
    WorkSums,
    storable_amount,
)
from hashfleet_coordinator.history.writing import BatchWriter, Record
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind, EventRecord, ShareRecord
from hashfleet_coordinator.mining.shares import MAX_HASH_BYTES
from hashfleet_coordinator.standby.recorder import BACKLOG_EVENTS
from hashfleet_proto.protocol import MAX_TEXT_LENGTH
from hashfleet_proto.v1.standby_pb2 import (
    BacklogBatch,
    BacklogEvent,
    BacklogRecord,
    BacklogShare,
    BacklogWork,
)

_VERDICTS = frozenset(Verdict)


def store_batch(database: Database, agent: str, batch: BacklogBatch, connection: Connection) -> list[Record]:
    """Write the records that the history does not have yet, and return them.

    Each backlog has a row in `recorder_runs`. The row's batch number is the last sequence number stored.
    """
    digest = hashlib.sha256(f"{agent}/{batch.backlog_id}".encode()).digest()
    run_id = int.from_bytes(digest[:8]) >> 1
    first_sight = database.insert(recorder_runs).values(id=run_id, batch=0, time=time.time())
    connection.execute(first_sight.on_conflict_do_nothing())
    # The lock makes coordinators take turns, if the agent has moved and sent the same batch to two.
    position = select(recorder_runs.c.batch).where(recorder_runs.c.id == run_id).with_for_update()
    stored = connection.execute(position).scalar_one()
    rows = (_history_record(agent, each) for each in batch.records if each.sequence > stored)
    records = [each for each in rows if each]
    # An hour has all its minutes or none. If this rig's were stored alone, they would pass for the fleet's.
    minutes_from = minutes_kept_from(connection)
    BatchWriter(database, run_id).write(connection, batch.records[-1].sequence, records, minutes_from)
    times = [each.time for each in records if isinstance(each, ShareRecord)]
    times += [each.start for each in records if isinstance(each, MinuteOfWork)]
    # The present hour is still open, and a later one can come only from a wrong clock.
    this_hour = hour_of(time.time())
    reopen_hours(database, connection, {hour_of(each) for each in times if 0 < each < this_hour})
    return records


def _history_record(agent: str, record: BacklogRecord) -> Record | None:
    """Return the record as the sender's own, or None for one that this coordinator does not take."""
    match record.WhichOneof("row"):
        case "share":
            return _share(agent, record.share)
        case "work":
            return _work(agent, record.work)
        case "event":
            return _event(agent, record.event)
    return None


def _share(agent: str, share: BacklogShare) -> ShareRecord:
    verdict, reason = Verdict(share.verdict) if share.verdict in _VERDICTS else Verdict.UNKNOWN, share.reason
    if verdict is Verdict.PENDING:
        verdict, reason = Verdict.UNKNOWN, "its rig's standby stopped before the pool answered"
    return ShareRecord(
        hash=share.hash[:MAX_HASH_BYTES],
        time=share.time,
        agent=agent,
        device=share.device,
        pool=share.pool,
        algorithm=share.algorithm,
        verdict=verdict,
        reason=reason,
        pool_job_id=share.pool_job_id,
        target=share.target,
        difficulty=share.difficulty,
        is_block=share.is_block,
        latency_s=share.latency_s if share.HasField("latency_s") else None,
    )


def _work(agent: str, work: BacklogWork) -> MinuteOfWork:
    sums = WorkSums(**{name: storable_amount(getattr(work, name)) for name in ADDITIVE})
    sums.temperature_max_c = storable_amount(work.temperature_max_c) or None
    start = int(storable_time(work.start) // MINUTE_S) * MINUTE_S
    series = Series(agent, work.device, work.pool, work.algorithm)
    return MinuteOfWork(start, series, storable_time(work.first_seen), sums)


def _event(agent: str, event: BacklogEvent) -> EventRecord | None:
    if event.kind not in BACKLOG_EVENTS:
        return None
    message = event.message[:MAX_TEXT_LENGTH]
    return EventRecord(event.time, EventKind(event.kind), message, agent, event.device, event.pool)

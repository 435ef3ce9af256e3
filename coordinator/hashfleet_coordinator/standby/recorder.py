"""A standby's history, which goes to the rig's backlog."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Protocol

from hashfleet_coordinator.history.work_sums import MINUTE_S, MinuteOfWork, Series, WorkSums
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind, EventRecord, ShareRecord, WorkRecord
from hashfleet_proto.v1.standby_pb2 import BacklogEvent, BacklogRecord, BacklogShare, BacklogWork

log = logging.getLogger(__name__)

# The kinds of event that a backlog may hold. The others are about a fleet, or about an operator's acts.
BACKLOG_EVENTS = frozenset(
    {
        *(EventKind.WORKER_CRASHED, EventKind.WORKER_HUNG, EventKind.QUARANTINED, EventKind.DEVICE_MISSING),
        *(EventKind.XID, EventKind.OVERHEATED, EventKind.SETTINGS_REAPPLIED),
        *(EventKind.POOL_UP, EventKind.POOL_DOWN, EventKind.FAILOVER, EventKind.BLOCK),
        *(EventKind.OVERLAP_POSSIBLE, EventKind.MINED_ALONE),
    }
)


class BacklogWriter(Protocol):
    def put(self, records: Iterable[tuple[bytes | None, BacklogRecord]]) -> bool:
        """Store records, each in place of an earlier one with its key. Return False if that failed."""

    def trim(self) -> int:
        """Drop the oldest records past the backlog's limits, and return their number."""


class StandbyRecorder:
    """The core's `History` edge. Shares and events are stored at once, and work at each `flush`."""

    def __init__(self, agent: str, backlog: BacklogWriter) -> None:
        self._agent = agent
        self._backlog = backlog
        # Make the keys unique to this run, since another standby may have stored part of the same minute.
        self._key = secrets.token_bytes(8)
        self._started = datetime.now(UTC)
        self._started_at = time.monotonic()
        self._minutes: dict[tuple[int, Series], MinuteOfWork] = {}
        self._verdicts: Counter[Verdict] = Counter()
        self._dropped = 0

    def share(self, record: ShareRecord, on_commit: Callable[[], None] | None = None) -> bool:
        columns = asdict(record)
        del columns["agent"]
        self._verdicts[record.verdict] += 1
        is_stored = self._backlog.put([(record.hash, BacklogRecord(share=BacklogShare(**columns)))])
        if is_stored and on_commit:
            asyncio.get_running_loop().call_soon(on_commit)
        return is_stored

    def work(self, record: WorkRecord) -> None:
        key = (
            int(record.time // MINUTE_S) * MINUTE_S,
            Series("", record.device, record.pool, record.algorithm),
        )
        if key not in self._minutes:
            self._minutes[key] = MinuteOfWork(*key, record.time - record.observed_s, WorkSums())
        self._minutes[key].sums.add_record(record)

    def event(self, record: EventRecord) -> None:
        if record.kind in BACKLOG_EVENTS:
            log.info("%s", record.message)
            message = record.message if record.device else f"{self._agent}, mining alone: {record.message}"
            event = BacklogEvent(
                time=record.time, kind=record.kind, message=message, device=record.device, pool=record.pool
            )
            self._backlog.put([(None, BacklogRecord(event=event))])

    def trim(self) -> None:
        self._dropped += self._backlog.trim()

    def flush(self) -> None:
        """Store the work so far and the `mined-alone` event, replacing what the last flush stored."""
        minutes = [(self._key + repr(key).encode(), _work_row(each)) for key, each in self._minutes.items()]
        self._backlog.put([*minutes, (self._key, self._stretch())])
        now = time.time()
        self._minutes = {key: each for key, each in self._minutes.items() if 0 <= now - each.start < MINUTE_S}

    def _stretch(self) -> BacklogRecord:
        length = timedelta(seconds=round(time.monotonic() - self._started_at))
        taken = self._verdicts[Verdict.ACCEPTED] + self._verdicts[Verdict.SUBMITTED]
        message = (
            f"{self._agent} mined alone for {length} from {self._started:%Y-%m-%d %H:%M:%S} UTC,"
            f" and its pools took {taken} share{'s' * (taken != 1)}"
        )
        if self._dropped:
            message += f"; its backlog was full, so its oldest {self._dropped} records are lost"
        return BacklogRecord(
            event=BacklogEvent(time=time.time(), kind=EventKind.MINED_ALONE, message=message)
        )


def _work_row(minute: MinuteOfWork) -> BacklogRecord:
    _, device, pool, algorithm = minute.series
    work = BacklogWork(
        start=minute.start,
        first_seen=minute.first_seen,
        device=device,
        pool=pool,
        algorithm=algorithm,
        **asdict(minute.sums),
    )
    return BacklogRecord(work=work)

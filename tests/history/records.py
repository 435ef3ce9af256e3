"""Records for the history's tests."""

from sqlalchemy import select

from hashfleet_coordinator.history.recorder import Recorder, RecorderLimits
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind, EventRecord, ShareRecord, WorkRecord

# Monday 2026-01-05, 00:00 UTC.
MONDAY = 1767571200
HOUR = 3600
DAY = 86400
DEVICE = {"agent": "rig", "device": "0000:01:00.0", "pool": "main"}


def share(number, verdict=Verdict.ACCEPTED, **changes):
    fields = {**DEVICE, "hash": number.to_bytes(32), "time": MONDAY + number, "algorithm": "quantus"}
    return ShareRecord(**{**fields, "verdict": verdict, **changes})


def work(time=MONDAY, seconds=60, **changes):
    """A card that does 100 hashes a second on 200 W."""
    amounts = {
        "observed_s": seconds,
        "mining_s": seconds,
        "claimed_work": 100 * seconds,
        "energy_j": 200 * seconds,
    }
    return WorkRecord(**{**DEVICE, "time": time, "algorithm": "quantus", **amounts, **changes})


def event(time=MONDAY, kind=EventKind.AGENT_JOINED, message="hello", **changes):
    return EventRecord(time, kind, message, **{**DEVICE, **changes})


def new_recorder(database, **limits):
    return Recorder(database, RecorderLimits(**{"flush_timeout_s": 90, "retry_interval_s": 0.05, **limits}))


async def record(database, *records, recorder=None):
    recorder = recorder or new_recorder(database)
    methods = {ShareRecord: recorder.share, WorkRecord: recorder.work, EventRecord: recorder.event}
    for each in records:
        methods[type(each)](each)
    await recorder.flush()
    return recorder


def stored(database, *columns):
    with database.transaction(read_only=True) as connection:
        rows = connection.execute(select(*columns).order_by(*columns[0].table.primary_key)).all()
    return [row if len(row) > 1 else row[0] for row in rows]

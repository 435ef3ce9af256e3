"""History that a rig stores while it is alone, and its way into the database."""

import time
from dataclasses import replace
from functools import partial

import pytest
from sqlalchemy import func, select

from hashfleet_agent.standby.backlog import Backlog
from hashfleet_coordinator.database.tables.earnings import earnings_hours
from hashfleet_coordinator.database.tables.history import events, shares, work_hours, work_minutes
from hashfleet_coordinator.earnings.ledger import Ledger, hour_of
from hashfleet_coordinator.earnings.samples import PoolSample, Sample
from hashfleet_coordinator.errors import OverLimit
from hashfleet_coordinator.history.writing import BatchWriter
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind, EventRecord, ShareRecord, WorkRecord
from hashfleet_coordinator.standby.catch_up import store_batch
from hashfleet_coordinator.standby.controller import StandbySession
from hashfleet_coordinator.standby.recorder import StandbyRecorder
from hashfleet_proto.v1.standby_pb2 import BacklogBatch, BacklogRecord


@pytest.fixture
def backlog(tmp_path):
    opened = Backlog(tmp_path / "backlog.db")
    yield opened
    opened.close()


def share(number, verdict=Verdict.ACCEPTED, target=b"\xff"):
    return ShareRecord(bytes([number]), time.time(), "rig", "cpu", "main", "decred", verdict, target=target)


def work(amount):
    return WorkRecord(time.time(), "rig", "cpu", "main", "decred", 2, 2, claimed_work=amount)


def read(database, query):
    with database.transaction(read_only=True) as connection:
        return connection.execute(query).all()


async def test_each_record_reaches_the_history_once_however_often_it_is_sent(backlog, database):
    recorder = StandbyRecorder("rig", backlog)
    for record in (share(1, Verdict.PENDING), share(1), share(2, Verdict.PENDING), share(3)):
        recorder.share(record)
    # A share that the agent resends to a later standby has no job there.
    recorder.share(share(1, Verdict.UNKNOWN, target=b""))
    for amount in (100, 20):
        recorder.work(work(amount))
        recorder.flush()
    # The agent also resent a share to the coordinator, whose row came first.
    resent = share(3, Verdict.UNKNOWN, target=b"")
    await database.run(partial(BatchWriter(database, 1).write, number=1, records=[resent]))
    await database.run(partial(store_batch, database, "rig", backlog.next_batch()))

    # The acknowledgement is lost, and the rig is alone again before it can resend.
    later = StandbyRecorder("rig", backlog)
    later.work(work(3))
    later.flush()
    batch = backlog.next_batch()
    for _ in range(2):
        await database.run(partial(store_batch, database, "rig", batch))

    verdicts = dict(read(database, select(shares.c.hash, shares.c.verdict)))
    assert verdicts == {b"\1": "accepted", b"\2": "unknown", b"\3": "accepted"}
    for table in (work_minutes, work_hours):
        assert read(database, select(func.sum(table.c.claimed_work))) == [(123,)]
    stretches = read(database, select(events.c.agent, events.c.kind, events.c.message).order_by(events.c.id))
    assert [each[:2] for each in stretches] == [("rig", "mined-alone")] * 2
    assert stretches[0].message.endswith("its pools took 2 shares")


async def test_late_shares_are_valued_even_in_hours_that_were_settled_or_had_no_coordinator(database):
    ledger, hour = Ledger(database, retention_s=10**9), hour_of(time.time()) - 5 * 3600
    await ledger.record(Sample(hour + 1, 0, {"main": PoolSample("decred", 1, 1, 1)}))

    async def coins_after(agent, *times):
        late = {"pool": "main", "verdict": "accepted", "difficulty": 10}
        rows = [{"share": {"hash": f"{agent}{at}".encode(), "time": at, **late}} for at in times]
        batch = BacklogBatch(records=[{"sequence": n, **row} for n, row in enumerate(rows, 1)])
        await database.run(partial(store_batch, database, agent, batch))
        await ledger.settle(time.time())
        by_hour = select(earnings_hours.c.start, func.sum(earnings_hours.c.coins)).group_by("start")
        return dict(read(database, by_hour))

    assert await coins_after("early", hour + 2) == {hour: 10}
    # Retention has taken the share by the time that its hour is reopened.
    await database.run(lambda connection: connection.execute(shares.delete()))
    assert await coins_after("late", hour + 3, hour + 7200) == {hour: 20, hour + 7200: 10}


async def test_an_agent_can_store_only_its_own_history_and_odd_values_do_no_harm(database):
    rows = [
        {"share": {"hash": b"\1", "verdict": "splendid", "time": float("nan"), "pool": "a\0b"}},
        {"work": {"start": 2**62, "claimed_work": float("inf"), "mining_s": -1}},
        {"event": {"kind": "token-created", "message": "by the admin"}},
        {},
    ]
    batch = BacklogBatch(backlog_id=7, records=[{"sequence": n, **row} for n, row in enumerate(rows, 1)])
    await database.run(partial(store_batch, database, "rig", batch))
    assert read(database, select(shares.c.agent, shares.c.verdict, shares.c.time)) == [("rig", "unknown", 0)]
    assert read(database, select(work_minutes.c.claimed_work, work_minutes.c.mining_s)) == [(0, 0)]
    assert not read(database, select(events))
    # Another agent that names the same backlog does not move this one's place.
    assert await database.run(partial(store_batch, database, "another", batch))


@pytest.mark.parametrize("sequences", [[], range(1, 502), [2, 1], [2**63]])
def test_a_batch_that_no_agent_sends_is_refused(sequences):
    with pytest.raises(OverLimit):
        StandbySession(None, None).receive(BacklogBatch(records=[{"sequence": n} for n in sequences]))


def test_a_full_backlog_drops_its_oldest_records_of_that_kind_and_says_so(tmp_path):
    backlog = Backlog(tmp_path / "backlog.db", {"share": 3, "event": 3})
    recorder = StandbyRecorder("rig", backlog)
    recorder.event(EventRecord(0, EventKind.POOL_UP, "pool main is live"))
    for number in range(10):
        recorder.share(replace(share(number), latency_s=0.1))
    recorder.trim()
    recorder.flush()
    first, *kept, stretch = backlog.next_batch().records
    assert first.event.message == "rig, mining alone: pool main is live"
    assert [each.share.hash[0] for each in kept] == [7, 8, 9]
    assert stretch.event.message.endswith("its oldest 7 records are lost")
    backlog.close()


def test_the_file_is_private_and_goes_when_all_of_it_is_stored(backlog, tmp_path):
    assert backlog.next_batch() is None
    assert backlog.put((None, BacklogRecord(event={"kind": "xid"})) for _ in range(700))
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    sizes = []
    while batch := backlog.next_batch():
        sizes.append(len(batch.records))
        backlog.remove_through(batch.records[-1].sequence)
    assert sizes == [500, 200]
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_unwritable_backlog_stops_nothing(backlog, tmp_path, caplog):
    (tmp_path / "backlog.db").write_bytes(b"not a database" * 100)
    assert backlog.next_batch() is None
    assert "is damaged" in caplog.text
    assert StandbyRecorder("rig", backlog).share(share(1))
    assert not StandbyRecorder("rig", Backlog(tmp_path / "missing" / "backlog.db")).share(share(1))

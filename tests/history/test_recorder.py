import asyncio
from contextlib import asynccontextmanager, closing

import pytest
import sqlalchemy

from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.history import (
    events,
    recorder_runs,
    shares,
    work_hours,
    work_minutes,
)
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.history.retention import OrphanSweeper
from hashfleet_coordinator.mining.pool_terms import Verdict
from tests.history.records import MONDAY, event, new_recorder, record, share, stored, work
from tests.support.waiting import eventually


@asynccontextmanager
async def running(recorder):
    task = asyncio.create_task(recorder.run())
    yield recorder
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_share_has_one_row_that_changes_only_while_pending(database):
    recorder = await record(database, share(1, Verdict.PENDING, difficulty=7), share(1, Verdict.PENDING))
    assert stored(database, shares.c.verdict) == ["pending"]
    later = [share(1, latency_s=0.25), share(1, Verdict.PENDING), share(1, Verdict.UNKNOWN)]
    await record(database, *later, recorder=recorder)
    await record(database, share(1, Verdict.UNKNOWN))
    assert stored(database, shares.c.verdict, shares.c.difficulty, shares.c.latency_s) == [
        ("accepted", 7, 0.25)
    ]


async def test_a_resend_that_another_coordinator_writes_first_does_not_hide_the_verdict(database):
    await record(database, share(1, Verdict.UNKNOWN, target=b"", difficulty=0))
    job = {"target": b"\xff", "difficulty": 7}
    submitter = await record(database, share(1, Verdict.PENDING, **job))
    await record(database, share(1, Verdict.UNKNOWN, target=b"", difficulty=0))
    await record(database, share(1, **job), recorder=submitter)
    assert stored(database, shares.c.verdict, shares.c.difficulty) == [("accepted", 7)]


async def test_the_callback_follows_the_commit_and_cannot_stop_the_recorder(database):
    seen = []
    async with running(new_recorder(database)) as recorder:
        recorder.share(share(1), lambda: 1 / 0)
        recorder.share(share(2), lambda: seen.append(len(stored(database, shares.c.hash))))
        assert await eventually(lambda: seen, "the callback") == [2]


async def test_coordinators_add_their_work_to_the_same_minutes_and_hours(database):
    await asyncio.gather(
        record(database, work(MONDAY + 1, 10, temperature_c=70), work(MONDAY + 61, 10)),
        record(database, work(MONDAY + 59, 20, temperature_c=60), work(MONDAY + 3600, 5)),
    )
    await record(database, work(MONDAY + 2, 1))
    columns = ("start", "claimed_work", "temperature_max_c")
    assert stored(database, *work_minutes.c[columns]) == [
        (MONDAY, 3100, 70),
        (MONDAY + 60, 1000, None),
        (MONDAY + 3600, 500, None),
    ]
    assert stored(database, *work_hours.c[columns]) == [(MONDAY, 4100, 70), (MONDAY + 3600, 500, None)]


async def test_work_is_written_without_a_flush(database):
    async with running(new_recorder(database, eager_interval_s=0.01)) as recorder:
        for number in range(300):
            recorder.work(work(device=str(number)))
        await eventually(lambda: len(stored(database, work_hours.c.start)) == 300, "the work")


async def test_odd_values_are_stored_and_a_refused_record_costs_only_itself(database):
    odd = "a\0\ud800'); --" + "é" * 10_000
    recorder = await record(
        database,
        share(1, agent=odd, reason=odd, difficulty=10**400, time=float("nan")),
        share(2, pool=None),
        share(3),
        event(float("inf"), message=odd),
        work(agent=odd, device=odd, pool=odd, claimed_work=float("inf"), proof_shares=2**2000, energy_j=-1),
    )
    assert (recorder.dropped, recorder.queued, recorder.problem) == (1, 0, "")
    assert [each[-1] for each in stored(database, shares.c.hash)] == [1, 3]
    assert stored(database, events.c.message)[0].startswith("a\\x00\\ud800'); --é")
    assert stored(database, work_hours.c.claimed_work, work_hours.c.mining_s) == [(0, 60)]


async def test_a_commit_whose_reply_is_lost_counts_once(database):
    class LosesFirstReply:
        insert, is_shared, has_lost = database.insert, database.is_shared, False

        async def run(self, function):
            result = await database.run(function)
            if not self.has_lost:
                self.has_lost = True
                raise DatabaseUnavailable("the line broke")
            return result

    recorder = await record(LosesFirstReply(), work(), event())
    assert (recorder.problem, recorder.queued) == ("the line broke", 2)
    await recorder.flush()
    assert (recorder.problem, recorder.queued) == ("", 0)
    assert stored(database, work_hours.c.claimed_work) == [6000]
    assert stored(database, events.c.message) == ["hello"]


async def test_it_catches_up_after_an_outage_and_counts_the_overflow(postgres_server):
    acknowledged = []
    with closing(open_database(postgres_server.url())) as database:
        async with running(new_recorder(database, shares=5)) as recorder:
            postgres_server.stop()
            for number in range(8):
                recorder.share(share(number), lambda number=number: acknowledged.append(number))
            await eventually(lambda: recorder.problem, "the outage to be noticed")
            assert (recorder.queued, recorder.dropped, acknowledged) == (5, 3, [])
            assert recorder.lag_s > 0
            postgres_server.start()
            await eventually(lambda: not recorder.queued, "the queue to drain")
        assert (acknowledged, recorder.problem, recorder.lag_s) == ([0, 1, 2, 3, 4], "", 0)
        assert len(stored(database, shares.c.hash)) == 5


async def test_minutes_of_work_wait_out_an_outage_up_to_their_limit(database, monkeypatch):
    async def refuse(_function):
        raise DatabaseUnavailable("it is down")

    recorder = new_recorder(database, minutes_of_work=3)
    with monkeypatch.context() as outage:
        outage.setattr(database, "run", refuse)
        # The first minute goes into the batch that fails, which leaves the queue empty.
        await record(database, work(), recorder=recorder)
        minutes = [work(MONDAY + 60 * minute, device=device) for minute in (1, 2, 3) for device in "ab"]
        await record(database, *minutes, recorder=recorder)
        assert (recorder.queued, recorder.dropped, recorder.lag_s > 0) == (4, 3, True)
    await recorder.flush()
    assert (recorder.queued, recorder.lag_s) == (0, 0)
    assert stored(database, work_minutes.c.start) == [MONDAY, MONDAY + 60, MONDAY + 60, MONDAY + 120]


async def test_it_catches_up_after_a_full_disk(tmp_path):
    most_pages = 1
    with closing(open_database(tmp_path / "history.db")) as database:
        sqlalchemy.event.listen(
            database.engine, "checkout", lambda raw, *_: raw.execute(f"PRAGMA max_page_count = {most_pages}")
        )
        recorder = await record(database, *map(share, range(200)))
        assert "disk is full" in recorder.problem
        most_pages = 10**6
        await recorder.flush()
        assert len(stored(database, shares.c.hash)) == 200


async def test_a_dead_runs_pending_shares_become_unknown_but_its_verdict_still_counts(database):
    silent = await record(database, share(1, Verdict.PENDING))
    async with running(new_recorder(database, heartbeat_s=0.01, dead_after_s=0.05)) as recorder:
        await record(database, share(2, Verdict.PENDING), recorder=recorder)
        await eventually(lambda: stored(database, shares.c.verdict) == ["unknown", "pending"], "the sweep")
    await record(database, share(1), recorder=silent)
    assert stored(database, shares.c.verdict) == ["accepted", "pending"]


async def test_a_live_coordinators_pending_shares_are_left_alone(postgres_url):
    sweeper = OrphanSweeper(run_id=0, timeout_s=60)
    with closing(open_database(postgres_url)) as database:
        async with running(new_recorder(database, heartbeat_s=0.01)) as live:
            await record(database, share(1, Verdict.PENDING), recorder=live)
            for now in (0, 100, 200):
                with database.transaction() as connection:
                    sweeper.sweep(connection, now)
                before = stored(database, recorder_runs.c.batch)
                await eventually(
                    lambda before=before: stored(database, recorder_runs.c.batch) > before, "a beat"
                )
        assert stored(database, shares.c.verdict) == ["pending"]


async def test_a_full_queue_still_takes_the_verdict_of_a_pending_share(database):
    recorder = new_recorder(database, shares=1)
    queued = [recorder.share(each) for each in (share(1, Verdict.PENDING), share(2), share(1))]
    await recorder.flush()
    assert (queued, stored(database, shares.c.verdict)) == ([True, False, True], ["accepted"])


async def test_a_flush_goes_on_for_as_long_as_batches_are_committed(tmp_path, caplog):
    class Slow:
        """Takes a tenth of the flush's timeout for each batch, and then stalls for good."""

        batches = 15

        def __getattr__(self, name):
            return getattr(database, name)

        async def run(self, function):
            self.batches -= 1
            await asyncio.sleep(0.03 if self.batches >= 0 else 3600)
            return {}

    with closing(open_database(tmp_path / "history.db")) as database:
        recorder = new_recorder(Slow(), flush_timeout_s=0.3)
        for number in range(16 * 500):
            recorder.share(share(number))
        await recorder.flush()
    assert "500 history records are not written" in caplog.text

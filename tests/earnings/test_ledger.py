"""Past earnings, on both databases."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, event, func, select

from hashfleet_coordinator.database.tables.configuration import revisions
from hashfleet_coordinator.database.tables.history import work_minutes
from hashfleet_coordinator.earnings import ledger
from hashfleet_coordinator.earnings.ledger import Ledger, reopen_hours, unsettled_hours
from hashfleet_coordinator.earnings.samples import PoolSample, Sample, sample_of
from hashfleet_coordinator.history.retention import prune
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.history.selection import timestamp
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.queries.earnings import sum_earnings
from hashfleet_coordinator.queries.profit import ProfitQuery
from hashfleet_coordinator.standby.catch_up import store_batch
from hashfleet_proto.v1.earnings_pb2 import SumEarningsRequest
from hashfleet_proto.v1.standby_pb2 import BacklogBatch
from tests.earnings.markets import NOW, configuration, job, market, pool
from tests.history.records import DAY, HOUR, new_recorder, record, share, work


class Books:
    def __init__(self, database):
        self.database, self.ledger, self._revision = database, Ledger(database, 400 * DAY), 0

    async def sample(self, time, coin, prices=None, seen=None):
        config = configuration(
            pools={"main": pool("quantus", fee_percent=10)}, coins={"quantus": coin}, prices=prices or {}
        )
        self._revision += 1
        row = {
            "time": time,
            "actor": "",
            "source": "",
            "changed": [],
            "document": json.dumps(config.stated()),
        }
        await self.database.run(
            lambda each: each.execute(revisions.insert().values(number=self._revision, **row))
        )
        await self.ledger.record(
            sample_of(market(config, main=seen or job("quantus")), config, self._revision, time)
        )

    async def rows(self, now, *groups, days=()):
        request = SumEarningsRequest(since=timestamp(NOW), groups=groups, period_starts=map(timestamp, days))
        pages = sum_earnings(self.database, request, {("rig", "b"): "3060"}, now)
        return [ProfitQuery(frozenset(groups)).past_row(each) async for page in pages for each in page]


def mining(start, minutes, **changes):
    return [work(start + 60 * minute, **changes) for minute in range(minutes)]


async def test_each_hour_keeps_its_own_price_difficulty_and_tariff(database):
    books, tomorrow = Books(database), NOW + DAY
    peak = {"match": {"when": {"hours": "00:30-01:00", "zone": "UTC"}}, "per_kwh": 1}
    tariff = {"flat": {"per_kwh": 0.5, "host_watts": 100, "supply_efficiency_percent": 50}, "peak": peak}
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, tariff)
    await books.sample(NOW + 1200, {"price": 20, "block_reward": 2, "work_per_block": 1000}, tariff)
    await books.sample(
        tomorrow, {"price": 5, "block_reward": 2, "work_per_block": 4000}, {"flat": {"per_kwh": 2}}
    )
    await record(
        database,
        share(1, time=NOW + 100, difficulty=500),
        share(2, time=NOW + 1300, difficulty=500, device="b"),
        share(3, Verdict.REJECTED, time=NOW + 1400, difficulty=500),
        share(4, time=tomorrow + 5, difficulty=2000),
        *mining(NOW, 60),
        *mining(NOW, 60, device="b"),
        *mining(tomorrow, 30),
    )
    # Each accepted share is half a block, or 0.9 coins. The first hour draws (400 + 100) / 0.5 W, half of
    # it at 0.5 and half at 1. The next day draws 0.1 kWh at 2.
    expected = [{"coins": 0.9, "revenue": 4.5, "cost": 0.2}, {"coins": 1.8, "revenue": 27, "cost": 0.75}]
    now = NOW + 2 * DAY
    for settled_at, unsettled in ((NOW, [NOW, tomorrow]), (tomorrow + HOUR, [tomorrow]), (now, [])):
        await books.ledger.settle(settled_at)
        assert await database.read(unsettled_hours) == unsettled
        days = await books.rows(now, days=(NOW, tomorrow))
        assert [{key: row[key] for key in expected[0]} for row in days] == [
            pytest.approx(each) for each in expected
        ]
        (total,) = await books.rows(now)
        assert (total["profit"], total["profit_per_day"]) == pytest.approx((30.55, 15.275))
        assert (total["break_even_per_kwh"], total["is_complete"]) == (pytest.approx(31.5 / 1.1), True)
    by_model = {row["model"]: row["profit"] for row in await books.rows(now, "model")}
    assert by_model == pytest.approx({"": 13.5 - 0.575, "3060": 18 - 0.375})


@pytest.mark.parametrize("agents_per_part", [1, 2, 100])
async def test_an_hour_that_is_settled_in_parts_counts_every_agent_once(
    database, agents_per_part, monkeypatch
):
    monkeypatch.setattr(ledger, "_AGENTS_PER_PART", agents_per_part)
    books, prices = Books(database), {"flat": {"per_kwh": 1, "host_watts": 100}}
    prices["attic"] = {"match": {"labels": {"site": "attic"}}, "per_kwh": 2}
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, prices)
    # Databases differ in how they order these names. The first and the last have shares but no work.
    names = ["0", "Rig-b", "rig-a", "rig-c", "rig_a", "riga", "zz"]
    recorder = new_recorder(database)
    recorder.labels("rig-c", {"site": "attic"})
    shares = [share(number, time=NOW + 5, agent=name, difficulty=500) for number, name in enumerate(names)]
    minutes = [each for name in names[1:-1] for each in mining(NOW, 20, agent=name)]
    await record(database, *shares, *minutes, recorder=recorder)
    await books.ledger.settle(NOW + DAY)
    assert await database.read(unsettled_hours) == []
    rows = await books.rows(NOW + DAY, "agent")
    assert {row["agent"]: row["revenue"] for row in rows} == pytest.approx(dict.fromkeys(names, 9))
    costs = dict.fromkeys(names, 0.1) | {"0": 0, "zz": 0, "rig-c": 0.2}
    assert {row["agent"]: row["cost"] for row in rows} == pytest.approx(costs)


async def test_more_parts_build_no_more_statements(database, monkeypatch):
    monkeypatch.setattr(ledger, "_AGENTS_PER_PART", 1)
    books, statements, counts = Books(database), set(), []
    event.listen(database.engine, "before_execute", lambda _, statement, *rest: statements.add(statement))
    for hour, agents in ((NOW, "ab"), (NOW + HOUR, "cdefgh")):
        await books.sample(hour, {"price": 10, "block_reward": 2, "work_per_block": 1000})
        await record(database, *(each for name in agents for each in mining(hour, 1, agent=name)))
        statements.clear()
        await books.ledger.settle(NOW + DAY)
        counts.append(len(statements))
    assert counts[0] == counts[1] > 0


async def test_an_hour_whose_minutes_are_deleted_is_valued_from_its_totals(database, monkeypatch):
    monkeypatch.setattr(ledger, "_AGENTS_PER_PART", 1)
    books, prices = Books(database), {"flat": {"per_kwh": 1, "host_watts": 100}}
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, prices)
    await record(database, *mining(NOW, 20, agent="a"), *mining(NOW, 40, agent="b"))
    await database.run(lambda connection: connection.execute(delete(work_minutes)))
    for settled_at in (NOW, NOW + DAY):
        await books.ledger.settle(settled_at)
        rows = await books.rows(NOW + DAY, "agent")
        assert {row["agent"]: row["cost"] for row in rows} == pytest.approx({"a": 0.1, "b": 0.2})


@pytest.mark.parametrize("has_newer_minutes", [False, True])
async def test_a_backlog_for_an_hour_without_minutes_leaves_other_rigs_alone(
    database, has_newer_minutes, monkeypatch
):
    books, hour, now = Books(database), NOW, NOW + 3 * DAY
    monkeypatch.setattr("hashfleet_coordinator.standby.catch_up.time", SimpleNamespace(time=lambda: now))
    peak = {"match": {"when": {"hours": "00:30-01:00", "zone": "UTC"}}, "per_kwh": 3}
    prices = {"flat": {"per_kwh": 1}, "peak": peak}
    await books.sample(hour, {"price": 10, "block_reward": 2, "work_per_block": 1000}, prices)
    await record(
        database,
        share(1, time=hour + 5, agent="home", difficulty=500),
        *mining(hour, 60, agent="home"),
        *mining(now, has_newer_minutes, agent="home"),
    )
    await books.ledger.settle(now)
    await prune(database, Retention(), now)

    # The first two minutes get their hour's mean tariff. The last is in an hour that had no minutes to lose.
    for number, start, barn_cost in ((1, hour, 0.02), (2, hour, 0.04), (3, hour + HOUR, 0.05)):
        minute = {"start": start, "pool": "main", "observed_s": 60, "metered_s": 60, "energy_j": 36_000}
        batch = BacklogBatch(records=[{"sequence": number, "work": minute}])
        await database.run(partial(store_batch, database, "barn", batch))
        await books.ledger.settle(now)
        costs = {row["agent"]: row["cost"] for row in await books.rows(now, "agent")}
        assert costs == pytest.approx({"home": 0.4, "barn": barn_cost})
    assert (
        await database.read(lambda each: each.scalar(select(func.min(work_minutes.c.start)))) == hour + HOUR
    )


async def test_an_hour_that_loses_minutes_between_two_parts_loses_no_work(database, monkeypatch):
    monkeypatch.setattr(ledger, "_AGENTS_PER_PART", 1)
    books, run, cutoffs = Books(database), database.run, [NOW + 1800]
    await books.sample(
        NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, {"flat": {"per_kwh": 1}}
    )
    await record(database, *mining(NOW, 60, agent="a"), *mining(NOW, 60, agent="b"))

    async def run_then_delete(function):
        await run(function)
        if cutoffs:
            await run(
                lambda each: each.execute(delete(work_minutes).where(work_minutes.c.start < cutoffs.pop()))
            )

    monkeypatch.setattr(database, "run", run_then_delete)
    await books.ledger.settle(NOW + DAY)
    assert await database.read(unsettled_hours) == []
    assert [row["cost"] for row in await books.rows(NOW + DAY, "agent")] == pytest.approx([0.2, 0.2])


async def test_an_hour_in_which_a_pool_changed_its_coin_is_not_counted_twice_when_reopened(database):
    books = Books(database)
    await books.sample(
        NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, {"flat": {"per_kwh": 1}}
    )
    await books.ledger.record(Sample(NOW + 900, 1, {"main": PoolSample("decred", 1, 1, 1)}))
    await record(database, *mining(NOW, 60))
    await books.ledger.settle(NOW + DAY)
    await database.run(lambda connection: connection.execute(delete(work_minutes)))
    await database.run(partial(reopen_hours, database, hours=[NOW]))
    await books.ledger.settle(NOW + DAY)
    costs = {row["coin"]: row["cost"] for row in await books.rows(NOW + DAY, "coin")}
    assert costs == pytest.approx({"quantus": 0.05, "decred": 0.15})


async def test_an_hour_that_grows_between_two_parts_is_valued_again(database, monkeypatch):
    monkeypatch.setattr(ledger, "_AGENTS_PER_PART", 1)
    books = Books(database)
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000})
    await record(database, *mining(NOW, 1, agent="a"), *mining(NOW, 1, agent="b"))
    late, run = [share(1, time=NOW + 5, agent="a", difficulty=500)], database.run

    async def run_then_record(function):
        result = await run(function)
        if late:
            await record(database, late.pop())
        return result

    monkeypatch.setattr(database, "run", run_then_record)
    for unsettled in ([NOW], []):
        await books.ledger.settle(NOW + DAY)
        assert await database.read(unsettled_hours) == unsettled
        (row,) = await books.rows(NOW + DAY)
        assert row["revenue"] == pytest.approx(9)


async def test_a_stalled_coordinator_does_not_spoil_an_hour_that_another_has_settled(database, monkeypatch):
    books, run = Books(database), database.run
    await books.sample(
        NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000}, {"flat": {"per_kwh": 1}}
    )
    await record(database, *mining(NOW, 30), share(1, time=NOW + 5, difficulty=500))

    async def store_late_and_die(function):
        monkeypatch.setattr(database, "run", run)
        await record(database, *mining(NOW + 1800, 30))
        await Ledger(database, 400 * DAY).settle(NOW + DAY)
        await run(function)
        raise SystemError

    monkeypatch.setattr(database, "run", store_late_and_die)
    with pytest.raises(SystemError):
        await books.ledger.settle(NOW + DAY)
    (row,) = await books.rows(NOW + DAY)
    assert row["cost"] == pytest.approx(0.2)


async def test_unknown_hours_are_named_and_solo_shows_luck(database):
    books, node = Books(database), job("quantus", 2**512 // 12_000, solo=True)
    await books.sample(NOW, {}, seen=node)
    await record(database, *mining(NOW, 4))
    (row,) = await books.rows(NOW + HOUR)
    assert (row["coins"], row["revenue"], row["cost"], row["profit_per_day"]) == (None,) * 4

    await books.sample(NOW + HOUR, {"price": 10, "block_reward": 2}, seen=node)
    block = share(1, Verdict.SUBMITTED, time=NOW + HOUR, difficulty=9000, is_block=True)
    await record(database, block, *mining(NOW + HOUR, 6))
    await books.ledger.settle(NOW + DAY)
    (row,) = await books.rows(NOW + DAY)
    assert (row["blocks_found"], row["expected_blocks"]) == (1, pytest.approx(5))
    assert (row["revenue"], row["expected_revenue"], row["is_complete"]) == (
        pytest.approx(18),
        pytest.approx(54),
        False,
    )
    assert "leave out 50% of the hours" in row["note"]


async def test_a_pools_shares_are_not_blocks_in_the_hour_that_its_entry_was_a_node(database):
    books, coin = Books(database), {"price": 10, "block_reward": 2, "work_per_block": 12_000}
    await books.sample(NOW, coin, seen=job("quantus", 2**512 // 12_000, solo=True))
    await books.sample(NOW + 600, coin)
    # The first share reaches the pool just before the sample that shows the change.
    shares = [share(number, time=NOW + 599 + 60 * number, difficulty=120) for number in range(5)]
    await record(database, *shares, *mining(NOW, 6), *mining(NOW + 600, 30))
    (row,) = await books.rows(NOW + HOUR)
    assert row["coins"] == pytest.approx(5 * 0.01 * 1.8)
    assert (row["blocks_found"], row["expected_blocks"]) == (0, pytest.approx(3))


async def test_work_for_a_pool_that_was_removed_while_a_rig_mined_alone_is_unknown(database):
    books = Books(database)
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000})
    await record(database, share(1, time=NOW + 5, pool="removed"), *mining(NOW, 4, pool="removed"))
    (row,) = await books.rows(NOW + HOUR)
    assert (row["coins"], row["revenue"], row["is_complete"]) == (None, None, False)


async def test_an_unmetered_card_makes_the_break_even_price_unknown(database):
    books = Books(database)
    await books.sample(NOW, {"price": 10, "block_reward": 2, "work_per_block": 1000})
    unmetered = mining(NOW, 30, device="b", energy_j=None)
    await record(database, share(1, time=NOW + 5, difficulty=500), *mining(NOW, 30), *unmetered)
    by_device = [row["break_even_per_kwh"] for row in await books.rows(NOW + HOUR, "device")]
    assert by_device == [pytest.approx(9 / 0.1), None]
    (row,) = await books.rows(NOW + HOUR)
    assert (row["revenue"], row["break_even_per_kwh"]) == (pytest.approx(9), None)

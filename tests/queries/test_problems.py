"""The problems that are found in a real mining core, which the tests drive by hand."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from hashfleet_coordinator.api.metrics.members import earnings_series
from hashfleet_coordinator.budgets.controller import budget_problems
from hashfleet_coordinator.config.policy import NO_POWER_CONTROL
from hashfleet_coordinator.errors import Conflict
from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.queries import kinds, login_problems
from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.problems import Problem, ProblemTracker, Severity
from hashfleet_coordinator.queries.rows import agent_rows
from hashfleet_coordinator.queries.snapshot import Earning, FleetSnapshot
from hashfleet_coordinator.queries.views import LocalViews
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1 import device_pb2 as pb
from tests.support.requirements import REPOSITORY
from tests.support.simulation.bench import Bench, Rig
from tests.support.simulation.toy import TOY
from tests.support.waiting import eventually
from tests.top.screens import device, pool


class Farm(Bench):
    def __init__(self, *pools, **spec):
        super().__init__(*pools, **spec)
        self.views = LocalViews(self.fleet, "head", lambda _: False)
        for name in pools:
            self.job(name, 1)

    def snapshot(self, now):
        views = self.views
        return diagnose(FleetSnapshot((), [*views.agents(now)], [*views.devices(now)], views.pools(now)))

    def problems(self, now):
        return {problem.kind: problem for problem in self.snapshot(now).problems}

    def ids(self, now):
        return [problem.id for problem in self.snapshot(now).problems]


@pytest.fixture(autouse=True)
def toy_is_known(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, TOY.name, TOY)


@pytest.fixture
def farm():
    return Farm("main")


def mined(seconds, **fields):
    return [pb.WorkTally(algorithm=TOY.name, mining_s=seconds, **fields)]


@pytest.mark.parametrize("state", ["MINING", "STARTING", "PAUSED", "YIELDING", "MEASURING", "WAITING"])
def test_mining_idling_on_purpose_and_a_short_wait_are_no_problem(farm, state):
    Rig(farm).report(1, state=f"DEVICE_STATE_{state}", telemetry={"throttling": {"power_cap": True}})
    assert farm.ids(2) == []


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        ({"state": pb.DEVICE_STATE_MISSING}, "device-missing", "missing"),
        ({"state": pb.DEVICE_STATE_QUARANTINED, "reason": "Xid 13"}, "device-quarantined", "Xid 13"),
        ({"state": pb.DEVICE_STATE_FAILED, "reason": "no memory"}, "device-not-starting", "no memory"),
        ({"state": pb.DEVICE_STATE_COOLING}, "device-hot", "too hot"),
        ({"telemetry": {"temperature_c": 85}}, "device-hot", "85 °C at the core"),
        ({"telemetry": {"memory_temperature_c": 104}}, "device-hot", "104 °C at the memory"),
        ({"telemetry": {"throttling": {"thermal": True}}}, "device-hot", "throttled by heat"),
        ({"telemetry": {"throttling": {"hardware": True}}}, "device-throttled", "hardware"),
        ({"reason": "no temperature can be read"}, "device-warning", "no temperature"),
        ({"detail": {"backend_reason": "no CUDA"}}, "fallback-backend", "no CUDA"),
        (
            {"detail": {"settings": [{"key": "fan_percent", "refusal": "no"}]}},
            "setting-refused",
            "fan_percent",
        ),
    ],
)
def test_a_rigs_cards_with_one_fault_make_one_problem_that_ends_with_it(farm, status, kind, words):
    rig = Rig(farm, devices=8)
    rig.report(1, **status)
    [problem] = farm.snapshot(1).problems
    assert (problem.kind, problem.agent, problem.device, len(problem.devices)) == (kind, "rig", "", 8)
    assert words in problem.message
    assert Problem.from_view(problem.to_view()) == problem
    rig.report(2, detail={})
    assert farm.ids(2) == []


def test_a_quarantine_keeps_its_id_through_a_retry_and_a_long_start_is_a_problem(farm):
    rig = Rig(farm)
    rig.report(1, state=pb.DEVICE_STATE_QUARANTINED, reason="crash 5", detail={"last_error": "crash 6"})
    [before] = farm.ids(1)
    rig.report(2, state=pb.DEVICE_STATE_STARTING)
    assert farm.ids(3) == [before]
    rig.report(4)
    rig.report(5, state=pb.DEVICE_STATE_STARTING)
    assert (farm.ids(6), [*farm.problems(400)]) == ([], ["device-not-starting"])


def test_a_dead_pool_is_one_problem_for_the_whole_fleet(farm):
    rigs = [Rig(farm, f"rig{number}", devices=4) for number in range(25)]
    farm.drop("main", 1)
    for rig in rigs:
        rig.report(1, state=pb.DEVICE_STATE_WAITING)
    [problem] = farm.snapshot(1).problems
    assert (problem.id, problem.severity, problem.pool, len(problem.devices)) == (
        "no-job:main",
        "critical",
        "main",
        100,
    )
    assert "and 97 more" in problem.message
    assert "it hung up" in problem.message


def test_a_backup_pool_is_one_problem_until_the_first_pools_probation_ends():
    farm = Farm("main", "spare")
    Rig(farm, devices=2)
    farm.drop("main", 1)
    [down] = farm.snapshot(1).problems
    farm.job("main", 2, now=2)
    [on_probation] = farm.snapshot(3).problems
    assert down.id == on_probation.id == "backup-pool:main/spare"
    assert "main is down" in down.message
    assert "main is on probation" in on_probation.message
    farm.fleet.tick(100)
    assert farm.ids(100) == []
    farm.drop("spare", 101)
    assert farm.ids(101) == ["pool-down:spare"]


def test_practice_work_is_a_problem_while_it_is_mined():
    farm = Farm("practice", is_practice=True)
    assert farm.ids(0) == []
    Rig(farm, rate=1e9)
    assert farm.ids(1) == ["practice-work:practice"]


@pytest.mark.parametrize(("rate", "terms", "lost"), [(3200, {}, "99%"), (16, {"submits_per_s": 1}, "75%")])
def test_work_beyond_our_cap_or_the_pools_submit_limit_is_unpaid(farm, rate, terms, lost):
    Rig(farm, rate=rate)
    farm.job("main", 2, **terms)
    assert farm.problems(1)["difficulty-too-low"].message.startswith(lost)
    farm.job("main", 3, share_work=rate * 10, **terms)
    assert farm.ids(2) == []


def test_rejected_shares_and_wrong_results_count_for_half_an_hour(farm):
    Rig(farm).report(1, tallies=mined(1, wrong_results=2))
    shares = farm.fleet.pools["main"].shares
    shares.update(accepted=50, rejected=4)
    assert [*farm.problems(1)] == ["wrong-results"]
    shares.update(stale=1)
    assert "4 rejected, 1 stale" in farm.problems(100)["shares-rejected"].message
    assert farm.ids(2000) == []


def test_a_card_that_falls_behind_its_own_past_is_slow(farm):
    rig = Rig(farm)
    for now in range(10, 2400, 10):
        rig.report(now, tallies=mined(10))
    assert farm.ids(2400) == []
    for now in range(2400, 2700, 10):
        rig.report(now, rate=0.7, tallies=mined(10))
    assert farm.ids(2700) == ["device-slow:rig/0000:00:00.0"]


@pytest.mark.parametrize(
    ("rate", "fields", "is_slow"),
    [
        (60, {}, True),
        (85, {}, False),
        (60, {"telemetry": {"power_limit_w": 290}}, True),
        (60, {"telemetry": {"power_limit_w": 200}}, False),
        (50, {"detail": {"settings": [{"key": "duty_cycle_percent", "desired": "50"}]}}, False),
        (50, {"algorithm": "quantus"}, False),
        (60, {"unit": "solutions", "trend": {"position_rate": 49}}, False),
        (60, {"unit": "solutions", "trend": {"position_rate": 30}}, True),
        (50, {"info": {"address": "0000:01:00.0", "model": "RTX 3060"}}, False),
    ],
)
def test_a_card_much_slower_than_its_model_is_slow_unless_it_was_told_to_be(rate, fields, is_slow):
    usual = {"info": {"address": "0000:01:00.0", "model": "RTX 4090"}, "telemetry": {"power_limit_w": 300}}
    usual["trend"] = {"position_rate": 50}
    views = [device("a", 100, **usual), device("b", 102, **usual), device("c", rate, **usual | fields)]
    problems = diagnose(FleetSnapshot(devices=views, pools=[pool()])).problems
    assert [(each.kind, each.agent, each.device) for each in problems] == [
        ("device-slow", "c", "0000:01:00.0")
    ] * is_slow


def test_an_absent_agent_is_one_problem_since_it_left(farm):
    Rig(farm, devices=8).disconnect(50)
    [problem] = farm.snapshot(90).problems
    assert (problem.id, problem.since, len(problem.devices)) == ("agent-down:rig", 50, 8)


def test_only_repeated_evictions_mean_a_cloned_host(farm):
    agent = Rig(farm).agent
    for now, address, expected in [(5, "a", []), (500, "b", []), (520, "a", ["agent-cloned:rig"])]:
        farm.fleet.evict(agent, Conflict("it connected again"), now)
        farm.fleet.agent_connected("rig", agent.hello, address, now)
        assert farm.ids(now) == expected
    assert farm.problems(521)["agent-cloned"].message.endswith("a and b")
    assert farm.ids(700) == []


def test_a_card_that_a_budget_cannot_limit_is_not_paused_on_purpose():
    views = [
        device("a", 0, "PAUSED", reason=f"under a budget, and {NO_POWER_CONTROL}"),
        device("b", 0, "PAUSED"),
    ]
    assert [each.devices for each in budget_problems(FleetSnapshot(devices=views))] == [("a/cpu",)]


def test_a_view_has_the_last_detail_and_its_log_and_race_only_on_request(farm):
    brief = {"applied_revision": 3, "knobs": {"unroll": 2}, "last_xid": 0}
    whole = pb.DeviceDetail(**brief, worker_log=["compiled"], race=pb.Race())
    rig = Rig(farm)
    rig.report(1, detail=whole)
    rig.report(2)
    assert [view.detail for view in farm.views.devices(2)] == [pb.DeviceDetail(**brief)]
    assert [view.detail for view in farm.views.devices(2, with_worker_log=True)] == [whole]
    rig.report(3, detail=pb.DeviceDetail())
    assert [view.detail for view in farm.views.devices(3, with_worker_log=True)] == [pb.DeviceDetail()]


def test_an_agents_row_sums_its_cards(farm):
    rig = Rig(farm, devices=3, rate=2)
    rig.report(1, telemetry={"power_w": 200, "temperature_c": 60})
    hot = rig.agent.devices["0000:01:00.0"]
    hot.status = hot.status._replace(
        telemetry_wire=pb.Telemetry(power_w=200, temperature_c=71).SerializeToString()
    )
    [row] = agent_rows(farm.snapshot(1))
    assert (row["rates"], row["power_w"], row["temperature_c"], row["hottest_number"]) == (
        {"toy": 6},
        600,
        71,
        1,
    )


def test_a_problem_keeps_the_earliest_time_that_any_coordinator_saw_it():
    tracker, problem = ProblemTracker(), Problem("x", Severity.WARNING, "", "")
    steps = [
        ([problem], 10, []),
        ([problem], 20, []),
        ([problem], 30, [{"x": 5}]),
        ([], 40, []),
        ([problem], 50, []),
    ]
    assert [[each.since for each in tracker.dated(*step)] for step in steps] == [[10], [10], [5], [], [50]]


async def test_a_snapshot_that_nobody_asked_for_is_the_same_and_chores_leave_it_packed(farm, monkeypatch):
    monkeypatch.setattr("hashfleet_coordinator.queries.fleet._SHORTEST_IDLE_S", 0.01)
    monkeypatch.setattr("hashfleet_coordinator.queries.fleet._BATCH", 4)
    for name in "abc":
        Rig(farm, name, devices=3).report(1, telemetry={"temperature_c": 90})
    backlog = SimpleNamespace(problem="", lag_s=0, dropped=0)
    queries = FleetQueries(farm.views, Peers(None, "head", None, lambda: True), backlog)
    queries.add_problem_rule(budget_problems)
    running = asyncio.create_task(queries.run())
    await eventually(lambda: queries.latest.taken_at, "a snapshot")
    running.cancel()
    idle = queries.latest
    assert idle.earning is Earning.YES
    assert list(earnings_series(idle, "head"))
    assert "_unpacked" not in vars(idle.devices)

    asked = await queries.snapshot(max_age_s=0)
    assert idle.problems == asked.problems != []
    for view in (*idle.devices, *asked.devices):
        view.trend.ClearField("state_age_s")
    assert list(idle.devices) == list(asked.devices)


async def test_readers_share_a_snapshot_to_which_features_add_problems(farm, caplog):
    Rig(farm)
    backlog = SimpleNamespace(problem="the disk is full", lag_s=0, dropped=3)
    queries = FleetQueries(farm.views, Peers(None, "head", None, lambda: True), backlog)
    queries.add_problem_source(lambda: 1 / 0)
    queries.add_problem_source(lambda: [Problem("feed-down", Severity.CRITICAL, "", "", subject="zcl")] * 2)
    queries.add_problem_rule(
        lambda fleet: [Problem("loss", Severity.WARNING, "", "", agent=fleet.agents[0].name)]
    )

    impatient, *readers = (asyncio.create_task(queries.snapshot()) for _ in range(20))
    await asyncio.sleep(0)
    impatient.cancel()
    [fleet] = set(await asyncio.gather(*readers))
    assert await queries.snapshot(max_age_s=600) is fleet is queries.latest
    assert [each.id for each in fleet.problems] == [
        "feed-down:zcl",
        "database-down:head",
        "history-behind:head",
        "loss:rig",
    ]
    assert all(each.since for each in fleet.problems)
    assert "ZeroDivisionError" in caplog.text


def test_the_manual_describes_every_kind():
    described = set(re.findall(r"`([a-z-]+)`", (REPOSITORY / "docs" / "alerts.md").read_text()))
    assert {
        kind.name
        for kind in (vars(kinds) | vars(login_problems)).values()
        if isinstance(kind, kinds.ProblemKind)
    } <= described

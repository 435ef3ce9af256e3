"""What a rig is given for mining alone, and what its standby makes of that."""

import asyncio
import time
from contextlib import asynccontextmanager, closing
from datetime import datetime
from types import SimpleNamespace

import pytest

from hashfleet_agent.standby.backlog import Backlog
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.state import Grant, PauseRule, ProfitChoice, Snapshot, State
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_coordinator.standby.controller import StandbyController
from hashfleet_coordinator.standby.plans import PlanDocument, PlanMaker
from hashfleet_coordinator.standby.runner import Standby
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello
from hashfleet_proto.v1.device_pb2 import DeviceInfo
from tests.support.mocks.decred import Dcrpool
from tests.support.modelled_card import ModelledCard
from tests.support.modelled_fleet import fleet_file
from tests.support.simulation.toy import Edges
from tests.support.waiting import eventually

FLEET = """
pools:
  private: {algorithm: decred, url: "stratum+tcp://127.0.0.1:1", user: secret-wallet, password: secret-word}
  first: {algorithm: decred, url: "stratum+tcp://127.0.0.1:2", user: "w.{agent}", direct_fallback: true}
  second: {algorithm: decred, url: "stratum+tcp://127.0.0.1:3", user: other-wallet, direct_fallback: yes}
profiles:
  default: {pause_temperature_c: 80, core_lock_mhz: 1500}
  decred: {match: {algorithm: decred, device: "1"}, core_lock_mhz: 1200}
  evening: {match: {when: {hours: "18:00-22:00", zone: UTC}}, enabled: false}
  shed: {match: {labels: {site: shed}}, pools: [first]}
  office: {match: {agent: office}, pools: [private], fan_percent: 77}
budgets:
  shed: {match: {labels: {site: shed}}, watts: 400}
"""
NOON, EVENING = (datetime.fromisoformat(f"2026-01-05T{hour}:00Z").timestamp() for hour in (12, 19))


def snapshot_of(text=FLEET, base=None, **state):
    configuration = fleet_file(text).configuration
    return Snapshot(1, State(**state), configuration, fleet_file(base or text).configuration)


def cards(agent, **labels):
    return [DeviceFacts(agent, ModelledCard(f"0000:0{n}:00.0").info, labels, n) for n in range(2)]


def policy_alone(snapshot, devices, moment=NOON):
    plan = PlanMaker(snapshot).plan_for(devices)
    return FleetPolicy(PlanDocument.model_validate_json(plan.document).snapshot(), None, moment)


def pause(until=None, pauses=True, **match):
    return PauseRule(selector="", match=DeviceMatch(**match), actor="alice", until=until, pauses=pauses)


def test_a_rig_gets_only_the_logins_and_profiles_that_it_could_use_alone():
    maker = PlanMaker(snapshot_of())
    anywhere, shed = maker.plan_for(cards("rig")), maker.plan_for(cards("rig", site="shed"))
    assert set(anywhere.logins) == {"first", "second"}
    assert set(shed.logins) == {"first"}
    assert "other-wallet" not in shed.document
    assert not any(text in anywhere.document for text in ("secret", "office", "shed"))
    assert not maker.plan_for(cards("office")).ListFields()
    assert (
        not PlanMaker(snapshot_of(FLEET.replace("direct_fallback: ", "user_agent: x")))
        .plan_for(cards("rig"))
        .ListFields()
    )


@pytest.mark.parametrize("moment", [NOON, NOON + 120, EVENING])
@pytest.mark.parametrize("labels", [{}, {"site": "shed"}])
def test_alone_each_card_is_run_as_its_coordinator_would_run_it(moment, labels):
    devices = cards("rig", **labels)
    snapshot = snapshot_of(
        pauses=(pause(NOON + 60), pause(pauses=False, device="rig/1"), pause(agent="another")),
        grants={devices[0].name: Grant(watts=170, held=200), "another/0": Grant(watts=9, held=9)},
        restarts={devices[1].name: 3},
    )
    alone, together = policy_alone(snapshot, devices, moment), FleetPolicy(snapshot, None, moment)
    for device in devices:
        for algorithm in ("decred", "quantus"):
            assert alone.directive_for(device, algorithm) == together.directive_for(device, algorithm)
        assert alone.pools_for(device) == tuple(
            name for name in together.pools_for(device) if name != "private"
        )


def test_a_rig_that_has_just_come_back_keeps_the_watts_that_its_budget_still_holds_for_it():
    held, freed = devices = cards("rig", site="shed")
    grants = {held.name: Grant(watts=0, held=190), freed.name: Grant(watts=0, held=0, confirmed=True)}
    policy = policy_alone(snapshot_of(grants=grants), devices)
    assert policy.directive_for(held, "decred").settings.power_limit_w == 190
    assert not policy.directive_for(held, "decred").pause_reason
    assert "waiting for room" in policy.directive_for(freed, "decred").pause_reason


@pytest.mark.parametrize("pools", ["", "pools: [private, first, second],"])
def test_alone_a_card_keeps_its_last_choice_of_coin_and_does_not_idle_for_profit(pools):
    text = FLEET.replace("other-wallet,", "other-wallet, coin: other,").replace(
        "80,", f"80, pool_choice: profit, {pools}"
    )
    device, _ = devices = cards("rig")
    choice = ProfitChoice(coins=("other", "decred"), is_idle=True, reason="it loses money")
    policy = policy_alone(snapshot_of(text, profit_choices={device.name: choice}), devices)
    assert policy.pools_for(device)[:2] == ("second", "first")
    assert not policy.directive_for(device, "decred").pause_reason


def test_a_canary_that_nobody_could_judge_is_not_run_alone():
    devices = cards("rig")
    policy = policy_alone(snapshot_of(FLEET.replace("1500", "2500"), base=FLEET), devices)
    assert policy.directive_for(devices[0], "decred").settings.core_lock_mhz == 1500


@asynccontextmanager
async def standby_of(document, tmp_path):
    """A running standby for the one card of rig7. Yields it, and its latest assignment in a list."""
    assignments = []

    def receive(wire):
        assignments.extend(ConnectResponse.FromString(wire).desired.assignments)

    standby = Standby("rig7", Backlog(tmp_path / "backlog.db"), receive)
    standby.follow(document)
    standby.receive(
        ConnectRequest(hello=Hello(capabilities=["algorithm:decred"], devices=[{"address": "cpu"}]))
    )
    running = asyncio.create_task(standby.run())
    yield standby, assignments
    await standby.finish()
    running.cancel()


async def test_a_standby_ends_a_timed_pause_fails_over_and_follows_a_new_login(tmp_path):
    async with Dcrpool() as main, Dcrpool() as backup:

        def document(wallet, **state):
            keys = {"user": f"{wallet}.{{agent}}", "direct_fallback": True}
            text = str({"pools": {"main": main.keys | keys, "backup": backup.keys | keys}})
            devices = [DeviceFacts("rig7", DeviceInfo(address="cpu"), {}, 0)]
            return PlanMaker(snapshot_of(text, **state)).plan_for(devices).document

        async with standby_of(document("w", pauses=(pause(time.time() + 1),)), tmp_path) as (standby, sent):
            await eventually(lambda: sent and sent[-1].connection, "the pause to end")
            assert sent[0].paused
            assert main.workers == ["w.rig7"]
            on_main = sent[-1].connection
            main.login_refusal = "go away"
            main.hang_up()
            await eventually(lambda: sent[-1].connection not in (0, on_main), "a failover")
            assert backup.workers == ["w.rig7"]
            standby.follow(document("new"))
            await eventually(lambda: backup.workers == ["new.rig7"], "the new login")


async def test_a_standby_records_that_it_mines_alone_before_its_first_tick(tmp_path, monkeypatch):
    monkeypatch.setattr("hashfleet_coordinator.standby.runner._TICK_S", 3600)
    async with Dcrpool() as pool:
        text = str({"pools": {"main": pool.keys | {"user": "wallet", "direct_fallback": True}}})
        devices = [DeviceFacts("rig7", DeviceInfo(address="cpu"), {}, 0)]
        async with standby_of(PlanMaker(snapshot_of(text)).plan_for(devices).document, tmp_path):
            await eventually(lambda: pool.workers, "a login")
            with closing(Backlog(tmp_path / "backlog.db")) as backlog:
                assert "mined-alone" in [each.event.kind for each in backlog.next_batch().records]


async def test_a_plan_from_a_newer_coordinator_is_refused_whole_and_never_quoted(tmp_path):
    document = PlanMaker(snapshot_of()).plan_for(cards("rig")).document
    with pytest.raises(CoordinatorError, match="upgrade the agent") as refusal:
        Standby("rig", None, None).follow(document.replace("pause_temperature_c", "newer_heat_limit"))
    assert "wallet" not in str(refusal.value)


def test_a_problem_names_the_rigs_that_hold_a_login_which_has_since_changed():
    def problems(text):
        live = SimpleNamespace(snapshot=snapshot_of(text))
        controller = StandbyController(None, fleet, live)
        return [problem.message for problem in controller.problems()]

    fleet, logins = Edges().fleet, PlanMaker(snapshot_of()).logins
    for name in ("rig1", "rig2"):
        fleet.remember(name, Hello(standby_logins=logins), 0)
    fleet.remember("of-release-0.1.0", Hello(), 0)
    assert not problems(FLEET.replace("1500", "1600"))
    (changed,) = problems(FLEET.replace("other-wallet", "new-wallet"))
    assert changed.startswith("rig1")
    assert changed.endswith("rig2 have not yet heard that pool second has another login")
    (withdrawn,) = problems(FLEET.replace("direct_fallback: true", "direct_fallback: false"))
    assert withdrawn.endswith("pool first no longer allows direct_fallback")

from random import Random

import pytest

from hashfleet_coordinator.budgets import controller
from hashfleet_coordinator.budgets.allocation import BudgetedDevice, next_grants, share
from hashfleet_coordinator.config import reports
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.state import Snapshot, State
from hashfleet_coordinator.options import StartupConfiguration
from tests.support.modelled_fleet import ModelledFleet, apply, fleet_file
from tests.support.waiting import eventually

BUDGETS = "budgets: {site: {watts: 1700}, host: {match: {agent: rig0}, watts: 500}}"


def limits(devices):
    return [device.card.in_force("power_limit_w") * device.is_mining for device in devices]


@pytest.mark.parametrize(
    ("watts", "parts"),
    [(2000, [600, 300, 150]), (875, [500, 250, 125]), (700, [400, 200, 100]), (600, [400, 100, 100]),
     (550, [400, 150, 0]), (399, [0, 266, 133]), (50, [0, 0, 0])],
)  # fmt: skip
def test_shares_are_in_proportion_within_each_range(watts, parts):
    wanted = {"big": range(400, 601), "middle": range(100, 301), "small": range(100, 151)}
    assert list(share(watts, wanted).values()) == parts


@pytest.mark.parametrize("seed", range(12))
def test_no_order_of_steps_exceeds_a_budget_and_all_end_in_the_fair_shares(seed):
    """Each device hears of grants and acts on them late. One that is offline may still be mining."""
    random, devices = Random(seed), list(ModelledFleet(agents=3).devices.values())
    configuration, joined, grants = fleet_file(BUDGETS).configuration, devices[:2], {}
    profile_limits = {}

    def lead():
        nonlocal grants
        members = {
            each.facts.name: BudgetedDevice.of(
                each.view(),
                policy().budgets_of(each.facts),
                profile_limits.get(each.facts.name),
            )
            for each in joined
        }
        grants = next_grants(configuration.budgets, members, grants)

    def policy():
        snapshot = Snapshot(0, State(grants=grants), configuration, configuration)
        return FleetPolicy(snapshot, StartupConfiguration().practice, 0)

    for _ in range(400):
        device = random.choice(joined)
        match random.choices(["lead", "poll", "act", "flip", "join", "wish"], [4, 8, 8, 1, 0.3, 1])[0]:
            case "lead":
                lead()
            case "poll" if device.is_online:
                device.follow(policy())
            case "act" if device.wanted:
                device.catch_up()
            case "flip":
                device.is_online = not device.is_online
            case "join":
                joined = devices[: len(joined) + 1]
            case "wish":
                profile_limits[device.facts.name] = random.randrange(150, 600)
        assert sum(limits(devices)) <= 1700
        assert sum(limits(devices[:2])) <= 500
    joined, profile_limits = devices, {}
    for _ in range(5):
        lead()
        for device in devices:
            device.is_online = True
            device.follow(policy())
            device.catch_up()
    assert sum(limits(devices)) in range(1690, 1701)
    assert all(device.is_mining for device in devices)


async def test_a_budget_is_shared_cut_and_lifted(steering, modelled):
    *tunable, locked = modelled.devices.values()
    locked.card.is_tunable = False
    for watts, parts in [(900, [300] * 3), (600, [200] * 3), (400, [200, 200, 0])]:
        await apply(steering, f"budgets: {{site: {{watts: {watts}}}}}")
        await eventually(lambda parts=parts: limits(tunable) == parts, f"the parts of {watts} W")
        assert "cannot be set" in locked.taken.pause_reason
    await steering.rollback(0, "alice")
    assert limits(modelled.devices.values()) == [450] * 4
    await eventually(lambda: not steering.live.snapshot.state.grants, "the grants to go")


async def test_an_absent_agents_watts_are_held_until_it_has_been_forgotten(steering, modelled, monkeypatch):
    await apply(steering, "budgets: {site: {watts: 800}}")
    await eventually(lambda: limits(modelled.devices.values()) == [200] * 4, "the first parts")
    for name in ("rig1/0000:00:00.0", "rig1/0000:01:00.0"):
        del modelled.devices[name]
    await apply(steering, "budgets: {site: {watts: 900}}")
    await eventually(lambda: limits(modelled.devices.values()) == [250] * 2, "parts that leave 400 W alone")
    monkeypatch.setattr(controller, "FORGOTTEN_AFTER_S", 0)
    await eventually(lambda: limits(modelled.devices.values()) == [450] * 2, "the whole budget")


async def test_only_the_leader_shares_and_devices_idle_until_it_does(sqlite, modelled):
    async with modelled.steered(sqlite, is_leader=False) as follower:
        await apply(follower, "budgets: {site: {watts: 1000}}")
        assert limits(modelled.devices.values()) == [0] * 4
    async with modelled.steered(sqlite):
        await eventually(lambda: limits(modelled.devices.values()) == [250] * 4, "the leader's parts")


async def test_a_cut_is_not_reported_in_force_before_the_parts_have_moved(sqlite, modelled):
    def pending(steering):
        views = [device.view() for device in modelled.devices.values()]
        return reports.progress(steering.live.policy_at(0), views).pending

    async with modelled.steered(sqlite) as leader:
        await apply(leader, "budgets: {site: {watts: 1000}}")
        await eventually(lambda: not pending(leader), "the first parts")
    async with modelled.steered(sqlite, is_leader=False) as follower:
        await apply(follower, "budgets: {site: {watts: 800}}")
        assert pending(follower) == sorted(modelled.devices)
    async with modelled.steered(sqlite) as leader:
        await eventually(lambda: not pending(leader), "the new parts")
        assert limits(modelled.devices.values()) == [200] * 4
        await apply(leader, "profiles: {all: {launch_ms: 4}}")
        await eventually(lambda: not pending(leader), "a change that moves no part")

"""Enforces watt budgets: it reads the fleet, and stores each set of grants that `allocation` decides."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from hashfleet_coordinator.budgets.allocation import POWER_KEY, BudgetedDevice, Worth, next_grants
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.policy import NO_POWER_CONTROL, FleetPolicy
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_coordinator.config.state import Grant, State
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.snapshot import DeviceLister, FleetSnapshot
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView

# Listing a large fleet is costly, so budgets that have settled are checked only once in this many steps.
_RESTING_STEPS = 5
# A device that vanishes from the list keeps its watts for this long, in case its coordinator is only briefly
# down.
FORGOTTEN_AFTER_S = 60

# A function that returns what a watt earns in a day on each device, by device name.
WattWorth = Callable[[], Mapping[str, Worth]]


def _store_grants(edit: Edit, basis: State, grants: dict[str, Grant]) -> None:
    # Save the grants only if the state has not changed. Outdated grants could exceed a newer budget.
    if edit.state == basis:
        edit.set(grants=grants, grants_revision=basis.revision)


class BudgetController:
    """Moves the grants towards their fair shares by one step at a time, while this coordinator leads."""

    def __init__(
        self, live: LiveState, list_devices: DeviceLister, is_leader: IsLeader, worth: WattWorth
    ) -> None:
        self._live = live
        self._list_devices = list_devices
        self._is_leader = is_leader
        self._worth = worth
        self._settled_version: int | None = None
        self._rested_steps = 0
        self._last_seen: dict[str, tuple[BudgetedDevice, float]] = {}
        self._leading_since: float | None = None

    async def step(self) -> None:
        snapshot = self._live.snapshot
        budgets, grants = snapshot.configuration.budgets, snapshot.state.grants
        if not self._is_leader():
            self._leading_since = None
            return
        self._leading_since = self._leading_since or time.monotonic()
        self._rested_steps = (self._rested_steps + 1) % _RESTING_STEPS
        if not (budgets or grants) or (self._settled_version == snapshot.version and self._rested_steps):
            return
        policy = self._live.policy_at(time.time())
        members = (
            await asyncio.to_thread(self._members, policy, await self._list_devices()) if budgets else {}
        )
        moved = await asyncio.to_thread(next_grants, budgets, members, grants, self._worth())
        if moved != grants or snapshot.state.grants_revision != snapshot.state.revision:
            await self._live.edit(lambda edit: _store_grants(edit, snapshot.state, moved))
        is_moving = any(members[name].is_reachable and not each.confirmed for name, each in moved.items())
        self._settled_version = None if is_moving else snapshot.version

    def _members(self, policy: FleetPolicy, views: list[DeviceView]) -> dict[str, BudgetedDevice]:
        budgets, grants = policy.snapshot.configuration.budgets, policy.snapshot.state.grants
        now, members = time.monotonic(), {}
        for view in views:
            device = facts_of(view)
            if names := policy.budgets_of(device):
                limit = policy.layered(device, view.algorithm).values.get(POWER_KEY)
                members[device.name] = BudgetedDevice.of(view, names, limit)
                self._last_seen[device.name] = members[device.name], now
        unknown = BudgetedDevice(DeviceView(state=DeviceState.DEVICE_STATE_OFFLINE), list(budgets), None)
        for name in grants.keys() - set(map(name_of, views)):
            last, seen_at = self._last_seen.get(name, (unknown, self._leading_since or now))
            if now - seen_at < FORGOTTEN_AFTER_S:
                members[name] = replace(unknown, budgets=[each for each in last.budgets if each in budgets])
        self._last_seen = {name: seen for name, seen in self._last_seen.items() if name in members}
        return members


def budget_problems(fleet: FleetSnapshot) -> Iterator[Problem]:
    """Report the devices that a budget keeps idle for good, which would otherwise look paused on purpose."""
    paused = (view for view in fleet.scan_devices() if view.state == DeviceState.DEVICE_STATE_PAUSED)
    if names := [name_of(view) for view in paused if NO_POWER_CONTROL in view.reason]:
        yield Problem.of_devices(
            "budget-unenforceable",
            Severity.CRITICAL,
            "idle under a watt budget, because the power limit cannot be set",
            "Start the agent as root with --allow-tuning, or narrow the budget's match.",
            devices=names,
            subject="power_limit_w",
        )

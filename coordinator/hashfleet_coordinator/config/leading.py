"""What only the leading coordinator does: it moves canaries and watt budgets along."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace

from hashfleet_coordinator.budgets.allocation import POWER_KEY, Member, next_grants
from hashfleet_coordinator.config.layering import Layers
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.revising import abandon_rollout
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_coordinator.config.state import Grant, Rollout, State
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.context import DeviceLister, IsLeader
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.rollouts import canary
from hashfleet_coordinator.rollouts.phases import Phase
from hashfleet_coordinator.rollouts.trial import Trial, TrialResult
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings

_TRIAL_TIMEOUT_S = 1800
# Listing a large fleet is costly, so budgets at rest are looked at only on every so-many-th step.
_RESTING_STEPS = 5
# A device that is no longer listed keeps its watts for this long, in case only its coordinator is away.
FORGOTTEN_AFTER_S = 60


class CanaryRunner:
    def __init__(
        self, live: LiveState, list_devices: DeviceLister, is_leader: IsLeader, trial: Trial | None
    ) -> None:
        self._live = live
        self._list_devices = list_devices
        self._is_leader = is_leader
        self._trial = trial
        self._since: float | None = None

    async def step(self) -> None:
        snapshot = self._live.snapshot
        rollout, since, self._since = snapshot.state.running_rollout, self._since or time.time(), None
        if rollout is None or not self._is_leader():
            return
        views = {name_of(view): view for view in await self._list_devices()}
        due = canary.trial_due(rollout, views)
        results = await self._measure(due) if due else None
        now = time.time()
        old, new = Layers(snapshot.base, now), Layers(snapshot.configuration, now)

        def settings(view: DeviceView) -> tuple[Settings, Settings]:
            device = facts_of(view)
            return old.for_device(device, view.algorithm).settings, new.for_device(
                device, view.algorithm
            ).settings

        moved = canary.advance(rollout, canary.Observation(now, since, views, settings, results))
        if moved != rollout:
            await self._live.edit(lambda edit: _store_step(edit, rollout, moved))
        self._since = since

    async def _measure(self, names: list[str]) -> Mapping[str, TrialResult]:
        if self._trial is None:
            return dict.fromkeys(names, TrialResult(error="this coordinator cannot run trials"))
        try:
            return await asyncio.wait_for(self._trial(names), _TRIAL_TIMEOUT_S)
        except (CoordinatorError, TimeoutError) as error:
            return dict.fromkeys(names, TrialResult(error=str(error) or "it took too long"))


def _store_step(edit: Edit, rollout: Rollout, moved: Rollout) -> None:
    # An operator, or another leader, may have got there first.
    if edit.state.rollout != rollout:
        return
    if moved.phase is Phase.ROLLED_BACK:
        abandon_rollout(edit, moved.message, rollout.actor)
        return
    edit.set(rollout=moved)
    if moved.message != rollout.message:
        edit.note(EventKind.CANARY, moved.message, rollout.actor)


def _store_grants(edit: Edit, basis: State, grants: dict[str, Grant]) -> None:
    # Grants worked out from an older state could break a newer budget.
    if edit.state == basis:
        edit.set(grants=grants, grants_revision=basis.revision)


class BudgetKeeper:
    def __init__(self, live: LiveState, list_devices: DeviceLister, is_leader: IsLeader) -> None:
        self._live = live
        self._list_devices = list_devices
        self._is_leader = is_leader
        self._settled_version: int | None = None
        self._rested_steps = 0
        self._last_seen: dict[str, tuple[Member, float]] = {}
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
        moved = await asyncio.to_thread(next_grants, budgets, members, grants)
        if moved != grants or snapshot.state.grants_revision != snapshot.state.revision:
            await self._live.edit(lambda edit: _store_grants(edit, snapshot.state, moved))
        is_moving = any(members[name].is_reachable and not each.confirmed for name, each in moved.items())
        self._settled_version = None if is_moving else snapshot.version

    def _members(self, policy: FleetPolicy, views: list[DeviceView]) -> dict[str, Member]:
        budgets, grants = policy.snapshot.configuration.budgets, policy.snapshot.state.grants
        now, members = time.monotonic(), {}
        for view in views:
            device = facts_of(view)
            if names := policy.budgets_of(device):
                limit = policy.layered(device, view.algorithm).values.get(POWER_KEY)
                members[device.name] = Member.of(view, names, limit)
                self._last_seen[device.name] = members[device.name], now
        unknown = Member(DeviceView(state=DeviceState.DEVICE_STATE_OFFLINE), list(budgets), None)
        for name in grants.keys() - set(map(name_of, views)):
            last, seen_at = self._last_seen.get(name, (unknown, self._leading_since or now))
            if now - seen_at < FORGOTTEN_AFTER_S:
                members[name] = replace(unknown, budgets=[each for each in last.budgets if each in budgets])
        self._last_seen = {name: seen for name, seen in self._last_seen.items() if name in members}
        return members

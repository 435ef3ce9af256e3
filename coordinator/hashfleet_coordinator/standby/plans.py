"""A standby plan: the part of the fleet's configuration and state that one agent needs to mine alone."""

import hashlib
from collections.abc import Sequence

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch, MatchIndex
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.config.layering import Layers
from hashfleet_coordinator.config.state import Grant, ProfitChoice, Snapshot, State, Stored
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.standby_pb2 import StandbyPlan


class PlanDocument(Stored):
    """The JSON in a plan. Agents store it, so a new field needs a default."""

    configuration: Configuration
    state: State

    def snapshot(self) -> Snapshot:
        return Snapshot(0, self.state, self.configuration, self.configuration)


def login_fingerprint(pool: PoolEntry) -> str:
    """Return a fingerprint of the pool's login.

    It changes whenever the pool might pay somebody else or refuse the login.
    """
    return hashlib.sha256(repr((pool.url, pool.user, pool.password)).encode()).hexdigest()[:16]


def _may_fit(match: DeviceMatch, device: DeviceFacts) -> bool:
    """Whether the match fits the device at some time, with some algorithm."""
    anything = match.model_copy(update={"algorithm": ()}) if match.algorithm else match
    return anything.fits_device(device, "")


class PlanMaker:
    """Makes every agent's plan for one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        configuration = snapshot.configuration
        self._pools = {name: pool for name, pool in configuration.pools.items() if pool.direct_fallback}
        self.logins = {name: login_fingerprint(pool) for name, pool in self._pools.items()}
        # Nobody could judge a canary or roll it back, so a rig that is alone runs the settled profiles.
        self._profiles = list(snapshot.base.profiles.items()) if self._pools else []
        self._profile_index = MatchIndex(profile.match for _, profile in self._profiles)
        self._budgets = list(configuration.budgets.items()) if self._pools else []
        self._budget_index = MatchIndex(budget.match for _, budget in self._budgets)
        self._pause_index = MatchIndex(rule.match for rule in snapshot.state.pauses)

    def plan_for(self, devices: Sequence[DeviceFacts]) -> StandbyPlan:
        """Return the plan of the agent that has these devices. It is empty if none could mine alone."""
        if not self._pools:
            return StandbyPlan()
        profiles = {
            name: profile
            for name, profile in (self._profiles[each] for each in _candidates(self._profile_index, devices))
            if any(_may_fit(profile.match, device) for device in devices)
        }
        configuration = Configuration.model_construct(profiles=profiles)
        if not (pools := self._pools_of(devices, configuration)):
            return StandbyPlan()
        budgets = {
            name: budget
            for name, budget in (self._budgets[each] for each in _candidates(self._budget_index, devices))
            if budget.match.fits_host(devices[0].agent, devices[0].labels)
        }
        document = PlanDocument.model_construct(
            configuration=configuration.model_copy(update={"pools": pools, "budgets": budgets}),
            state=self._state_of(devices),
        )
        logins = {name: self.logins[name] for name in pools}
        return StandbyPlan(document=document.model_dump_json(exclude_defaults=True), logins=logins)

    def _pools_of(self, devices: Sequence[DeviceFacts], own: Configuration) -> dict[str, PoolEntry]:
        """Return the pools with direct_fallback that some device is given, at any time of the week."""
        timed = {name: profile for name, profile in own.profiles.items() if profile.match.when}
        always = Layers(own.without([f"profiles.{name}" for name in timed]), None)
        names = {name for profile in timed.values() for name in profile.pools or ()}
        for device in devices:
            names.update(always.for_device(device, "").values.get("pools") or self._pools)
        return {name: pool for name, pool in self._pools.items() if name in names}

    def _state_of(self, devices: Sequence[DeviceFacts]) -> State:
        state, names = self.snapshot.state, [device.name for device in devices]
        rules = (state.pauses[position] for position in _candidates(self._pause_index, devices))
        return State(
            revision=state.revision,
            pauses=tuple(rule for rule in rules if any(_may_fit(rule.match, each) for each in devices)),
            restarts={name: state.restarts[name] for name in names if name in state.restarts},
            grants={name: _lasting(state.grants[name]) for name in names if name in state.grants},
            # With no prices, a rig keeps its last order of coins, and idles no card for low profit.
            profit_choices={
                name: ProfitChoice(coins=choice.coins)
                for name in names
                if (choice := state.profit_choices.get(name)) and choice.coins
            },
        )


def _candidates(index: MatchIndex, devices: Sequence[DeviceFacts]) -> list[int]:
    return sorted({position for device in devices for position in index.candidates(device)})


def _lasting(grant: Grant) -> Grant:
    """Return the watts that a device may draw while it mines alone.

    A device that has just reconnected still has a grant of 0 W, so use the share that its budget has
    reserved.
    """
    watts = grant.watts or grant.held
    return Grant(watts=watts, held=watts)

"""Tells the mining core each device's pools and settings, for one snapshot at one time."""

from collections.abc import Mapping
from datetime import UTC, datetime

from hashfleet_coordinator.budgets.allocation import power_range
from hashfleet_coordinator.config.fleetfile.coins import coin_of
from hashfleet_coordinator.config.fleetfile.matching import MatchIndex
from hashfleet_coordinator.config.layering import Layered, Layers
from hashfleet_coordinator.config.state import Snapshot
from hashfleet_coordinator.mining.policy import DeviceFacts, Directive
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_proto.v1.settings_pb2 import Settings

NO_POWER_CONTROL = "its power limit cannot be set, which needs root and an agent with --allow-tuning"


class FleetPolicy:
    def __init__(self, snapshot: Snapshot, practice: PoolConfig, time: float) -> None:
        self.snapshot = snapshot
        self._practice = practice
        self._pauses = [rule for rule in reversed(snapshot.state.pauses) if rule.holds_at(time)]
        self._pause_index = MatchIndex(rule.match for rule in self._pauses)
        self._budgets = [(name, budget.match) for name, budget in snapshot.configuration.budgets.items()]
        self._budget_index = MatchIndex(match for _, match in self._budgets)
        self._rollout = snapshot.state.running_rollout
        self._reached = frozenset(self._rollout.reached if self._rollout else ())
        self._live = Layers(snapshot.configuration, time)
        self._base = Layers(snapshot.base, time) if self._rollout else self._live

    def pools(self) -> Mapping[str, PoolConfig]:
        pools = {name: pool.config(name) for name, pool in self.snapshot.configuration.pools.items()}
        return pools or {self._practice.name: self._practice}

    def pools_for(self, device: DeviceFacts) -> tuple[str, ...]:
        configuration = self.snapshot.base if self._is_held_back(device) else self.snapshot.configuration
        values = self.layered(device, "").values
        chosen = values.get("pools")
        names = tuple(chosen or configuration.pools or (self._practice.name,))
        choice = self.snapshot.state.profit_choices.get(device.name)
        if not (choice and configuration.pools and values.get("pool_choice") == "profit"):
            return names
        # The sort is stable, so pools of one coin keep their order.
        ranks = {coin: rank for rank, coin in enumerate(choice.coins)}
        # A standby has only the pools with direct_fallback, so its profiles may name pools that it lacks.
        coins = {name: coin_of(pool) for name in names if (pool := configuration.pools.get(name))}
        return tuple(sorted(names, key=lambda name: ranks.get(coins.get(name, ""), len(ranks))))

    def directive_for(self, device: DeviceFacts, algorithm: str) -> Directive:
        state, layered = self.snapshot.state, self.layered(device, algorithm)
        settings, budget_reason = self._within_budgets(device, layered.settings)
        is_enabled = layered.values.get("enabled", True)
        reason = (
            self._pause_reason(device, algorithm)
            or ("" if is_enabled else f"disabled by the profile {layered.sources['enabled']}")
            or budget_reason
            or self._profit_reason(device)
        )
        revision = (
            self._rollout.base_revision if self._rollout and self._is_held_back(device) else state.revision
        )
        return Directive(settings, revision, reason, state.restarts.get(device.name, 0))

    def layered(self, device: DeviceFacts, algorithm: str) -> Layered:
        """Return what the profiles set, before budgets and pauses."""
        return (self._base if self._is_held_back(device) else self._live).for_device(device, algorithm)

    def budgets_of(self, device: DeviceFacts) -> list[str]:
        if device.info.address == "cpu" and not power_range(device):
            return []
        candidates = (self._budgets[position] for position in self._budget_index.candidates(device))
        return [name for name, match in candidates if match.fits_host(device.agent, device.labels)]

    def _is_held_back(self, device: DeviceFacts) -> bool:
        return self._rollout is not None and device.name not in self._reached

    def _pause_reason(self, device: DeviceFacts, algorithm: str) -> str:
        candidates = (self._pauses[position] for position in self._pause_index.candidates(device))
        rule = next((rule for rule in candidates if rule.match.fits_device(device, algorithm)), None)
        if rule is None or not rule.pauses:
            return ""
        if rule.until is None:
            return f"paused by {rule.actor}"
        return f"paused by {rule.actor} until {datetime.fromtimestamp(rule.until, UTC):%Y-%m-%d %H:%M:%S} UTC"

    def _profit_reason(self, device: DeviceFacts) -> str:
        choice = self.snapshot.state.profit_choices.get(device.name)
        return choice.reason if choice and choice.is_idle else ""

    def _within_budgets(self, device: DeviceFacts, wanted: Settings) -> tuple[Settings, str]:
        names = ", ".join(self.budgets_of(device))
        if not names:
            return wanted, ""
        settings = Settings()
        settings.CopyFrom(wanted)
        settings.power_limit_required = True
        grant, limits = self.snapshot.state.grants.get(device.name), power_range(device)
        if limits is None:
            settings.ClearField("power_limit_w")
            return settings, f"under the watt budget {names}, and {NO_POWER_CONTROL}"
        if grant and grant.watts:
            settings.power_limit_w = grant.watts
            return settings, ""
        # Other programs can load an idle card, so it is held at its lowest limit.
        settings.power_limit_w = limits.start
        return settings, f"waiting for room in the watt budget {names}"


def fingerprint(snapshot: Snapshot, time: float) -> object:
    """Return a value that changes whenever the policy could, so that redundant updates can be skipped."""
    state, rollout = snapshot.state, snapshot.state.running_rollout
    return (
        snapshot.configuration,
        state.revision,
        rollout and rollout.reached,
        [rule for rule in state.pauses if rule.holds_at(time)],
        state.restarts,
        {name: grant.watts for name, grant in state.grants.items() if grant.watts},
        {
            name: (each.coins, each.is_idle and each.reason)
            for name, each in state.profit_choices.items()
            if each.coins or each.is_idle
        },
        [
            profile.match.is_open(time)
            for configuration in (snapshot.configuration, snapshot.base)
            for profile in configuration.profiles.values()
            if profile.match.when
        ],
    )

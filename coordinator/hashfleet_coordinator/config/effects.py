"""What a change to the configuration does to each device, and what its author should be warned of."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape
from typing import Any

from hashfleet_coordinator.budgets.allocation import POWER_KEY, power_range
from hashfleet_coordinator.config.fleetfile.coins import coin_name
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.matching import fits
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS, TUNING_KEYS, Profile
from hashfleet_coordinator.config.fleetfile.writing import Change, value_text
from hashfleet_coordinator.config.layering import Layers
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.revising import NO_POOL_LEFT
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_coordinator.config.state import Snapshot, State
from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_proto.v1.fleet_pb2 import DeviceView

_MOST_WARNINGS = 20


@dataclass(slots=True)
class Review:
    warnings: list[str] = field(default_factory=list)
    # Values outside a card's range. Its agent will refuse them, so a dry run fails on them.
    out_of_range: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    """Two configurations, as they apply to the same devices at one time."""

    before: Configuration
    after: Configuration
    views: Sequence[DeviceView]
    practice: PoolConfig
    now: float

    def _policy(self, configuration: Configuration) -> FleetPolicy:
        return FleetPolicy(Snapshot(0, State(), configuration, configuration), self.practice, self.now)

    @cached_property
    def _policy_before(self) -> FleetPolicy:
        return self._policy(self.before)

    @cached_property
    def _policy_after(self) -> FleetPolicy:
        return self._policy(self.after)

    @cached_property
    def device_changes(self) -> list[Change]:
        """Each key that changes on each device. A change's `entry` is the device's name."""
        old, new = self._policy_before, self._policy_after
        edited = [
            name
            for name, pool in self.before.pools.items()
            if self.after.pools.get(name, pool).config(name) != pool.config(name)
        ]
        changes = []
        for view in sorted(self.views, key=name_of):
            name, before, after = name_of(view), _keys(old, view), _keys(new, view)
            changes += [
                Change(name, key, value_text(before.get(key)), value_text(after.get(key)))
                for key in before | after
                if before.get(key) != after.get(key)
            ]
            if view.pool in edited:
                changes.append(Change(name, f"pools.{view.pool}", "connected", "reconnects"))
        return changes

    def touched_keys(self) -> dict[str, set[str]]:
        """Return the keys that change on each device. Devices on which nothing changes are left out."""
        touched = defaultdict(set)
        for change in self.device_changes:
            touched[change.entry].add(POWER_KEY if change.key.startswith("budgets.") else change.key)
        return dict(touched)

    def review(self, file: Configuration, granted_watts: Mapping[str, int]) -> Review:
        """Check what the change sets. `file` is what was applied, and `granted_watts` is by device name."""
        review = Review()
        if self.before.pools and not self.after.pools:
            review.warnings.append(NO_POOL_LEFT)
        review.warnings += file.login_warnings()
        review.warnings += self._coins_without_pool(file)
        # Before the first agent joins, every entry would be reported as fitting nothing.
        if self.views:
            review.warnings += self._entries_that_fit_nothing()
            review.warnings += self._unknown_agents()
            review.warnings += self._budgets_too_small()
            self._review_values(review, file, granted_watts)
        return Review(_capped(review.warnings), _capped(review.out_of_range))

    @cached_property
    def _views_by_profiles(self) -> dict[tuple[str, ...], list[DeviceView]]:
        """The devices, grouped by the profiles that can ever fit them, lowest rank first."""
        policy, layers = self._policy_after, Layers(self.after, time=None)
        algorithms = {name: pool.algorithm.name for name, pool in policy.pools().items()}
        groups = defaultdict(list)
        for view in sorted(self.views, key=name_of):
            device = facts_of(view)
            mined = {algorithms[name] for name in policy.pools_for(device)}
            for profiles in {layers.for_device(device, each).profiles for each in mined}:
                groups[profiles].append(view)
        return groups

    def _coins_without_pool(self, file: Configuration) -> Iterator[str]:
        mined = {coin_name(pool.coin or pool.algorithm) for pool in self.after.pools.values()}
        for name in file.coins:
            if mined and coin_name(name) not in mined:
                yield f"coins.{name} is the coin of no pool; the pools mine {listed(sorted(mined))}"

    def _entries_that_fit_nothing(self) -> Iterator[str]:
        fitting = {name for profiles in self._views_by_profiles for name in profiles}
        for name, profile in self.after.profiles.items():
            if name not in fitting and profile != self.before.profiles.get(name):
                yield f"profiles.{name} fits no device, so it does nothing; {self._advice_on_match(profile)}"
        hosts = {view.agent: view.labels for view in self.views}
        for section in ("budgets", "prices"):
            for name, entry in self._changed(section):
                if not any(entry.match.fits_host(*host) for host in hosts.items()):
                    yield f"{section}.{name} fits no agent; see `coordinatorctl agents`"

    def _changed(self, section: str) -> Iterator[tuple[str, Any]]:
        """Yield the names and entries of a section that are new or edited."""
        before = getattr(self.before, section)
        return (
            (name, entry) for name, entry in getattr(self.after, section).items() if entry != before.get(name)
        )

    def _unknown_agents(self) -> Iterator[str]:
        """Find misspelt names in a list of agents. The other names hide them, since the entry does fit."""
        agents = {view.agent for view in self.views}
        for section in ("profiles", "budgets", "prices"):
            for name, entry in self._changed(section):
                patterns = entry.match.agent
                unknown = [each for each in patterns if not any(fits((each,), agent) for agent in agents)]
                if 0 < len(unknown) < len(patterns):
                    yield f"{section}.{name} names {listed(unknown)}, but the fleet has no such agent"

    def _budgets_too_small(self) -> Iterator[str]:
        for name, budget in self._changed("budgets"):
            views = (view for view in self.views if budget.match.fits_host(view.agent, view.labels))
            least_w = sum(limits.start for view in views if (limits := power_range(facts_of(view))))
            if budget.watts < least_w:
                yield (
                    f"budgets.{name}: its cards need {least_w} W at their lowest power limits, so"
                    f" {value_text(budget.watts)} W leaves some idle"
                )

    def _advice_on_match(self, profile: Profile) -> str:
        models, patterns = {view.info.model for view in self.views}, profile.match.model
        for pattern in () if any(fits(patterns, model) for model in models) else patterns:
            wider = f"*{escape(pattern.strip('*'))}*"
            if any(fits((wider,), model) for model in models):
                return f'`model` is compared with the whole name, so write "{wider}"'
        return "compare its `match` with `coordinatorctl devices`"

    def _review_values(self, review: Review, file: Configuration, granted_watts: Mapping[str, int]) -> None:
        settings = {name: profile.settings() for name, profile in self.after.profiles.items()}
        changed = {name: self._changed_keys(name, values) for name, values in settings.items()}
        # For each profile and key, these map a cause, or a winning profile, to the devices concerned.
        findings: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        overridden: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        in_force = set()
        for profiles, views in self._views_by_profiles.items():
            for name, key in [(each, key) for each in profiles for key in changed[each]]:
                if winner := self._winner(name, key, profiles, settings):
                    overridden[name, key][winner] += map(name_of, views)
                    continue
                in_force.add((name, key))
                for view in views:
                    if finding := self._check_value(view, key, settings[name][key], granted_watts):
                        findings[name, key][finding].append(name_of(view))

        for (name, key), by_winner in overridden.items():
            for winner, devices in by_winner.items():
                # Do not warn when a file overrides its own value, since it may give a general value and some
                # exceptions.
                if (name, key) not in in_force or winner not in file.profiles:
                    review.warnings.append(
                        f"profiles.{name}.{key} is overridden by profiles.{winner} on {listed(devices)}"
                    )
        for (name, key), by_finding in findings.items():
            for finding, devices in by_finding.items():
                lines = review.out_of_range if finding.startswith("outside") else review.warnings
                value = value_text(settings[name][key])
                lines.append(f"profiles.{name}.{key}: {value} is {finding} on {listed(devices)}")

    def _changed_keys(self, name: str, values: Mapping[str, Any]) -> list[str]:
        old, new = self.before.profiles.get(name), self.after.profiles[name]
        is_in_same_place = old and (old.match, old.priority) == (new.match, new.priority)
        old_values = old.settings() if old and is_in_same_place else {}
        return [key for key, value in values.items() if old_values.get(key) != value]

    def _winner(
        self, name: str, key: str, profiles: tuple[str, ...], settings: Mapping[str, Mapping[str, Any]]
    ) -> str | None:
        """Return the profile that displaces `name`'s value for `key` with another value."""
        rivals, own = FAN_KEYS if key in FAN_KEYS else (key,), self.after.profiles[name].match
        for higher in reversed(profiles[profiles.index(name) + 1 :]):
            match = self.after.profiles[higher].match
            overlaps = match.when in (None, own.when) or (match.is_open(self.now) and own.is_open(self.now))
            if overlaps and any(rival in settings[higher] for rival in rivals):
                return higher if settings[higher].get(key) != settings[name][key] else None
        return None

    def _check_value(self, view: DeviceView, key: str, value: Any, granted_watts: Mapping[str, int]) -> str:
        """Say why a device will not take a value, or return ""."""
        if key == POWER_KEY and (budgets := self._policy_after.budgets_of(facts_of(view))):
            # A budget brings the limit into the card's range, and may hold it lower than the profile asks.
            found = view.info.tunable[key].baseline if key in view.info.tunable else 0
            asked = self._policy_before.layered(facts_of(view), view.algorithm).values.get(key, found)
            is_held = granted_watts.get(name_of(view), value) < int(min(value, asked))
            return f"overridden by budgets.{budgets[0]}" if is_held else ""
        allowed = view.info.tunable.get(key)
        if key in TUNING_KEYS and not allowed:
            return (
                "not supported by the card"
                if view.info.tunable
                else "not settable without --allow-tuning and a GPU"
            )
        if allowed and not allowed.min <= value <= allowed.max:
            return f"outside the card's range of {allowed.min:g} to {allowed.max:g}"
        return ""


def _keys(policy: FleetPolicy, view: DeviceView) -> dict[str, object]:
    device, budgets = facts_of(view), policy.snapshot.configuration.budgets
    keys = {**policy.layered(device, view.algorithm).values, "pools": policy.pools_for(device)}
    return keys | {f"budgets.{name}": budgets[name].watts for name in policy.budgets_of(device)}


def _capped(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_WARNINGS
    return lines[:_MOST_WARNINGS] + [f"and {more} more like these"] * (more > 0)

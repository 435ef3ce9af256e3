"""Shares watt budgets among devices, in steps that never let the limits in force exceed a budget.

A device mines only under a `Grant`, which is its power limit. A grant is lowered at once, but the freed watts
go to other devices only after the card has confirmed the lower limit. An offline device keeps its watts
reserved, since it may still be drawing them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hashfleet_coordinator.config.fleetfile.configuration import Budget
from hashfleet_coordinator.config.selectors import facts_of
from hashfleet_coordinator.config.state import Grant
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView

POWER_KEY = "power_limit_w"

UNREACHABLE = (DeviceState.DEVICE_STATE_OFFLINE, DeviceState.DEVICE_STATE_MISSING)
_DRAWING = (DeviceState.DEVICE_STATE_MINING, DeviceState.DEVICE_STATE_MEASURING)
_READ_BACK_SLACK_W = 0.5
_BISECTIONS = 24


def power_range(device: DeviceFacts) -> range | None:
    """Return the whole watts that the device's power limit can be set to, or None if it cannot be set."""
    if POWER_KEY not in device.info.tunable:
        return None
    tunable = device.info.tunable[POWER_KEY]
    return range(max(math.ceil(tunable.min), 1), math.floor(tunable.max) + 1) or None


@dataclass(frozen=True, slots=True)
class Worth:
    """What a device makes of the watts that it is given."""

    # Its revenue a day for each watt.
    per_watt: float
    # The power limit above which it mines no faster. None if it uses every watt, or if that is not known.
    usable_w: int | None = None


@dataclass(frozen=True, slots=True)
class BudgetedDevice:
    """A device under at least one budget."""

    view: DeviceView
    budgets: Sequence[str]
    # The range from the card's lowest limit to the limit that it would have with no budget. None if no limit
    # can be set.
    wanted: range | None

    @classmethod
    def of(cls, view: DeviceView, budgets: Sequence[str], profile_limit_w: float | None) -> "BudgetedDevice":
        limits = power_range(facts_of(view))
        if limits:
            unbudgeted = profile_limit_w or view.info.tunable[POWER_KEY].baseline or limits[-1]
            limits = range(limits.start, max(min(int(unbudgeted), limits[-1]), limits.start) + 1)
        return cls(view, budgets, limits)

    @property
    def is_reachable(self) -> bool:
        return self.view.state not in UNREACHABLE

    def has_taken(self, watts: int) -> bool:
        """Tell whether the device is known to draw at most `watts`, with no newer limit pending."""
        view = self.view
        if not self.is_reachable or not view.settings_current:
            return False
        if watts == 0 or self.wanted is None:
            return view.state == DeviceState.DEVICE_STATE_PAUSED
        is_refused = any(each.key == POWER_KEY and each.refusal for each in view.detail.settings)
        return 0 < view.telemetry.power_limit_w <= watts + _READ_BACK_SLACK_W or (
            is_refused and view.state not in _DRAWING
        )


def share(watts: float, wanted: Mapping[str, range]) -> dict[str, int]:
    """Give every device the same fraction of what it wants, but never less than its lowest limit.

    A device whose lowest limit no longer fits gets 0.
    """
    admitted: dict[str, range] = {}
    room = watts
    for name, limits in wanted.items():
        if limits.start <= room:
            admitted[name] = limits
            room -= limits.start

    def parts(scale: float) -> dict[str, int]:
        return {name: max(int(limits[-1] * scale + 1e-3), limits.start) for name, limits in admitted.items()}

    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(parts(middle).values()) <= watts else (low, middle)
    return dict.fromkeys(wanted, 0) | parts(low)


def share_by_worth(watts: float, wanted: Mapping[str, range], worth: Mapping[str, Worth]) -> dict[str, int]:
    """Give the devices all that they can use, starting with the one that earns most for a watt.

    A device whose worth is unknown keeps its even share, so that it can be measured and is never starved.
    """
    parts = {name: part for name, part in share(watts, wanted).items() if name not in worth}
    room = watts - sum(parts.values())
    ranked = sorted((name for name in wanted if name in worth), key=lambda name: -worth[name].per_watt)
    for name in ranked:
        limits = wanted[name]
        usable = min(limits[-1], max(worth[name].usable_w or limits[-1], limits.start))
        parts[name] = min(usable, int(room)) if limits.start <= room else 0
        room -= parts[name]
    # Watts that no other device can use raise the limits again, in case a card has come to need more.
    for name in filter(parts.get, ranked):
        extra = min(wanted[name][-1] - parts[name], int(room))
        parts[name] += extra
        room -= extra
    return parts


def next_grants(
    budgets: Mapping[str, Budget],
    members: Mapping[str, BudgetedDevice],
    grants: Mapping[str, Grant],
    worth: Mapping[str, Worth] | None = None,
) -> dict[str, Grant]:
    """Move the grants one step towards the fair shares, without exceeding any budget.

    `worth` holds what a watt earns on each device, for the budgets that are shared by profit.
    """
    moved = {name: _observed(member, grants.get(name)) for name, member in members.items()}
    room = {name: budget.watts for name, budget in budgets.items()}
    for name, member in members.items():
        for budget in member.budgets:
            room[budget] -= moved[name].held
    for name, target in _targets(budgets, members, moved, worth or {}).items():
        grant, member = moved[name], members[name]
        if target == grant.watts:
            continue
        extra = max(target - grant.held, 0)
        if extra == 0 or all(extra <= room[budget] for budget in member.budgets):
            moved[name] = Grant(watts=target, held=grant.held + extra)
            for budget in member.budgets:
                room[budget] -= extra
    return moved


def _observed(member: BudgetedDevice, grant: Grant | None) -> Grant:
    view = member.view
    if grant is None:
        # A device with no grant may have been mining since before its budget existed.
        drawing = math.ceil(view.telemetry.power_limit_w) if view.state in _DRAWING else 0
        return Grant(watts=0, held=drawing, confirmed=not drawing)
    if not grant.confirmed and member.has_taken(grant.watts):
        return Grant(watts=grant.watts, held=grant.watts, confirmed=True)
    return grant


def _targets(
    budgets: Mapping[str, Budget],
    members: Mapping[str, BudgetedDevice],
    grants: Mapping[str, Grant],
    worth: Mapping[str, Worth],
) -> dict[str, int]:
    # Devices that already have watts come first, so that a new device cannot displace a mining one.
    by_seniority = sorted(members, key=lambda name: (grants[name].watts == 0, name))
    covered: dict[str, list[str]] = {name: [] for name in budgets}
    for name in by_seniority:
        for budget in members[name].budgets:
            covered[budget].append(name)
    wanted = {name: each.wanted for name, each in members.items() if each.wanted and each.is_reachable}
    # Small budgets come first, so that a site's budget can share out what a host's own budget leaves unused.
    for budget, names in sorted(covered.items(), key=lambda each: len(each[1])):
        reserved = sum(grants[name].held for name in names if not members[name].is_reachable)
        claims = {name: wanted[name] for name in names if wanted.get(name)}
        room, is_by_profit = budgets[budget].watts - reserved, budgets[budget].share_by == "profit"
        for name, watts in (
            share_by_worth(room, claims, worth) if is_by_profit else share(room, claims)
        ).items():
            wanted[name] = range(claims[name].start, watts + 1)
    # Offline devices get 0 W, so they cannot exceed a lowered budget when they reconnect.
    return {name: wanted[name].stop - 1 if name in wanted else 0 for name in members}

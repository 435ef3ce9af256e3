"""Deciding whether another program needs a card. There is no I/O here, and time is an argument.

A compute job counts as soon as it is on the card. Desktop programs are always on it, so they count only
while they are busy. Inside a container, the driver's list may be partial or use the host's process ids.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self

from hashfleet_agent.hardware.card import CardProcess, Occupancy
from hashfleet_agent.hardware.keys import optional
from hashfleet_proto.v1.settings_pb2 import Settings

DEFAULT_QUIET_S = 60.0
# A desktop program counts above this load, unless the profile sets a threshold.
DESKTOP_BUSY_PERCENT = 15.0
# A compute job takes more memory than this. A compositor's compute context takes a few MiB.
SMALL_CONTEXT_BYTES = 64 << 20
# Where the driver gives no load, a graphics program with more memory than this is taken for a game.
GAME_BYTES = 1 << 30
# Programs that keep a compute context for as long as a desktop is open.
DESKTOP_PROGRAMS = (
    *("xorg", "xwayland", "kwin*", "plasmashell", "gnome-*", "mutter*", "cinnamon", "cosmic-*", "hyprland"),
    *("sway", "gamescope*", "sunshine", "steam", "steamwebhelper", "firefox*", "chrome", "chromium*"),
)
# Unlisted memory counts above this size, which is more than the driver's own use varies.
NOTICEABLE_BYTES = 200 << 20
# A worker whose memory has not changed for this long has finished allocating.
SETTLED_S = 15.0
# The driver may still list a worker for this long after it has ended.
LINGER_S = 3.0
UNTRUSTED = (
    "the process list cannot be trusted outside the host's PID namespace, so other work is judged by"
    " memory in use too; run the agent with hostPID or --pid=host"
)


@dataclass(frozen=True, slots=True)
class YieldRules:
    """A profile's keys for yielding."""

    quiet_s: float = DEFAULT_QUIET_S
    # If this is set, every program is judged by its load.
    threshold_percent: float | None = None
    ignored: Sequence[str] = ()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        quiet_s = optional(settings, "yield_quiet_time_s")
        return cls(
            DEFAULT_QUIET_S if quiet_s is None else quiet_s,
            optional(settings, "yield_utilization_percent"),
            settings.yield_ignore,
        )


@dataclass(frozen=True, slots=True)
class ProcessSnapshot:
    """What the driver says of a card's processes at one moment."""

    occupancy: Occupancy
    # The process ids of our own workers.
    workers: Set[int]
    # The list is complete, and uses the same process ids as `workers`.
    trusted: bool = True
    # By process id. None if the driver does not give it.
    utilization_percent: Mapping[int, float] | None = None
    names: Mapping[int, Sequence[str]] = field(default_factory=dict)

    @property
    def pids(self) -> set[int]:
        return {each.pid for each in self.occupancy.processes}

    def is_named(self, pid: int, patterns: Iterable[str]) -> bool:
        names = self.names.get(pid, ())
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns for name in names)

    def describe(self, pid: int) -> str:
        names = self.names.get(pid, ())
        return f"{names[0]} ({', '.join([*names[1:], f'process {pid}'])})" if names else f"process {pid}"


class YieldWatch:
    """Follows one card's processes over time."""

    def __init__(self) -> None:
        self._workers_seen_at: dict[int, float] = {}
        self._other_work, self._other_work_at = "", -math.inf
        self._steady_bytes, self._steady_since = 0, math.inf
        # The profile sets a load threshold, but the last snapshot had no usable load figures.
        self.threshold_unusable = False

    def step(self, snapshot: ProcessSnapshot, rules: YieldRules, now: float) -> str:
        """Return why the card must yield, or "" if it may mine."""
        self._workers_seen_at = {pid: at for pid, at in self._workers_seen_at.items() if now - at < LINGER_S}
        self._workers_seen_at.update(dict.fromkeys(snapshot.workers, now))
        if other_work := self._listed_work(snapshot, rules) or self._unlisted_work(snapshot, now):
            self._other_work, self._other_work_at = other_work, now
            return f"{other_work} is using the card"
        if now - self._other_work_at < rules.quiet_s:
            return f"waiting until {self._other_work} has left the card alone for {rules.quiet_s:g} s"
        self._other_work_at = -math.inf
        return ""

    def _listed_work(self, snapshot: ProcessSnapshot, rules: YieldRules) -> str:
        """Name a listed process that needs the card, or return ""."""
        loads = snapshot.utilization_percent
        if loads is not None and not snapshot.trusted and not loads.keys() <= snapshot.pids:
            # Some drivers give loads under the host's process ids, and the list under the container's.
            loads = None
        self.threshold_unusable = rules.threshold_percent is not None and (
            loads is None or not snapshot.occupancy.measures_compute_load
        )
        others = [
            process
            for process in sorted(snapshot.occupancy.processes, key=lambda each: each.pid)
            if process.pid not in self._workers_seen_at and _needs_the_card(process, snapshot, rules, loads)
        ]
        # If the list's process ids are unreliable, our worker may appear under another id. It is never a
        # graphics program.
        computing = {each.pid for each in snapshot.occupancy.processes if not each.is_graphics}
        maybe_ours = 0 if snapshot.trusted else len(self._workers_seen_at.keys() - computing)
        if surely_others := [each for each in others if each.is_graphics or not maybe_ours]:
            return snapshot.describe(surely_others[0].pid)
        return "another process" if len(others) > maybe_ours else ""

    def _unlisted_work(self, snapshot: ProcessSnapshot, now: float) -> str:
        if snapshot.trusted:
            return ""
        unexplained = snapshot.occupancy.unlisted_bytes
        processes = snapshot.occupancy.processes
        sized = sum(each.memory_bytes is not None and not each.is_graphics for each in processes)
        if sized < len(self._workers_seen_at):
            unexplained = self._growth_bytes(unexplained, now)
        else:
            self._steady_since = math.inf
        return "an unlisted process" if unexplained > NOTICEABLE_BYTES else ""

    def _growth_bytes(self, unlisted_bytes: int, now: float) -> int:
        """Return how much the unlisted memory has grown since it settled.

        This is used when the driver does not list our own workers either.
        """
        growth = unlisted_bytes - self._steady_bytes
        if now - self._steady_since >= SETTLED_S and growth >= -NOTICEABLE_BYTES:
            return growth
        if abs(growth) > NOTICEABLE_BYTES or self._steady_since > now:
            self._steady_bytes, self._steady_since = unlisted_bytes, now
        return 0


def _needs_the_card(
    process: CardProcess, snapshot: ProcessSnapshot, rules: YieldRules, loads: Mapping[int, float] | None
) -> bool:
    if snapshot.is_named(process.pid, rules.ignored):
        return False
    memory_bytes = process.memory_bytes or 0
    is_known = snapshot.is_named(process.pid, DESKTOP_PROGRAMS)
    is_desktop = is_known or process.is_graphics or 0 < memory_bytes < SMALL_CONTEXT_BYTES
    if loads is None:
        return not is_desktop or (memory_bytes > GAME_BYTES and not is_known)
    if not is_desktop and not snapshot.occupancy.measures_compute_load:
        return True
    if rules.threshold_percent is not None:
        return loads.get(process.pid, 0) > rules.threshold_percent
    return not is_desktop or loads.get(process.pid, 0) > DESKTOP_BUSY_PERCENT

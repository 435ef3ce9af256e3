"""Keeps a device busy with launches of a chosen length, and measures them."""

import operator
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.search.plan import LAUNCHES_IN_FLIGHT, Launch, LaunchResult, Searcher, Slicing
from hashfleet_kernels.work import Work

# For a device that must finish what it has been given. With two in flight, it switches jobs within 25 ms.
DEFAULT_LAUNCH_MS = 12
# For a device whose launches can be cut short. Each launch costs the host about a millisecond.
LONG_LAUNCH_MS = 200
# A new job waits for the slice in progress, and each slice leaves the device partly idle as it ends.
SLICE_MS = 12
# How long before a launch should end its successor is due. It covers a busy host's delays.
_LEAD_S = 0.05
# A launch is expected to fill at most this much of the result buffer, so chance does not overflow it.
_EXPECTED_FILL = 1 / 4
# A device's timer may give a tiny launch no time at all. This bounds the growth that follows.
_SHORTEST_LAUNCH_S = 20e-6
_SPEEDS_KEPT = 3

Tag = TypeVar("Tag")


@dataclass(frozen=True, slots=True)
class Range(Generic[Tag]):
    """Positions to search. `tag` is the caller's, and comes back with the result."""

    work: Work
    first: int
    count: int
    target: int
    tag: Tag

    def after(self, count: int) -> Self:
        """Return what is left once `count` positions have been taken."""
        return type(self)(self.work, self.first + count, self.count - count, self.target, self.tag)

    def up_to(self, count: int) -> Self:
        return (
            self if count >= self.count else type(self)(self.work, self.first, count, self.target, self.tag)
        )


@dataclass
class Totals:
    """Sums over launches. The difference of two readings covers the launches between them."""

    launches: int = 0
    work_done: int = 0
    hits_lost: int = 0
    rows_dropped: int = 0
    device_s: float = 0.0
    # Time on the clock while launches were in flight, with any gaps that the host left between them.
    elapsed_s: float = 0.0
    # CPU time of the thread that drives the pipeline, whatever it was spent on, within `elapsed_s`.
    host_s: float = 0.0

    @property
    def rate(self) -> float:
        """Hashes or solutions a second."""
        return self.work_done / self.elapsed_s if self.elapsed_s else 0.0

    @property
    def host_share(self) -> float:
        """The host's part of each launch, from 0 to 1. Near 1, the host holds the device back."""
        return min(self.host_s / self.elapsed_s, 1.0) if self.elapsed_s else 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(operator.sub, vars(self).values(), vars(other).values()))


@dataclass(slots=True)
class Finished(Generic[Tag]):
    # The positions that this launch took.
    range: Range[Tag]
    result: LaunchResult
    # This launch alone.
    totals: Totals
    # If it was stopped early, the estimated time that the device took after its last searched position.
    stopping_s: float = 0.0


@dataclass(slots=True)
class _InFlight(Generic[Tag]):
    range: Range[Tag]
    launch: Launch
    # Whether it is a long launch that is known to run to its end.
    runs_in_full: bool


class Pipeline(Generic[Tag]):
    """Keeps two launches in flight. Call `submit` while `has_room`, then `wait`, all from one thread."""

    def __init__(
        self, algorithm: Algorithm, searcher: Searcher, launch_ms: float = DEFAULT_LAUNCH_MS
    ) -> None:
        # May be changed at any time.
        self.launch_ms = launch_ms
        # Whether a long launch may end at a rare hit. The caller must then allow for unsearched positions.
        self.ends_at_hit = False
        # Told of each launch before the device is. A searcher may take less than this, but never more.
        self.before_launch: Callable[[Range[Tag]], None] | None = None
        self.totals = Totals()
        self._algorithm = algorithm
        self._searcher = searcher
        self._in_flight: deque[_InFlight[Tag]] = deque()
        self._speeds: deque[float] = deque(maxlen=_SPEEDS_KEPT)
        self._clock_s = self._thread_s = 0.0

    @property
    def has_room(self) -> bool:
        return len(self._in_flight) < LAUNCHES_IN_FLIGHT

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    @property
    def positions_per_s(self) -> float:
        """The best speed of the last few launches, since stalls only ever slow one down. It is 0 at first."""
        return max(self._speeds, default=0.0)

    @property
    def spare_s(self) -> float:
        """How long the next `submit` can be put off without the device going idle.

        Even skipped slices take some time, so a new job starts sooner when less is queued ahead of it.
        """
        if len(self._in_flight) != 1 or not self._in_flight[0].runs_in_full:
            return 0.0
        ends_at = self._clock_s + self._in_flight[0].range.count / self.positions_per_s
        return max(ends_at - _LEAD_S - time.perf_counter(), 0.0)

    def submit(self, offered: Range[Tag]) -> Range[Tag]:
        """Launch the start of `offered`, which must not be empty, and return the part that was taken."""
        if self.is_idle:
            self._lap()
        slicing = self._slicing(offered.target)
        size = self._size(offered, slicing)
        if self.before_launch:
            self.before_launch(offered.up_to(size))
        if slicing:
            launch = self._searcher.submit_sliced(offered.work, offered.first, size, offered.target, slicing)
        else:
            launch = self._searcher.submit(offered.work, offered.first, size, offered.target)
        taken = offered.up_to(launch.count)
        self._in_flight.append(_InFlight(taken, launch, bool(slicing and not slicing.ends_at_hit)))
        return taken

    def wait(self) -> Finished[Tag]:
        """Sleep until the oldest launch in flight ends."""
        taken, result = self._in_flight[0].range, self._in_flight[0].launch.wait()
        self._in_flight.popleft()
        stopping_s = 0.0
        if result.positions_done == taken.count:
            self._speeds.append(taken.count / max(result.device_s, _SHORTEST_LAUNCH_S))
        elif self._speeds:
            stopping_s = max(result.device_s - result.positions_done / self.positions_per_s, 0.0)
        totals = Totals(
            1, result.work_done, result.hits_lost, result.rows_dropped, result.device_s, *self._lap()
        )
        self.totals += totals
        return Finished(taken, result, totals, stopping_s)

    def drain(self) -> list[Finished[Tag]]:
        """Wait for every launch in flight."""
        return [self.wait() for _ in range(len(self._in_flight))]

    def abandon(self, is_unwanted: Callable[[Tag], bool] = lambda _: True) -> None:
        """Ask launches to stop early; they are still waited for. May be called from another thread."""
        for each in self._in_flight.copy():
            if is_unwanted(each.range.tag):
                each.runs_in_full = False
                each.launch.abandon()

    def cut_short(self, is_outdated: Callable[[Tag], bool] = lambda _: True) -> None:
        """Like `abandon`, but no work in progress is thrown away, and short launches run to their end."""
        for each in self._in_flight.copy():
            if is_outdated(each.range.tag):
                each.runs_in_full = False
                each.launch.cut_short()

    def _lap(self) -> tuple[float, float]:
        """Return the clock and CPU seconds since the last call."""
        clock_s, thread_s = self._clock_s, self._thread_s
        self._clock_s, self._thread_s = time.perf_counter(), time.thread_time()
        return self._clock_s - clock_s, self._thread_s - thread_s

    def _positions_in(self, milliseconds: float) -> int:
        step = self._searcher.granularity
        return max(round(self.positions_per_s * milliseconds / 1000 / step), 1) * step

    def _slicing(self, target: int) -> Slicing | None:
        """Return None if the next launch is too short to be worth slicing."""
        in_launch, in_slice = self._positions_in(self.launch_ms), self._positions_in(SLICE_MS)
        if not self._searcher.can_slice or self.launch_ms < 2 * SLICE_MS or in_launch <= in_slice:
            return None
        # Ending at frequent hits would make every launch a short one.
        hits_are_rare = in_launch * self._algorithm.work_per_position < self._algorithm.work_at(target)
        return Slicing(in_slice, self.ends_at_hit and self._searcher.can_end_at_hit and hits_are_rare)

    def _size(self, offered: Range[Tag], slicing: Slicing | None) -> int:
        size = min(self._positions_in(self.launch_ms), self._most_without_overflow(offered.target))
        # A very short last launch would end before the host had queued the next, so the rest is halved.
        left = offered.count if slicing else self._positions_before_break(offered)
        if left <= size:
            return left
        return left // 2 if left < size * 3 // 2 else size

    def _most_without_overflow(self, target: int) -> int:
        hits = self._searcher.hit_capacity * _EXPECTED_FILL
        return int(hits * self._algorithm.work_at(target) / self._algorithm.work_per_position) or 1

    def _positions_before_break(self, offered: Range[Tag]) -> int:
        """A launch of one slice ends with its extranonce, where an extranonce holds a run of nonces."""
        per_extranonce = self._algorithm.nonces_per_extranonce
        if per_extranonce == 1:
            return offered.count
        return min(offered.count, per_extranonce - offered.first % per_extranonce)

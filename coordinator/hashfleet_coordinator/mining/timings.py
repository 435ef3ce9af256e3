"""How long things took, counted into buckets."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

# Finest around 25 ms, where a job switch and a fan-out usually fall.
_BOUNDS_MS = (1, 2.5, 5, 10, 15, 20, 25, 30, 40, 50, 75, 100, 150, 250, 500, 1000, 2500, 5000, 10_000, inf)
BOUNDS_S = tuple(bound_ms / 1000 for bound_ms in _BOUNDS_MS)


@dataclass(slots=True)
class Durations:
    # Each counts those above the previous bound and up to its own.
    counts: list[int] = field(default_factory=lambda: [0] * len(BOUNDS_S))
    total_s: float = 0.0

    def add(self, duration_s: float) -> None:
        # An agent's figure may be anything, and one NaN would spoil the total for good.
        if 0 <= duration_s < inf:
            self.counts[bisect_left(BOUNDS_S, duration_s)] += 1
            self.total_s += duration_s


@dataclass(slots=True)
class Timings:
    # From a job's arrival until it is written to an agent's stream, once for each agent.
    job_fan_out: Durations = field(default_factory=Durations)
    # From a job's arrival at an agent until a device hashes it, by algorithm.
    job_switch: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))

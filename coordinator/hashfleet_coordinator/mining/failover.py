"""Failover: how far each pool is trusted, and which pool a device should mine."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Protocol, TypeVar

# Devices wait this long for a pool that is expected to answer, before they use a later one.
FIRST_ANSWER_S = 3
_MOST_DOUBLINGS = 4


@dataclass(slots=True)
class PoolHealth:
    """A pool's record of failures. After each failure it must stay live for longer, to get devices back."""

    failback_after_s: float
    is_live: bool = False
    # The start of the present stretch without a failure. An interruption does not end the stretch.
    live_since: float | None = None
    failures: int = 0
    _awaited_until: float = -inf

    @property
    def probation_s(self) -> float:
        """How long the pool must stay live before it is trusted again."""
        return self.failback_after_s * 2.0 ** min(self.failures - 1, _MOST_DOUBLINGS) if self.failures else 0

    def is_trusted(self, now: float) -> bool:
        return self.is_live and self._has_served_probation(now)

    def is_awaited(self, now: float) -> bool:
        """Whether the pool has no job, but is expected to have one in a moment."""
        return now < self._awaited_until

    def expect_answer(self, now: float) -> None:
        self._awaited_until = now + FIRST_ANSWER_S

    def went_live(self, now: float) -> None:
        self.is_live, self._awaited_until = True, -inf
        if self.live_since is None:
            self.live_since = now

    def was_interrupted(self, now: float) -> None:
        """Note that the pool has lost its job through no failure, as in a redirect."""
        if self.is_live:
            self.is_live = False
            self.expect_answer(now)

    def failed(self, now: float) -> None:
        longest_probation_s = self.failback_after_s * 2**_MOST_DOUBLINGS
        if self.live_since is not None and now - self.live_since > 2 * longest_probation_s:
            self.failures = 0
        # A failure during probation only restarts the probation, since no device had returned.
        if self._has_served_probation(now) or not self.failures:
            self.failures += 1
        self.is_live, self.live_since, self._awaited_until = False, None, -inf

    def _has_served_probation(self, now: float) -> bool:
        return self.live_since is not None and now - self.live_since >= self.probation_s


class _HasHealth(Protocol):
    health: PoolHealth


P = TypeVar("P", bound=_HasHealth)


def choose_pool(in_order: Sequence[P], current: P | None, now: float) -> P | None:
    """Return the first pool that is trusted or already in use, or else any live pool.

    While a preferred pool is expected to answer soon, a device stays on its current pool, or waits if it has
    none.
    """
    for pool in in_order:
        if pool.health.is_trusted(now) or (pool is current and pool.health.is_live):
            return pool
        if pool.health.is_awaited(now):
            is_usable = current and (current.health.is_live or current is pool)
            return current if is_usable and current in in_order else None
    return next((pool for pool in in_order if pool.health.is_live), None)

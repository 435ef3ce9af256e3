"""Which pool a device mines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

# A pool that has only just been configured gets this long to answer before a later one is used.
FIRST_ANSWER_S = 3
_MOST_DOUBLINGS = 4


@dataclass(slots=True)
class PoolHealth:
    """How far a pool can be trusted. One that keeps failing the fleet must stay healthy ever longer."""

    failback_after_s: float
    configured_at: float
    live_since: float | None = None
    failures: int = 0

    @property
    def is_live(self) -> bool:
        return self.live_since is not None

    @property
    def _probation_s(self) -> float:
        return self.failback_after_s * 2.0 ** min(self.failures - 1, _MOST_DOUBLINGS) if self.failures else 0

    def is_trusted(self, now: float) -> bool:
        return self.live_since is not None and now - self.live_since >= self._probation_s

    def is_awaited(self, now: float) -> bool:
        return not self.is_live and not self.failures and now - self.configured_at < FIRST_ANSWER_S

    def went_live(self, now: float) -> None:
        if self.live_since is None:
            self.live_since = now

    def went_down(self, now: float) -> None:
        if (
            self.live_since is not None
            and now - self.live_since > self.failback_after_s * 2 * 2**_MOST_DOUBLINGS
        ):
            self.failures = 0
        # Only a failure that the fleet could have returned to lengthens the probation.
        if self.is_trusted(now) or not self.failures:
            self.failures += 1
        self.live_since = None


class _HasHealth(Protocol):
    health: PoolHealth


P = TypeVar("P", bound=_HasHealth)


def choose_pool(in_order: Sequence[P], current: P | None, now: float) -> P | None:
    """The first that is trusted or already in use; failing that, any that is live."""
    for pool in in_order:
        if pool.health.is_trusted(now) or (pool is current and pool.health.is_live):
            return pool
        if pool.health.is_awaited(now):
            return current if current in in_order and current and current.health.is_live else None
    return next((pool for pool in in_order if pool.health.is_live), None)

"""Report targets, and the verified rate that is worked out from the shares found at them."""

from dataclasses import dataclass
from math import exp, sqrt

from hashfleet_kernels.algorithm import Algorithm

PROOF_INTERVAL_S = 20
MAX_HITS_PER_S = 10
# Targets are worked out afresh only when a device's rate has moved by this factor.
_RATE_SLACK = 1.25
_REMEMBERED_TARGETS = 32
# A verified rate reflects about the last hour of mining.
_MEMORY_S = 3600
# Give no estimate before this much mining. Pool shares arrive before their mining time is reported, so it
# would be too high.
_LEAST_MINING_S = 10


@dataclass(frozen=True, slots=True)
class ReportTarget:
    """The target at which a device reports hits. A share names it by `number`."""

    number: int
    algorithm: Algorithm
    target: int


class ReportTargets:
    """A device's current report target, and the recent ones that late shares may still refer to."""

    __slots__ = ("_algorithm", "_by_number", "_easiest", "_proof", "_rate", "current")

    def __init__(self) -> None:
        self.current: ReportTarget | None = None
        self._by_number: dict[int, ReportTarget] = {}
        self._algorithm: Algorithm | None = None
        self._rate = 0.0
        self._proof = self._easiest = 0

    def update(self, algorithm: Algorithm, rate: float, pool_target: int) -> bool:
        """Fit the report target to a rate and a pool's target. Return True if it has changed."""
        if (
            algorithm is not self._algorithm
            or not self._rate / _RATE_SLACK <= rate <= self._rate * _RATE_SLACK
        ):
            self._algorithm, self._rate = algorithm, rate
            self._proof = algorithm.target_for(rate * PROOF_INTERVAL_S)
            self._easiest = algorithm.target_for(rate * _RATE_SLACK / MAX_HITS_PER_S)
        target = min(max(pool_target, self._proof), self._easiest)
        if self.current and self.current.target == target and self.current.algorithm is algorithm:
            return False
        number = self.current.number + 1 if self.current else 1
        self.current = self._by_number[number] = ReportTarget(number, algorithm, target)
        self._by_number.pop(number - _REMEMBERED_TARGETS, None)
        return True

    def find(self, number: int) -> ReportTarget | None:
        return self._by_number.get(number)


class VerifiedRate:
    """A device's verified rate: credited work divided by mining time, with older work counting for less."""

    __slots__ = ("_mining_s", "_variance", "_work")

    def __init__(self) -> None:
        self._work = self._variance = self._mining_s = 0.0

    def credit(self, work: float) -> None:
        # Hits are a Poisson process, so each adds the square of its credit to the variance.
        self._work += work
        self._variance += work * work

    def mined_for(self, seconds: float) -> None:
        fading = exp(-seconds / _MEMORY_S)
        self._work *= fading
        self._variance *= fading * fading
        self._mining_s = (self._mining_s + seconds) * fading

    def estimate(self) -> tuple[float, float] | None:
        """Return the rate and its standard error, or None while there is too little work."""
        if not self._work or self._mining_s < _LEAST_MINING_S:
            return None
        return self._work / self._mining_s, sqrt(self._variance) / self._mining_s

"""A token bucket."""

from dataclasses import dataclass


@dataclass(slots=True)
class TokenBucket:
    burst: float
    per_s: float
    _spent: float = 0.0
    _spent_at: float = 0.0

    def spend(self, amount: float, now: float) -> bool:
        """False, and nothing is spent, when that would go over."""
        self._spent = max(self._spent - (now - self._spent_at) * self.per_s, 0.0)
        self._spent_at = now
        if self._spent + amount > self.burst:
            return False
        self._spent += amount
        return True

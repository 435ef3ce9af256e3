"""The token bucket and the exponential back-off that agent and coordinator share. Neither reads a clock."""

import random
from dataclasses import dataclass

# This is enough to reach any limit, and keeps a huge count from overflowing.
_MOST_DOUBLINGS = 32


@dataclass(slots=True)
class TokenBucket:
    """A rate limit: up to `burst` tokens can be spent at once, and `per_s` come back each second."""

    burst: float
    per_s: float
    _spent: float = 0.0
    _spent_at: float = 0.0

    def spend(self, amount: float, now: float) -> bool:
        """Take `amount` tokens. If there are too few, take none and return False."""
        self._refill(now)
        if self._spent + amount > self.burst:
            return False
        self._spent += amount
        return True

    def wait_s(self, now: float) -> float:
        """Return how long it will be until one token can be spent."""
        self._refill(now)
        return max(self._spent + 1 - self.burst, 0.0) / self.per_s

    def refund(self, amount: float) -> None:
        """Put tokens back, up to a full bucket."""
        self._spent = max(self._spent - amount, 0.0)

    def drain(self, now: float) -> None:
        """Take every token that is left."""
        self._spent, self._spent_at = self.burst, now

    def _refill(self, now: float) -> None:
        self.refund((now - self._spent_at) * self.per_s)
        self._spent_at = now


def doubled_s(first_s: float, doublings: int, longest_s: float) -> float:
    """Return a back-off's delay, for a caller that stores its own count of failures."""
    return min(first_s * (1 << min(doublings, _MOST_DOUBLINGS)), longest_s)


def jittered_s(delay_s: float) -> float:
    """Cut a delay by up to half at random, so that many clients do not retry at once."""
    return delay_s * random.uniform(0.5, 1)


class Backoff:
    """A delay that doubles with each failure, up to a limit."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s = first_s
        self._doublings = 0
        self.longest_s = longest_s

    def next_delay_s(self) -> float:
        delay_s = doubled_s(self._first_s, self._doublings, self.longest_s)
        self._doublings += 1
        return delay_s

    def reset(self) -> None:
        self._doublings = 0

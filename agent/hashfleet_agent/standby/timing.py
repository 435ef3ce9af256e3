"""When a rig starts to mine alone, and when it hands back. Times are by the monotonic clock."""

from math import inf
from random import Random

# Each wait is shortened by up to this part, so that a whole farm does not log in at once.
_JITTER = 0.1
# After a start, the coordinators get this long to answer, however long ago the last answer was.
_FIRST_ATTEMPT_S = 2.0
_STEADY_S = 10.0
# This limit leaves time to reconnect, so that a rig hands its cards back within 30 s.
LONGEST_STEADY_S = 20.0
# A rig that is alone again this soon after it handed back has a coordinator that flaps.
_RELAPSE_S = 600.0


class OutageClock:
    """Adds up the time without a coordinator.

    Only a stream that has lasted `steady_s` resets the sum, or gets the devices back from the standby. So a
    coordinator that keeps crashing can neither keep the cards idle nor make them switch back and forth.
    """

    def __init__(self, after_s: float, rng: Random, now: float, silent_s: float = 0) -> None:
        """`silent_s` is how long ago a coordinator last answered, before this agent started."""
        self._after_s = after_s
        self._rng = rng
        self.steady_s = min(after_s, _STEADY_S)
        self._wait_left_s = self._full_wait_s()
        self._handed_back_at = -inf
        # When the present stream was welcomed. Infinite while there is none.
        self.connected_at = inf
        # When to start mining alone. Infinite while a coordinator answers.
        self.alone_at = now + max(self._wait_left_s - max(silent_s, 0), min(after_s, _FIRST_ATTEMPT_S))

    def connected(self, now: float) -> None:
        self._wait_left_s = max(min(self.alone_at - now, self._wait_left_s), 0)
        self.connected_at, self.alone_at = now, inf

    def lost(self, silent_since: float) -> None:
        """Note that a stream has ended, or that an attempt to open one has failed."""
        if silent_since - self.connected_at >= self.steady_s:
            self._wait_left_s = self._full_wait_s()
        self.connected_at = inf
        self.alone_at = min(self.alone_at, silent_since + self._wait_left_s)

    def turned_away(self) -> None:
        """Note that a coordinator has answered, if only to say no."""
        self._wait_left_s = self._full_wait_s()
        self.connected_at = self.alone_at = inf

    def went_alone(self, now: float) -> None:
        is_relapse = now - self._handed_back_at < _RELAPSE_S
        self.steady_s = (
            min(2 * self.steady_s, LONGEST_STEADY_S) if is_relapse else min(self._after_s, _STEADY_S)
        )

    def hand_back_at(self, *, has_work: bool) -> float:
        """Return when to hand back. A coordinator with no work for a device yet gets longer to find some."""
        return self.connected_at + (self.steady_s if has_work else LONGEST_STEADY_S)

    def handed_back(self, now: float) -> None:
        self._handed_back_at = now

    def _full_wait_s(self) -> float:
        return self._after_s * self._rng.uniform(1 - _JITTER, 1)

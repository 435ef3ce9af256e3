"""When a device gets another worker: after a failure, and to try its first choice of kernel again."""

import math

from hashfleet_agent.timeouts import Timeouts
from hashfleet_proto.pacing import Backoff


class RestartPolicy:
    """Delays the replacement of a failed worker, and quarantines a device that keeps failing."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._backoff = Backoff(timeouts.first_retry_s, timeouts.longest_retry_s)
        self._faults = 0
        self._retry_at = 0.0

    @property
    def is_quarantined(self) -> bool:
        return self._faults >= self._timeouts.failures_to_quarantine

    def is_waiting(self, now: float) -> bool:
        return now < self._retry_at

    def note_failure(self, now: float, *, lasted_s: float, is_fault: bool) -> float:
        """Return the wait. A failure that is not the device's fault never leads to quarantine."""
        if lasted_s >= self._timeouts.healthy_after_s:
            self.clear()
        self._faults += is_fault
        delay_s = self._backoff.next_delay_s()
        wait_s = self._timeouts.quarantine_s if self.is_quarantined else delay_s
        self._retry_at = now + wait_s
        return wait_s

    def clear(self) -> None:
        self._backoff.reset()
        self._retry_at = 0.0
        self._faults = 0


class FallbackTimer:
    """Says when a device that runs on a fallback should try its first choice again.

    The failure may have been a passing one. Each try costs some seconds of mining, so they grow rarer.
    """

    def __init__(self, timeouts: Timeouts) -> None:
        self._backoff = Backoff(timeouts.first_fallback_s, timeouts.longest_fallback_s)
        self._due_at = math.inf

    def is_due(self, now: float, *, is_on_fallback: bool) -> bool:
        """Call this often. Once it has returned True, it waits longer before it does so again."""
        if not is_on_fallback:
            self._backoff.reset()
            self._due_at = math.inf
        elif self._due_at == math.inf:
            self._due_at = now + self._backoff.next_delay_s()
        elif now >= self._due_at:
            self._due_at = math.inf
            return True
        return False

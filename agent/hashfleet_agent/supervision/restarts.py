"""When a device whose worker failed gets another."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timeouts:
    first_retry_s: float = 1.0
    longest_retry_s: float = 30.0
    failures_to_quarantine: int = 5
    quarantine_s: float = 600.0
    # A worker that lasts this long clears its device's record.
    healthy_after_s: float = 600.0
    # Silence that counts as a hang: while mining, on top of several launches' time, and while compiling.
    hang_s: float = 10.0
    loading_s: float = 300.0
    # Between searches for a device that is missing.
    search_again_s: float = 30.0


class RestartPolicy:
    def __init__(self, timeouts: Timeouts) -> None:
        self._patience = timeouts
        self._delay_s = 0.0
        self._faults = 0
        self._retry_at = 0.0

    @property
    def is_quarantined(self) -> bool:
        return self._faults >= self._patience.failures_to_quarantine

    def is_waiting(self, now: float) -> bool:
        return now < self._retry_at

    def note_failure(self, now: float, *, lasted_s: float, is_fault: bool) -> float:
        """Returns the wait. A failure that is not the device's fault never leads to quarantine."""
        timeouts = self._patience
        if lasted_s >= timeouts.healthy_after_s:
            self.clear()
        self._faults += is_fault
        self._delay_s = min(self._delay_s * 2 or timeouts.first_retry_s, timeouts.longest_retry_s)
        wait_s = timeouts.quarantine_s if self.is_quarantined else self._delay_s
        self._retry_at = now + wait_s
        return wait_s

    def clear(self) -> None:
        self._delay_s = self._retry_at = 0.0
        self._faults = 0

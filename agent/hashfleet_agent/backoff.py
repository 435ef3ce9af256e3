"""Exponential back-off, and the agent's other waits and time limits."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Backoff:
    """A delay that doubles with each failure, up to a limit."""

    first_s: float
    longest_s: float
    _delay_s: float = field(default=0.0, init=False)

    def next_delay_s(self) -> float:
        self._delay_s = min(2 * self._delay_s or self.first_s, self.longest_s)
        return self._delay_s

    def reset(self) -> None:
        self._delay_s = 0.0


@dataclass(frozen=True, slots=True)
class Timeouts:
    """How long the agent waits for its workers and devices. Tests shorten these."""

    # The delay before a failed worker is replaced.
    first_retry_s: float = 1.0
    longest_retry_s: float = 30.0
    failures_to_quarantine: int = 5
    quarantine_s: float = 600.0
    # A worker that lasts this long clears its device's failures.
    healthy_after_s: float = 600.0
    # A worker counts as hung after this much silence. While it mines, the time of ten launches is added.
    hang_s: float = 10.0
    loading_s: float = 300.0
    # The pause between searches for a missing device.
    search_again_s: float = 30.0
    # How long a device mines on a fallback before it retries its first choice. A retry costs a few seconds of
    # mining.
    first_fallback_s: float = 60.0
    longest_fallback_s: float = 6 * 3600.0
    # How long a device mines after a failover before it may stop to race the new algorithm's kernels.
    race_delay_s: float = 600.0

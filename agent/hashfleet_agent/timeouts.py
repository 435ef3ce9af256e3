"""The agent's waits and time limits."""

from dataclasses import dataclass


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

"""When a worker launches, and for how long."""

import math

from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS

# A duty cycle runs in bursts of this length. That is short against a card's thermal lag, and long enough
# that emptying the pipeline costs little.
BURST_S = 0.05
# Jobs that come closer together than this would leave long launches no time to get anything done.
_RAPID_JOBS_S = 0.4


class Pacer:
    """Holds a duty cycle by resting between bursts of launches, and chooses each launch's length."""

    def __init__(self, default_launch_ms: float = DEFAULT_LAUNCH_MS) -> None:
        self._default_launch_ms = default_launch_ms
        self._busy_s = 0.0
        self._ended_at = 0.0
        self._job_arrived_at = -math.inf
        self._rapid_jobs_until = -math.inf

    def note_launch(self, busy_s: float, now: float) -> None:
        self._busy_s += busy_s
        self._ended_at = now

    def note_new_job(self, now: float) -> None:
        if now - self._job_arrived_at < _RAPID_JOBS_S:
            self._rapid_jobs_until = now + _RAPID_JOBS_S
        self._job_arrived_at = now

    def launch_ms(self, asked_ms: float | None, duty_cycle_percent: float, now: float) -> float:
        """Return the length of the next launch. A length that a profile asks for always holds."""
        if asked_ms:
            return asked_ms
        if now < self._rapid_jobs_until:
            return DEFAULT_LAUNCH_MS
        return min(self._default_launch_ms, 1000 * BURST_S if duty_cycle_percent < 100 else math.inf)

    def rest_s(self, duty_cycle_percent: float, now: float) -> float:
        """Return how long to launch nothing. It is worked out anew, so a new duty cycle applies at once."""
        if self._busy_s < BURST_S:
            return 0.0
        rest_s = self._busy_s * (100 / duty_cycle_percent - 1) - (now - self._ended_at)
        if rest_s <= 0:
            self._busy_s = 0.0
        return max(rest_s, 0.0)

"""A duty cycle, as bursts of launches with rests between them."""

# Short against a card's thermal lag, and long enough that emptying the pipeline costs little.
BURST_S = 0.05


class Pacer:
    def __init__(self) -> None:
        self._busy_s = 0.0
        self._ended_at = 0.0

    def note_launch(self, busy_s: float, now: float) -> None:
        self._busy_s += busy_s
        self._ended_at = now

    def rest_s(self, duty_cycle_percent: float, now: float) -> float:
        """How long to launch nothing. Worked out anew each time, so a new duty cycle applies at once."""
        if self._busy_s < BURST_S:
            return 0.0
        rest_s = self._busy_s * (100 / duty_cycle_percent - 1) - (now - self._ended_at)
        if rest_s <= 0:
            self._busy_s = 0.0
        return max(rest_s, 0.0)

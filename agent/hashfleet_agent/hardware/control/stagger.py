"""Cards that start together can trip a power supply before their limits react."""

import math

GAP_S = 0.5


class Stagger:
    def __init__(self) -> None:
        self._last_start = -math.inf

    def take_turn(self, now: float) -> bool:
        if now - self._last_start < GAP_S:
            return False
        self._last_start = now
        return True

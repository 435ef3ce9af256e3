"""The fan speed that holds a temperature."""

FLOOR_PERCENT = 30
RISE_PERCENT_PER_S = 10
FALL_PERCENT_PER_S = 2
_PERCENT_PER_C = 3.0
_PERCENT_PER_C_S = 0.15
# A late reading must not count as a long error, or allow a long step.
LONGEST_STEP_S = 2.0


def clamp(value: float, lowest: float, highest: float) -> float:
    return min(max(value, lowest), highest)


class FanLoop:
    """A proportional-integral loop that takes over from whatever speed the fan has."""

    def __init__(self, lowest: float, highest: float, current_percent: float | None, now: float) -> None:
        self._lowest, self._highest = max(lowest, FLOOR_PERCENT), highest
        start = highest if current_percent is None else current_percent
        self._percent = self._steady = clamp(start, self._lowest, highest)
        self._at = now

    @property
    def is_flat_out(self) -> bool:
        return round(self._percent) >= self._highest

    def step(self, temperature_c: float, target_c: float, now: float) -> float:
        elapsed_s, self._at = min(now - self._at, LONGEST_STEP_S), now
        excess_c = temperature_c - target_c
        self._steady = clamp(
            self._steady + _PERCENT_PER_C_S * excess_c * elapsed_s, self._lowest, self._highest
        )
        self._percent = clamp(
            clamp(self._steady + _PERCENT_PER_C * excess_c, self._lowest, self._highest),
            self._percent - FALL_PERCENT_PER_S * elapsed_s,
            self._percent + RISE_PERCENT_PER_S * elapsed_s,
        )
        return round(self._percent)

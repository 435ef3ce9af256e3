"""Keeping a card cool: by its fan, by mining less of the time, and by pausing.

There is no I/O here, and time is an argument.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hashfleet_agent.hardware.keys import FAN_FLOOR_PERCENT, SENSORS, optional
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_proto.v1.settings_pb2 import Settings

RISE_PERCENT_PER_S = 10
FALL_PERCENT_PER_S = 2
# The proportional and integral gains of the fan's loop.
_PERCENT_PER_C = 3.0
_PERCENT_PER_C_S = 0.15

DEFAULT_PAUSE_C = {"temperature_c": 88.0, "junction_temperature_c": 105.0, "memory_temperature_c": 102.0}
RESUME_GAP_C = 10
# The duty cycle starts to fall this far under a pause temperature.
EASE_GAP_C = 3
# If a sensor fails during a pause, the pause ends after this long.
BLIND_COOLING_S = 300
# A paused card that stays at its limit this long has too slow a fan, or another program is heating it.
STILL_HOT_S = 10
MOST_CUT_PERCENT = 90
# The proportional and integral gains of the duty cycle's loop.
_CUT_PER_C = 4.0
_CUT_PER_C_S = 0.2

# Both control loops limit their time step to this value, so that a late reading cannot cause a large jump.
LONGEST_STEP_S = 2.0


def clamp(value: float, lowest: float, highest: float) -> float:
    return min(max(value, lowest), highest)


class FanLoop:
    """A PI controller that holds a temperature with the fan, starting from the fan's present speed."""

    def __init__(self, lowest: float, highest: float, current_percent: float | None, now: float) -> None:
        self._lowest, self._highest = max(lowest, FAN_FLOOR_PERCENT), highest
        start = highest if current_percent is None else current_percent
        self._percent = self._integral = clamp(start, self._lowest, highest)
        self._at = now

    @property
    def is_at_full_speed(self) -> bool:
        return round(self._percent) >= self._highest

    def step(self, temperature_c: float, target_c: float, now: float) -> float:
        elapsed_s, self._at = min(now - self._at, LONGEST_STEP_S), now
        excess_c = temperature_c - target_c
        self._integral = clamp(
            self._integral + _PERCENT_PER_C_S * excess_c * elapsed_s, self._lowest, self._highest
        )
        self._percent = clamp(
            clamp(self._integral + _PERCENT_PER_C * excess_c, self._lowest, self._highest),
            self._percent - FALL_PERCENT_PER_S * elapsed_s,
            self._percent + RISE_PERCENT_PER_S * elapsed_s,
        )
        return round(self._percent)


@dataclass(frozen=True, slots=True)
class HeatLimit:
    pause_c: float
    resume_c: float


def resolve_limits(
    settings: Settings, slowdown_c: Mapping[str, float], options: TuningOptions
) -> tuple[dict[str, HeatLimit], dict[str, str]]:
    """Return each sensor's limit, and the reason for each refused key. A refused key keeps its default."""
    limits, refusals = {}, {}
    for sensor, default_c in DEFAULT_PAUSE_C.items():
        pause_key, resume_key = f"pause_{sensor}", f"resume_{sensor}"
        card_c, ceiling_c = slowdown_c.get(sensor, math.inf), options.ceiling(pause_key)
        pause_c, resume_c = optional(settings, pause_key), optional(settings, resume_key)
        if pause_c is not None and not pause_c <= min(card_c, ceiling_c):
            whose = "this agent's ceiling" if ceiling_c < card_c else "this card's own limit"
            refusals[pause_key], pause_c = f"above {whose} of {min(card_c, ceiling_c):g}", None
        if pause_c is None:
            pause_c = min(default_c, card_c, ceiling_c)
        if resume_c is not None and not resume_c < pause_c:
            refusals[resume_key], resume_c = f"not below the pause temperature of {pause_c:g}", None
        limits[sensor] = HeatLimit(pause_c, pause_c - RESUME_GAP_C if resume_c is None else resume_c)
    return limits, refusals


class HeatGuard:
    """Lowers a hot card's duty cycle, and pauses it at its limit. Neither needs privileges."""

    def __init__(self) -> None:
        # For each sensor that has caused a pause, the last time that it was too hot to resume.
        self._tripped: dict[str, float] = {}
        self._at_limit_since: float | None = None
        self._integral = 0.0
        self._at: float | None = None
        # Why the card must pause. Empty while it may mine.
        self.pause_reason = ""
        # The percentage by which the duty cycle is lowered.
        self.cut_percent = 0
        # Set when pausing has not cooled the card, and until the pause ends.
        self.needs_full_fan = False

    def step(
        self,
        readings: Mapping[str, float],
        limits: Mapping[str, HeatLimit],
        target_c: float | None,
        now: float,
    ) -> None:
        """Take in new readings. `target_c` is given only when the fan cannot hold the core's target."""
        for sensor, limit in limits.items():
            self._watch(sensor, readings.get(sensor), limit, now)
        self.pause_reason = "; ".join(
            f"the {SENSORS[sensor]} temperature reached {limits[sensor].pause_c:g} °C,"
            f" and mining resumes at {limits[sensor].resume_c:g} °C"
            for sensor in self._tripped
        )
        self._watch_pause(any(celsius >= limits[sensor].pause_c for sensor, celsius in readings.items()), now)
        excesses = [celsius - limits[sensor].pause_c + EASE_GAP_C for sensor, celsius in readings.items()]
        if target_c is not None and "temperature_c" in readings:
            excesses.append(readings["temperature_c"] - target_c)
        self._ease(max(excesses, default=0), now)

    def _watch(self, sensor: str, celsius: float | None, limit: HeatLimit, now: float) -> None:
        if celsius is None:
            if now - self._tripped.get(sensor, now) >= BLIND_COOLING_S:
                del self._tripped[sensor]
        elif celsius <= limit.resume_c:
            self._tripped.pop(sensor, None)
        elif celsius >= limit.pause_c or sensor in self._tripped:
            self._tripped[sensor] = now

    def _watch_pause(self, is_at_limit: bool, now: float) -> None:
        if not is_at_limit:
            self._at_limit_since = None
            self.needs_full_fan &= bool(self._tripped)
        elif self._at_limit_since is None:
            self._at_limit_since = now
        elif now - self._at_limit_since >= STILL_HOT_S:
            self.needs_full_fan = True

    def _ease(self, excess_c: float, now: float) -> None:
        elapsed_s = 0 if self._at is None else min(now - self._at, LONGEST_STEP_S)
        self._at = now
        self._integral = clamp(self._integral + _CUT_PER_C_S * excess_c * elapsed_s, 0, MOST_CUT_PERCENT)
        self.cut_percent = round(clamp(self._integral + _CUT_PER_C * excess_c, 0, MOST_CUT_PERCENT))

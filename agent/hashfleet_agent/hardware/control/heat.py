"""Holding heat with no privileges: by mining less of the time, and by pausing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hashfleet_agent.hardware.control.fan import LONGEST_STEP_S, clamp
from hashfleet_agent.hardware.keys import SENSORS, optional
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_proto.v1.settings_pb2 import Settings

DEFAULT_PAUSE_C = {"temperature_c": 88.0, "junction_temperature_c": 105.0, "memory_temperature_c": 102.0}
RESUME_GAP_C = 10
# The duty cycle holds a card this far under its pause temperature.
EASE_GAP_C = 3
# A card whose sensor fails while it cools waits this long, rather than for ever.
BLIND_COOLING_S = 300
MOST_CUT_PERCENT = 90
_CUT_PER_C = 4.0
_CUT_PER_C_S = 0.2


@dataclass(frozen=True, slots=True)
class HeatLimit:
    pause_c: float
    resume_c: float


def resolve_limits(
    settings: Settings, slowdown_c: Mapping[str, float], options: TuningOptions
) -> tuple[dict[str, HeatLimit], dict[str, str]]:
    """Each sensor's limit, and the reason for each key that was refused and so left at its default."""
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
    def __init__(self) -> None:
        # When each sensor that tripped was last seen too hot to resume.
        self._tripped: dict[str, float] = {}
        self._steady_cut = 0.0
        self._at: float | None = None
        # Why the card must pause. Empty if it need not.
        self.pause_reason = ""
        # How much of its duty cycle the card gives up.
        self.cut_percent = 0

    def step(
        self,
        readings: Mapping[str, float],
        limits: Mapping[str, HeatLimit],
        target_c: float | None,
        now: float,
    ) -> None:
        """`target_c` is a core temperature that no fan is going to hold."""
        for sensor, limit in limits.items():
            self._watch(sensor, readings.get(sensor), limit, now)
        self.pause_reason = "; ".join(
            f"the {SENSORS[sensor]} temperature reached {limits[sensor].pause_c:g} °C,"
            f" and mining resumes at {limits[sensor].resume_c:g} °C"
            for sensor in self._tripped
        )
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

    def _ease(self, excess_c: float, now: float) -> None:
        elapsed_s = 0 if self._at is None else min(now - self._at, LONGEST_STEP_S)
        self._at = now
        self._steady_cut = clamp(self._steady_cut + _CUT_PER_C_S * excess_c * elapsed_s, 0, MOST_CUT_PERCENT)
        self.cut_percent = round(clamp(self._steady_cut + _CUT_PER_C * excess_c, 0, MOST_CUT_PERCENT))

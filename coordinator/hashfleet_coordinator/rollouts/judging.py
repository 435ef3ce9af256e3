"""Compares a device under a canary's change with its own earlier figures.

Each check returns the reason to roll the change back, or "" if the device passes.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

from hashfleet_coordinator.config.state import Figures
from hashfleet_proto.protocol import LEAST_TRIAL_HITS
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings

RATE_NOISE = 0.05
LARGEST_RISE_C = 10

# An agent averages its claimed rate over this long.
_CLAIMED_RATE_WINDOW_S = 10
# Chance alone exceeds this many standard deviations about once in 30,000 comparisons.
_DEVIATIONS = 4
# The expected rate scales with power to this exponent. Near a card's lowest limit, rate falls faster than
# power.
_POWER_EXPONENT = 1.5
# The most idle time that one launch may cost.
_LAUNCH_GAP_MS = 0.25
# A lower temperature target may cut the rate to this fraction, because a card without fan control cools by
# resting.
_COOLER_TARGET_FACTOR = 0.5
_FAILED = {
    DeviceState.DEVICE_STATE_FAILED: "crashed",
    DeviceState.DEVICE_STATE_QUARANTINED: "was quarantined",
    DeviceState.DEVICE_STATE_MISSING: "went missing",
    DeviceState.DEVICE_STATE_COOLING: "overheated",
}


@dataclass(frozen=True, slots=True)
class TrialResult:
    """One device's run at its present settings, in which the agent verified every hit."""

    # Work per second of elapsed time. The duty cycle does not apply during a trial.
    rate: float = 0.0
    hits_checked: int = 0
    wrong_results: int = 0
    crashed: bool = False
    # Why the device could not be measured. Empty when it was.
    error: str = ""


# Runs a trial on each AGENT/ADDRESS until LEAST_TRIAL_HITS are checked, and returns the results by name.
Trial = Callable[[Sequence[str]], Awaitable[Mapping[str, TrialResult]]]


def figures_of(view: DeviceView) -> Figures:
    readings = ("temperature_c", "power_w", "core_clock_mhz", "memory_clock_mhz")
    given = {field.name for field, _ in view.telemetry.ListFields()}
    return Figures(
        algorithm=view.algorithm,
        rate=view.claimed_rate,
        position_rate=view.trend.position_rate or None,
        was_throttled=view.telemetry.throttling.thermal,
        wrong_results=view.wrong_results,
        restarts=view.restarts,
        refused=tuple(each.key for each in view.detail.settings if each.refusal),
        **{name: getattr(view.telemetry, name) for name in readings if name in given},
    )


def fault(earlier: Figures, view: DeviceView) -> str:
    """Check for the faults that end a canary as soon as they are seen."""
    if view.wrong_results > earlier.wrong_results:
        return f"gave wrong results ({view.wrong_results - earlier.wrong_results})"
    if view.state in _FAILED or view.restarts > earlier.restarts:
        cause = view.reason or view.detail.last_error
        return _FAILED.get(view.state, "crashed") + (f" ({cause})" if cause else "")
    refused = [each for each in view.detail.settings if each.refusal and each.key not in earlier.refused]
    return f"refused {refused[0].key} ({refused[0].refusal})" if refused else ""


def decline(earlier: Figures, view: DeviceView, old: Settings, new: Settings) -> str:
    """Check the heat and speed of a device that has mined under the change for a while."""
    telemetry = view.telemetry
    if telemetry.throttling.thermal and not earlier.was_throttled:
        return "is now throttled by heat"
    if earlier.temperature_c is not None:
        hottest = max(earlier.temperature_c + LARGEST_RISE_C, new.temperature_target_c + LARGEST_RISE_C / 2)
        if telemetry.temperature_c > hottest:
            return f"heated from {earlier.temperature_c:.0f} to {telemetry.temperature_c:.0f} C"
    if view.algorithm != earlier.algorithm:
        return ""
    duty = min((new.duty_cycle_percent or 100) / (old.duty_cycle_percent or 100), 1)
    expected = duty * expected_fraction(earlier, old, new)
    # Equihash's solutions come by chance, so at 50 a second two readings differ by 6%. Nonces are steady.
    if earlier.position_rate and view.trend.position_rate:
        return _slowdown(view.trend.position_rate, earlier.position_rate, expected)
    # A coordinator of release 0.1.0 reports no positions, so allow for the chance in two counts of work.
    count = earlier.rate * expected * _CLAIMED_RATE_WINDOW_S
    chance = _DEVIATIONS * sqrt(2 / count) if count else 1
    return _slowdown(view.claimed_rate, earlier.rate, expected * max(1 - chance, 0))


def trial_fault(result: TrialResult) -> str:
    if result.crashed:
        return "crashed in its trial" + (f" ({result.error})" if result.error else "")
    if result.wrong_results:
        return f"gave wrong results in its trial ({result.wrong_results} of {result.hits_checked} hits)"
    if result.error:
        return f"could not run its trial ({result.error})"
    if result.hits_checked < LEAST_TRIAL_HITS:
        return f"had only {result.hits_checked} hits checked in its trial, of the {LEAST_TRIAL_HITS} needed"
    return ""


def trial_decline(earlier: Figures, result: TrialResult, old: Settings, new: Settings) -> str:
    return _slowdown(result.rate, earlier.trial_rate or 0, expected_fraction(earlier, old, new))


def expected_fraction(earlier: Figures, old: Settings, new: Settings) -> float:
    """Return the least fraction of its rate that a healthy card keeps under the change's own limits."""
    kept = 1.0
    if new.power_limit_w != old.power_limit_w:
        kept *= _ratio(new.power_limit_w, earlier.power_w or old.power_limit_w) ** _POWER_EXPONENT
    if core := earlier.core_clock_mhz:
        kept *= _ratio(new.core_lock_mhz, core) * _ratio(
            core + new.core_offset_mhz - old.core_offset_mhz, core
        )
    if memory := earlier.memory_clock_mhz:
        moved = (new.memory_offset_mts - old.memory_offset_mts) / 2
        kept *= _ratio(new.memory_lock_mhz, memory) * _ratio(memory + moved, memory)
    if new.launch_ms and new.launch_ms != old.launch_ms:
        kept *= new.launch_ms / (new.launch_ms + _LAUNCH_GAP_MS)
    is_new_target = new.temperature_target_c != old.temperature_target_c
    if is_new_target and 0 < new.temperature_target_c < (earlier.temperature_c or 0):
        kept *= _COOLER_TARGET_FACTOR
    return kept


def _ratio(limit: float, earlier: float) -> float:
    """Return `limit` as a fraction of `earlier`, at most 1. A limit of 0 means no limit."""
    return limit / earlier if 0 < limit < earlier else 1.0


def _slowdown(rate: float, earlier_rate: float, expected: float) -> str:
    least = expected * (1 - RATE_NOISE)
    if rate >= earlier_rate * least:
        return ""
    return f"slowed by {1 - rate / earlier_rate:.1%}, where the change allows {1 - least:.1%}"

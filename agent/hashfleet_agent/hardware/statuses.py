"""What became of each key of Settings, in words."""

from collections.abc import Mapping
from dataclasses import dataclass

from hashfleet_agent.hardware.keys import DUTY_CYCLE, SENSORS, TEMPERATURE_TARGET, YIELD_KEYS, Key, present
from hashfleet_agent.hardware.tuner import describe
from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus

_KEYS = (
    DUTY_CYCLE,
    *(key.value for key in Key),
    TEMPERATURE_TARGET,
    *(f"{action}_{sensor}" for sensor in SENSORS for action in ("pause", "resume")),
    *YIELD_KEYS,
)


@dataclass(frozen=True, slots=True)
class Outcome:
    applied: str = ""
    refusal: str = ""
    as_desired: bool = False


def setting_statuses(
    settings: Settings, outcomes: Mapping[str, Outcome], otherwise: str = ""
) -> list[SettingStatus]:
    """One for each of our keys that is set. `otherwise` is the refusal of those that have no outcome."""
    statuses = []
    for key, value in present(settings, _KEYS).items():
        outcome = outcomes.get(key, Outcome(refusal=otherwise))
        desired = str(value).lower() if isinstance(value, bool) else describe(value)
        applied = desired if outcome.as_desired else outcome.applied
        statuses.append(SettingStatus(key=key, desired=desired, applied=applied, refusal=outcome.refusal))
    return statuses

"""The keys of Settings that concern hardware, and the status that is reported for each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import assert_never

from google.protobuf.message import Message

from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus


class Key(StrEnum):
    """The settings that are written to a card, in writing order.

    Limits come before settings that draw more power.
    """

    POWER_LIMIT = "power_limit_w"
    CORE_LOCK = "core_lock_mhz"
    MEMORY_LOCK = "memory_lock_mhz"
    CORE_OFFSET = "core_offset_mhz"
    MEMORY_OFFSET = "memory_offset_mts"
    VOLTAGE_OFFSET = "voltage_offset_mv"
    FAN = "fan_percent"

    def value_in(self, settings: Settings) -> float:
        """Return this key's field of Settings. mypy fails here until a new Key has its field."""
        match self:
            case Key.POWER_LIMIT:
                return settings.power_limit_w
            case Key.CORE_LOCK:
                return settings.core_lock_mhz
            case Key.MEMORY_LOCK:
                return settings.memory_lock_mhz
            case Key.CORE_OFFSET:
                return settings.core_offset_mhz
            case Key.MEMORY_OFFSET:
                return settings.memory_offset_mts
            case Key.VOLTAGE_OFFSET:
                return settings.voltage_offset_mv
            case Key.FAN:
                return settings.fan_percent
            case _:
                assert_never(self)


# No profile and no temperature target sets a fan slower than this.
FAN_FLOOR_PERCENT = 30
DUTY_CYCLE = "duty_cycle_percent"
TEMPERATURE_TARGET = "temperature_target_c"
# Telemetry's temperature fields, with their everyday names. Settings has a pause_ and a resume_ key for each.
SENSORS = {"temperature_c": "core", "junction_temperature_c": "junction", "memory_temperature_c": "memory"}
YIELD_KEYS = ("yield_to_other_work", "yield_quiet_time_s", "yield_utilization_percent", "yield_ignore")
_REPORTED_KEYS = (
    DUTY_CYCLE,
    *(key.value for key in Key),
    TEMPERATURE_TARGET,
    *(f"{action}_{sensor}" for sensor in SENSORS for action in ("pause", "resume")),
    *YIELD_KEYS,
)


def optional(message: Message, field: str) -> float | None:
    """Return a numeric field, or None if it is unset."""
    return getattr(message, field) if message.HasField(field) else None


def present(message: Message, fields: Iterable[str]) -> dict[str, float]:
    """Return those of the numeric fields that are set."""
    return {field: getattr(message, field) for field in fields if message.HasField(field)}


def card_settings(settings: Settings) -> dict[Key, float]:
    """Return the values that are to be written to the card."""
    return {key: key.value_in(settings) for key in Key if settings.HasField(key.value)}


def describe(value: float | None) -> str:
    return "automatic" if value is None else f"{round(value, 1):g}"


@dataclass(frozen=True, slots=True)
class SettingResult:
    """What happened to one key: the value in force, and the reason if the desired value was refused."""

    applied: str = ""
    refusal: str = ""
    # The desired value is in force, so `applied` need not repeat it.
    as_desired: bool = False


def setting_statuses(
    settings: Settings, results: Mapping[str, SettingResult], default_refusal: str = ""
) -> list[SettingStatus]:
    """Return a status for each hardware key that is set. A key with no result gets `default_refusal`."""
    values = {field.name: value for field, value in settings.ListFields()}
    statuses = []
    for key in filter(values.__contains__, _REPORTED_KEYS):
        result, desired = results.get(key, SettingResult(refusal=default_refusal)), _as_text(values[key])
        applied = desired if result.as_desired else result.applied
        statuses.append(SettingStatus(key=key, desired=desired, applied=applied, refusal=result.refusal))
    return statuses


def _as_text(value: bool | float | Iterable[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return describe(value) if isinstance(value, int | float) else ", ".join(value)

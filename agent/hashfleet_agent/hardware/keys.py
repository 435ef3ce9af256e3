"""The keys of Settings that this package deals with."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from google.protobuf.message import Message

Name = TypeVar("Name", bound=str)


class Key(StrEnum):
    """What can be written to a card, in the order of writing: limits before whatever draws more power."""

    POWER_LIMIT = "power_limit_w"
    CORE_LOCK = "core_lock_mhz"
    MEMORY_LOCK = "memory_lock_mhz"
    CORE_OFFSET = "core_offset_mhz"
    MEMORY_OFFSET = "memory_offset_mts"
    VOLTAGE_OFFSET = "voltage_offset_mv"
    FAN = "fan_percent"


DUTY_CYCLE = "duty_cycle_percent"
TEMPERATURE_TARGET = "temperature_target_c"
# Fields of Telemetry, and what people call them. Settings has each with "pause_" and with "resume_".
SENSORS = {"temperature_c": "core", "junction_temperature_c": "junction", "memory_temperature_c": "memory"}
YIELD_KEYS = ("yield_to_other_work", "yield_quiet_time_s", "yield_utilization_percent")


def optional(message: Message, field: str) -> float | None:
    return getattr(message, field) if message.HasField(field) else None


def present(message: Message, fields: Iterable[Name]) -> dict[Name, float]:
    return {field: getattr(message, field) for field in fields if message.HasField(field)}

"""The plausible range of each card reading. Agents and coordinators drop or repair values outside it.

A failed sensor often reads 0, 511 °C or 0xFFFFFFFF, and a name can hold any bytes. One bad value must not
spoil the card's other readings or get its host disconnected.
"""

from hashfleet_proto.protocol import MAX_TEXT_LENGTH
from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry

# The hungriest data-centre cards are rated at about 1,400 W.
MAX_POWER_W = 2500.0
MAX_TEMPERATURE_C = 150.0

# The lowest and highest plausible value of each field of Telemetry. A powered card never draws 0 W, but a
# fan can stop and a clock can be gated.
_PLAUSIBLE_RANGES = {
    "power_w": (0.001, MAX_POWER_W),
    "power_limit_w": (1.0, MAX_POWER_W),
    "temperature_c": (0.001, MAX_TEMPERATURE_C),
    "junction_temperature_c": (0.001, MAX_TEMPERATURE_C),
    "memory_temperature_c": (0.001, MAX_TEMPERATURE_C),
    "core_clock_mhz": (0.0, 10_000.0),
    "memory_clock_mhz": (0.0, 30_000.0),
    # NVML gives a percentage of the fan's rated speed, which can pass 100.
    "fan_percent": (0.0, 150.0),
}
_MAX_MEMORY_BYTES = 1 << 44


def drop_implausible(telemetry: Telemetry) -> Telemetry:
    """Clear each reading that no card can give. Changes `telemetry` in place, and returns it."""
    for field, (lowest, highest) in _PLAUSIBLE_RANGES.items():
        if not lowest <= getattr(telemetry, field) <= highest and telemetry.HasField(field):  # type: ignore[arg-type]
            telemetry.ClearField(field)  # type: ignore[arg-type]
    return telemetry


def plausible_memory_bytes(size: float | None) -> int:
    """Return the size of a card's memory, or 0 for "unknown" if no card has that much."""
    return int(size) if size and 0 < size < _MAX_MEMORY_BYTES else 0


def repair_info(info: DeviceInfo) -> DeviceInfo:
    """Cut a card's texts to length and drop its impossible numbers, in place. Returns `info`."""
    info.uuid, info.model, info.model_alias, info.vendor, info.driver = (
        text[:MAX_TEXT_LENGTH] for text in (info.uuid, info.model, info.model_alias, info.vendor, info.driver)
    )
    info.memory_bytes = plausible_memory_bytes(info.memory_bytes)
    for key, allowed in list(info.tunable.items()):
        if not -1e6 < allowed.min <= allowed.max < 1e6:
            del info.tunable[key]
    return info

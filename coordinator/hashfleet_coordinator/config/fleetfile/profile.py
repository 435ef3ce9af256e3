"""A profile's entry in the fleet file. Its ranges catch typing errors; agents check each card's range."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hashfleet_coordinator.config.fleetfile.coins import amount
from hashfleet_coordinator.config.fleetfile.errors import FieldError, nearest, shown
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch, fits
from hashfleet_coordinator.config.fleetfile.values import (
    CELSIUS,
    MEGAHERTZ,
    PERCENT,
    WATTS,
    Entry,
    Priority,
    Seconds,
    Switch,
    Word,
    comma_separated,
    number,
    one_of,
)
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import KNOB_PREFIX

# A fan follows only one of these keys, so a profile that sets one cancels the other in lower profiles.
FAN_KEYS = ("fan_percent", "temperature_target_c")
# The keys that an agent can only honour by writing to the card.
TUNING_KEYS = (
    "power_limit_w",
    "core_offset_mhz",
    "memory_offset_mts",
    "voltage_offset_mv",
    "core_lock_mhz",
    "memory_lock_mhz",
    "fan_percent",
)

_BACKENDS = ("cuda", "opencl")
_SENSORS = ("", "junction_", "memory_")

Temperature = Annotated[float, number(20, 120, CELSIUS)]
ClockLock = Annotated[int, number(100, 30_000, MEGAHERTZ, whole=True)]


def _backend(name: str) -> str:
    if name.lower() not in _BACKENDS:
        raise ValueError(f"{shown(name)} is not a backend; {nearest(name, _BACKENDS)}")
    return name.lower()


class Profile(Entry):
    match: DeviceMatch = DeviceMatch()
    priority: Priority = 0
    pools: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] | None = None
    enabled: Switch | None = None

    pool_choice: Annotated[Word, one_of("order", "profit")] | None = None
    min_profit_per_day: Annotated[float, amount(-1e9, 1e9)] | None = None
    profit_margin_percent: Annotated[float, number(0, 1000, PERCENT)] | None = None
    profit_wait: Seconds | None = None

    backend: Annotated[Word, AfterValidator(_backend)] | None = None
    launch_ms: Annotated[float, number(1, 1000, {"ms": 1, "s": 1000})] | None = None
    duty_cycle_percent: Annotated[float, number(1, 100, PERCENT)] | None = None
    knobs: dict[Word, Annotated[int, number(-1e12, 1e12, whole=True)]] = Field(default_factory=dict)
    reserve_memory_mb: (
        Annotated[int, number(0, 1e6, {"MB": 1, "MiB": 1, "GB": 1024, "GiB": 1024}, whole=True)] | None
    ) = None

    power_limit_w: Annotated[float, number(5, 2000, WATTS)] | None = None
    core_offset_mhz: Annotated[int, number(-2000, 2000, MEGAHERTZ, whole=True)] | None = None
    memory_offset_mts: Annotated[int, number(-10_000, 10_000, {"MT/s": 1, "MTs": 1}, whole=True)] | None = (
        None
    )
    voltage_offset_mv: Annotated[int, number(-500, 500, {"mV": 1}, whole=True)] | None = None
    core_lock_mhz: ClockLock | None = None
    memory_lock_mhz: ClockLock | None = None
    fan_percent: Annotated[int, number(0, 100, PERCENT, whole=True)] | None = None
    temperature_target_c: Temperature | None = None

    pause_temperature_c: Temperature | None = None
    resume_temperature_c: Temperature | None = None
    pause_junction_temperature_c: Temperature | None = None
    resume_junction_temperature_c: Temperature | None = None
    pause_memory_temperature_c: Temperature | None = None
    resume_memory_temperature_c: Temperature | None = None

    yield_to_other_work: Switch | None = None
    yield_quiet_time: Seconds | None = None
    yield_utilization_percent: Annotated[float, number(0, 100, PERCENT)] | None = None
    yield_ignore: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if all(getattr(self, key) is not None for key in FAN_KEYS):
            raise FieldError(f"a fan follows {' or '.join(FAN_KEYS)}, not both; remove one", FAN_KEYS[0])
        for sensor in _SENSORS:
            pause, resume = f"pause_{sensor}temperature_c", f"resume_{sensor}temperature_c"
            if (getattr(self, resume) or 0) >= (getattr(self, pause) or float("inf")):
                raise FieldError(f"this must be below {pause}", resume)
        if self.pools and self.match.algorithm:
            cause = "the pools decide the algorithm, so a profile that matches on algorithm cannot set them"
            raise FieldError(f"{cause}; use two profiles", "pools")
        for key in ("pool_choice", "profit_margin_percent", "profit_wait"):
            if getattr(self, key) is not None and self.match.algorithm:
                cause = "this decides the algorithm, so a profile that matches on algorithm cannot set it"
                raise FieldError(f"{cause}; use two profiles", key)
        if self.pools and len(set(self.pools)) < len(self.pools):
            raise FieldError("a pool is listed twice; keep one", "pools")
        if self.reserve_memory_mb is not None and "reserve_memory_mb" in self.knobs:
            raise FieldError("this is also under knobs; keep one", "reserve_memory_mb")
        return self

    def objections(self) -> Iterator[FieldError]:
        """Check the knobs. A release may drop a knob, and a stored revision that sets it must still load."""
        algorithms = [each for name, each in ALGORITHMS.items() if fits(self.match.algorithm, name)]
        offered = [knob for algorithm in algorithms for knob in algorithm.knobs]
        for name, value in self.knobs.items():
            named = [knob for knob in offered if knob.name == name]
            if not named:
                advice = nearest(name, (knob.name for knob in offered))
                yield FieldError(
                    f"no algorithm that this profile matches has this knob; {advice}", "knobs", name
                )
            elif not any(value in knob.values for knob in named):
                ranges = "; or ".join(dict.fromkeys(knob.describe_values() for knob in named))
                yield FieldError(f"{value} is out of range; give {ranges}", "knobs", name)

    def settings(self) -> dict[str, Any]:
        """Return the keys that layer over other profiles', with each knob as "knobs.NAME"."""
        keys = {key: value for key, value in self if value is not None and key not in ("match", "priority")}
        knobs = dict(keys.pop("knobs"))
        if "reserve_memory_mb" in keys:
            knobs["reserve_memory_mb"] = keys.pop("reserve_memory_mb")
        return keys | {KNOB_PREFIX + name: value for name, value in knobs.items()}

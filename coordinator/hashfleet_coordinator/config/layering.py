"""Merges the profiles that fit one device at one time, key by key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.matching import MatchIndex
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS, Profile
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.protocol import KNOB_PREFIX
from hashfleet_proto.v1.settings_pb2 import Settings

# The keys whose field in Settings has another name.
SETTINGS_FIELDS = {"yield_quiet_time": "yield_quiet_time_s"}


@dataclass(frozen=True, slots=True)
class Layered:
    """The result of layering. Devices with the same profiles share one instance, so do not change it."""

    values: Mapping[str, Any]
    # The profile that gave each value.
    sources: Mapping[str, str]
    settings: Settings
    # Every profile that fits, lowest rank first.
    profiles: tuple[str, ...]


class Layers:
    def __init__(self, configuration: Configuration, time: float | None) -> None:
        """With no `time`, every profile counts as in force, whatever its `when`."""
        profiles = configuration.profiles.items()
        in_force = [each for each in profiles if time is None or each[1].match.is_open(time)]
        self._ranked = sorted(in_force, key=lambda each: (each[1].priority, each[1].match.conditions))
        self._layered: dict[tuple[int, ...], Layered] = {}
        self._index = MatchIndex(profile.match for _, profile in self._ranked)

    def for_device(self, device: DeviceFacts, algorithm: str) -> Layered:
        candidates = self._index.candidates(device)
        ranks = tuple(
            rank for rank in candidates if self._ranked[rank][1].match.fits_device(device, algorithm)
        )
        if ranks not in self._layered:
            self._layered[ranks] = self._layer(ranks)
        return self._layered[ranks]

    def _layer(self, ranks: tuple[int, ...]) -> Layered:
        values: dict[str, Any] = {}
        sources: dict[str, str] = {}
        for name, profile in (self._ranked[rank] for rank in ranks):
            for key, value in profile.settings().items():
                for displaced in FAN_KEYS if key in FAN_KEYS else ():
                    values.pop(displaced, None)
                values[key], sources[key] = value, name
        return Layered(values, sources, _settings(values), tuple(self._ranked[rank][0] for rank in ranks))


def _settings(values: Mapping[str, Any]) -> Settings:
    """Build an agent's Settings. Each key is spelled out, so that mypy checks its name and its type."""
    profile = Profile.model_construct(**values)
    return Settings(
        backend=profile.backend,
        launch_ms=profile.launch_ms,
        duty_cycle_percent=profile.duty_cycle_percent,
        knobs={
            key.removeprefix(KNOB_PREFIX): value
            for key, value in values.items()
            if key.startswith(KNOB_PREFIX)
        },
        power_limit_w=profile.power_limit_w,
        core_offset_mhz=profile.core_offset_mhz,
        memory_offset_mts=profile.memory_offset_mts,
        voltage_offset_mv=profile.voltage_offset_mv,
        core_lock_mhz=profile.core_lock_mhz,
        memory_lock_mhz=profile.memory_lock_mhz,
        fan_percent=profile.fan_percent,
        temperature_target_c=profile.temperature_target_c,
        pause_temperature_c=profile.pause_temperature_c,
        resume_temperature_c=profile.resume_temperature_c,
        pause_junction_temperature_c=profile.pause_junction_temperature_c,
        resume_junction_temperature_c=profile.resume_junction_temperature_c,
        pause_memory_temperature_c=profile.pause_memory_temperature_c,
        resume_memory_temperature_c=profile.resume_memory_temperature_c,
        yield_to_other_work=profile.yield_to_other_work,
        yield_quiet_time_s=profile.yield_quiet_time,
        yield_utilization_percent=profile.yield_utilization_percent,
        yield_ignore=profile.yield_ignore,
    )

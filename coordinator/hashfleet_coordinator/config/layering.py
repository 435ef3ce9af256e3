"""Lays a revision's profiles over one another, key by key, for one device at one time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.index import MatchIndex
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.protocol import KNOB_PREFIX
from hashfleet_proto.v1.settings_pb2 import Settings

# The keys whose field in Settings has another name.
SETTINGS_FIELDS = {"yield_quiet_time": "yield_quiet_time_s"}
_NOT_FOR_AGENTS = ("pools", "enabled")


@dataclass(frozen=True, slots=True)
class Layered:
    """Devices with the same profiles share one of these, so nothing in it may be changed."""

    values: Mapping[str, Any]
    # The profile that gave each value.
    sources: Mapping[str, str]
    settings: Settings


class Layers:
    def __init__(self, configuration: Configuration, time: float) -> None:
        in_force = [each for each in configuration.profiles.items() if each[1].match.is_open(time)]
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
        return Layered(values, sources, _settings(values))


def _settings(values: Mapping[str, Any]) -> Settings:
    settings = Settings()
    for key, value in values.items():
        if key.startswith(KNOB_PREFIX):
            settings.knobs[key.removeprefix(KNOB_PREFIX)] = value
        elif key not in _NOT_FOR_AGENTS:
            setattr(settings, SETTINGS_FIELDS.get(key, key), value)
    return settings

"""Finds the few matches that a device could fit.

A large fleet can have a profile for each device and a budget for each host, too many to try in turn.
"""

from collections import defaultdict
from collections.abc import Iterable

from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch, HostMatch, is_glob, names_of
from hashfleet_coordinator.mining.policy import DeviceFacts


class MatchIndex:
    def __init__(self, matches: Iterable[HostMatch]) -> None:
        self._by_value: dict[str, list[int]] = defaultdict(list)
        self._general: list[int] = []
        for position, match in enumerate(matches):
            conditions = (
                match.device if isinstance(match, DeviceMatch) else (),
                match.agent,
                *match.labels.values(),
            )
            literals = next((each for each in conditions if each and not any(map(is_glob, each))), ())
            for literal in literals:
                self._by_value[literal.lower()].append(position)
            if not literals:
                self._general.append(position)

    def candidates(self, device: DeviceFacts) -> list[int]:
        """Ascending positions, among which are all those that fit."""
        if not self._by_value:
            return self._general
        values = (*names_of(device), device.agent, *device.labels.values())
        named = (position for value in values for position in self._by_value.get(value.lower(), ()))
        return sorted({*self._general, *named})

"""The `match` of an entry, which chooses its devices.

A device must fit every key. When a key has a list of patterns, one of them must fit.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.config.fleetfile.values import Entry, Word, Words, algorithm_choice
from hashfleet_coordinator.config.fleetfile.windows import TimeWindow
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_kernels.registry import ALGORITHMS

_VENDORS = ("nvidia", "amd", "intel", "other")
_PCI_ADDRESS = re.compile(r"(.*/)?(?:(?:0000)?([0-9a-f]{4}):)?([0-9a-f]{2}:[0-9a-f]{2}\.\d)", re.IGNORECASE)
_BY_NUMBER = re.compile(r"(.*/)?[0-9]{1,3}")


@lru_cache(maxsize=1 << 14)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)), re.IGNORECASE)


def fits(patterns: tuple[str, ...], value: str) -> bool:
    """Return whether any glob matches, in any letter case. An empty list matches everything."""
    return not patterns or _expression(patterns).match(value) is not None


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def is_card_number(pattern: str) -> bool:
    """Return whether a `device` pattern is NUMBER or AGENT/NUMBER."""
    return _BY_NUMBER.fullmatch(pattern) is not None


def _full_addresses(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Spell out PCI addresses. lspci leaves out the domain, and nvidia-smi gives it eight digits."""
    return tuple(
        f"{found[1] or ''}{found[2] or '0000'}:{found[3].lower()}"
        if (found := _PCI_ADDRESS.fullmatch(pattern))
        else pattern
        for pattern in patterns
    )


def _vendors(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not any(fits((pattern,), vendor) for vendor in _VENDORS):
            raise ValueError(f"{shown(pattern)} is not a vendor; {nearest(pattern, _VENDORS)}")
    return patterns


def _algorithms(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        pattern
        if any(fits((pattern,), name) for name in ALGORITHMS)
        else algorithm_choice(pattern).algorithm.name
        for pattern in patterns
    )


class HostMatch(Entry):
    agent: Words = ()
    labels: dict[Word, Words] = Field(default_factory=dict)

    @property
    def conditions(self) -> int:
        """The number of conditions. At equal priority, the entry with more conditions wins."""
        return sum(bool(value) for key, value in self if key != "labels") + len(self.labels)

    def fits_host(self, agent: str, labels: Mapping[str, str]) -> bool:
        return fits(self.agent, agent) and all(
            key in labels and fits(patterns, labels[key]) for key, patterns in self.labels.items()
        )


class TimedHostMatch(HostMatch):
    when: TimeWindow | None = None

    def is_open(self, time: float) -> bool:
        return self.when is None or self.when.contains(time)


class DeviceMatch(TimedHostMatch):
    # An address or a card's number, either with or without "AGENT/" before it, or a UUID.
    device: Annotated[Words, AfterValidator(_full_addresses)] = ()
    model: Words = ()
    vendor: Annotated[Words, AfterValidator(_vendors)] = ()
    algorithm: Annotated[Words, AfterValidator(_algorithms)] = ()

    def fits_device(self, device: DeviceFacts, algorithm: str) -> bool:
        """Check every key except `when`."""
        return (
            self.fits_host(device.agent, device.labels)
            and self._fits_model(device)
            and fits(self.vendor, device.info.vendor)
            and fits(self.algorithm, algorithm)
            and (any(fits(self.device, name) for name in names_of(device)) or self.has_number_of(device))
        )

    def has_number_of(self, device: DeviceFacts) -> bool:
        """Match a card's number only against a literal number, so that a glob for addresses matches no extra
        cards.
        """
        numbered = tuple(filter(is_card_number, self.device))
        return bool(numbered) and any(fits(numbered, name) for name in _numbered_names(device))

    def _fits_model(self, device: DeviceFacts) -> bool:
        alias = device.info.model_alias
        return fits(self.model, device.info.model) or (bool(alias) and fits(self.model, alias))


def names_of(device: DeviceFacts) -> tuple[str, str, str]:
    """Return the names that `match.device` is compared with."""
    return device.name, device.info.address, device.info.uuid


def _numbered_names(device: DeviceFacts) -> tuple[str, ...]:
    return () if device.number is None else (f"{device.agent}/{device.number}", str(device.number))


class MatchIndex:
    """An index that finds the few matches that a device could fit.

    A large fleet can have a profile for each device and a budget for each host, which is too many to try in
    turn.
    """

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
        """Return the positions of the matches that may fit, in order. No match that fits is left out."""
        if not self._by_value:
            return self._general
        values = (*names_of(device), *_numbered_names(device), device.agent, *device.labels.values())
        named = (position for value in values for position in self._by_value.get(value.lower(), ()))
        return sorted({*self._general, *named})

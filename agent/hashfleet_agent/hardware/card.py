"""What every driver gives: a card's identity, its readings and its controls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry


class CardError(Exception):
    """The driver refused. The message is a reason for people."""


class CardLost(CardError):
    """The card, or its driver, no longer answers."""


@dataclass(frozen=True, slots=True)
class Control:
    """One setting of one card, in its key's unit. None stands for "left to the driver"."""

    lowest: float
    highest: float
    write: Callable[[float | None], None]
    # Absent where the card cannot tell.
    read: Callable[[], float | None] | None = None
    # How far the driver's rounding may move a value.
    slack: float = 0.5
    # Some drivers read this setting as 0 even while it is in force.
    may_read_zero: bool = False
    # Another control of the card, and the value that it must have first.
    requires: tuple[str, float] | None = None


@dataclass(frozen=True, slots=True)
class CardProcess:
    pid: int
    # None where the driver does not tell.
    memory_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Occupancy:
    """Who computes on a card."""

    processes: tuple[CardProcess, ...]
    # Memory in use that belongs to no process that the driver lists, graphics clients included.
    unlisted_bytes: int = 0


def plausible_celsius(reading: float | None) -> float | None:
    """Drivers give 0 for a sensor that is not there, and 511 for one that has failed."""
    return reading if reading is not None and 0 < reading <= 150 else None


def divided(reading: float | None, divisor: float) -> float | None:
    return None if reading is None else reading / divisor


class Card(ABC):
    """Any method may block, or raise CardLost. A reading that the card lacks is None or unset."""

    # Without `tunable`.
    info: DeviceInfo

    @abstractmethod
    def telemetry(self) -> Telemetry: ...

    @abstractmethod
    def energy_j(self) -> float | None:
        """A counter, which starts again when the driver does."""

    def controls(self) -> dict[str, Control]:
        """By Key, and by name those that only another control requires."""
        return {}

    def slowdown_temperatures(self) -> dict[str, float]:
        """Where the card starts to protect itself, by Telemetry's field."""
        return {}

    def occupancy(self) -> Occupancy:
        raise CardError("its driver gives no process list")

    def utilization_percent(self) -> dict[int, float]:
        """Each process's recent use of the card, by process id. An idle one may be left out."""
        raise CardError("its driver gives no utilisation by process")

    def new_xids(self) -> list[int]:
        """The errors that the driver has announced since the first call."""
        return []


class DriverlessCard(Card):
    """The CPU, or a card that none of our drivers reaches."""

    def __init__(self, address: str) -> None:
        self.info = DeviceInfo(address=address)

    def telemetry(self) -> Telemetry:
        return Telemetry()

    def energy_j(self) -> None:
        return None

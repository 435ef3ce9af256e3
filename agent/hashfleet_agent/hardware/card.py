"""The interface that every driver implements: a card's identity, its readings and its controls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hashfleet_proto.readings import MAX_TEMPERATURE_C, drop_implausible
from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry

NO_SUCH_SETTING = "this device has no such setting"
# No card slows itself below this. A lower threshold is a faulty reading, and would pause the card for ever.
_LOWEST_SLOWDOWN_C = 60


class CardError(Exception):
    """The driver refused a call. The message tells the operator why."""


class CardLost(CardError):
    """The card, or its driver, no longer answers."""


@dataclass(frozen=True, slots=True)
class Control:
    """One setting of one card. Values are in the unit of its key, and None means "automatic"."""

    lowest: float
    highest: float
    write: Callable[[float | None], None]
    # None if the driver cannot read the setting back.
    read: Callable[[], float | None] | None = None
    # How far the driver's rounding may move a value.
    tolerance: float = 0.5
    # Some drivers read this setting as 0 even while it is in force.
    may_read_zero: bool = False
    # True if `read` gives a live measurement that lags behind each write. It then confirms only whether the
    # mode is manual or automatic.
    read_lags: bool = False
    # The name of another control, and the value that it must have before this one is written.
    requires: tuple[str, float] | None = None

    def agrees(self, reading: float | None, value: float | None) -> bool:
        """Return whether a reading shows that the setting has this value."""
        if reading is None or value is None:
            return reading is value
        return self.read_lags or abs(reading - value) <= self.tolerance


@dataclass(frozen=True, slots=True)
class CardProcess:
    """A process that the driver lists on a card."""

    pid: int
    # None if the driver does not say.
    memory_bytes: int | None = None
    # It draws on the card. It may compute there too.
    is_graphics: bool = False


@dataclass(frozen=True, slots=True)
class Occupancy:
    """The processes on a card."""

    processes: tuple[CardProcess, ...]
    # Memory in use that belongs to none of the listed processes.
    unlisted_bytes: int = 0
    # False if the driver measures the load of graphics programs only.
    measures_compute_load: bool = True


def plausible_celsius(reading: float | None) -> float | None:
    """Return the reading, or None for what drivers give when a sensor is absent (0) or has failed (511)."""
    return reading if reading is not None and 0 < reading <= MAX_TEMPERATURE_C else None


def divided(reading: float | None, divisor: float) -> float | None:
    return None if reading is None else reading / divisor


def program_name(command: str) -> str:
    """Return the file name in a Linux or Wine path. Browsers append their arguments, which are cut off."""
    return re.split(r"[/\\]", command.partition(" -")[0])[-1].strip()


class Card(ABC):
    """A GPU as its driver shows it. Any method may block, or raise CardLost."""

    info: DeviceInfo

    def telemetry(self) -> Telemetry:
        """Read the sensors. A reading that is missing or implausible is left unset."""
        return drop_implausible(self._read_sensors())

    def slowdown_temperatures(self) -> dict[str, float]:
        """Return the temperatures at which the card slows itself, keyed by Telemetry's field names."""
        thresholds = self._read_slowdown_temperatures()
        return {sensor: celsius for sensor, celsius in thresholds.items() if celsius >= _LOWEST_SLOWDOWN_C}

    @abstractmethod
    def _read_sensors(self) -> Telemetry: ...

    def _read_slowdown_temperatures(self) -> dict[str, float]:
        return {}

    def energy_j(self) -> float | None:
        """Read the energy counter, if there is one. It restarts from 0 when the driver is reloaded."""
        return None

    def controls(self) -> dict[str, Control]:
        """Probe for settings. Each is named by its Key, except those that only another control requires."""
        return {}

    def why_missing(self, key: str) -> str:
        """Explain why `controls` lacks this key, with the cure if there is one."""
        return NO_SUCH_SETTING

    def occupancy(self) -> Occupancy:
        raise CardError("its driver gives no process list")

    def utilization_percent(self) -> dict[int, float]:
        """Return each process's recent load on the card, by process id. Idle processes may be left out."""
        raise CardError("its driver gives no utilisation by process")

    def process_names(self, pid: int) -> list[str]:
        """Return the names that `ps` and `top` show for a process: none if it cannot be seen from here."""
        names = []
        for file in ("cmdline", "comm"):
            with suppress(OSError):
                text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
                names.append(program_name(text.partition("\0")[0]))
        return names

    def new_xids(self) -> list[int]:
        """Return NVIDIA's Xid error codes that have arrived since the previous call."""
        return []


class DriverlessCard(Card):
    """The CPU, or a card for which Hashfleet has no hardware driver."""

    def __init__(self, address: str) -> None:
        self.info = DeviceInfo(address=address)

    def _read_sensors(self) -> Telemetry:
        return Telemetry()

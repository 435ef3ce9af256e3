"""Intel cards (the i915 and xe drivers). They are read, and never tuned."""

import time
from pathlib import Path

from hashfleet_agent.hardware.drivers.sysfs import SysfsCard, read_number
from hashfleet_proto.v1.device_pb2 import Telemetry

_LABELS = {"pkg": "temperature_c", "vram": "memory_temperature_c"}
# Channel 1 is the whole card, and channel 2 is its chip. A card may lack either, or leave it at 0.
_ENERGY_FILES = ("energy1_input", "energy2_input")
# "max" is the sustained limit. The Arc B580 has only "cap", the burst limit. 0 means that a limit is off.
_POWER_LIMIT_FILES = ("power1_max", "power2_max", "power1_cap", "power2_cap")
# The energy counter rises in steps about this far apart, so power cannot be measured over a shorter time.
_COUNTER_STEP_S = 0.01


class IntelCard(SysfsCard):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "intel", "Intel", _LABELS)
        self._clock_file = next(folder.glob("drm/card*/gt_act_freq_mhz"), folder / "tile0/gt0/freq0/act_freq")
        self._last_energy: tuple[float, float] | None = None

    def _read_sensors(self) -> Telemetry:
        temperatures = self.temperatures()
        return Telemetry(
            power_w=self._power_w(),
            power_limit_w=self._first_nonzero(_POWER_LIMIT_FILES),
            temperature_c=temperatures.get("temperature_c"),
            memory_temperature_c=temperatures.get("memory_temperature_c"),
            core_clock_mhz=read_number(self._clock_file),
        )

    def energy_j(self) -> float | None:
        return self._first_nonzero(_ENERGY_FILES)

    def _power_w(self) -> float | None:
        """Return the mean power since the previous call. The driver gives only an energy counter."""
        earlier, joules, now = self._last_energy, self.energy_j(), time.monotonic()
        self._last_energy = None if joules is None else (joules, now)
        if earlier is None or joules is None:
            return None
        return (joules - earlier[0]) / max(now - earlier[1], _COUNTER_STEP_S)

    def _first_nonzero(self, names: tuple[str, ...]) -> float | None:
        """Read files that count in millionths, and return the first value that is not 0."""
        hwmon = self.hwmon()
        return next(filter(None, (read_number(hwmon / name, 1e6) for name in names)), None)

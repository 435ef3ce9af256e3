"""Intel cards (i915 and xe), which are only read."""

import time
from pathlib import Path

from hashfleet_agent.hardware.drivers.sysfs import SysfsCard, read_number, temperatures
from hashfleet_proto.v1.device_pb2 import Telemetry

_LABELS = {"pkg": "temperature_c", "vram": "memory_temperature_c"}


class IntelCard(SysfsCard):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "intel", "Intel")
        self._last_energy: tuple[float, float] | None = None

    def telemetry(self) -> Telemetry:
        hwmon = self.hwmon()
        found = temperatures(hwmon, _LABELS, "input")
        clocks = (*self.folder.glob("drm/card*/gt_act_freq_mhz"), self.folder / "tile0/gt0/freq0/act_freq")
        return Telemetry(
            power_w=self._power_w(),
            # 0 means that there is no limit.
            power_limit_w=read_number(hwmon / "power1_max", 1e6)
            or read_number(hwmon / "power2_max", 1e6)
            or None,
            temperature_c=found.get("temperature_c"),
            memory_temperature_c=found.get("memory_temperature_c"),
            core_clock_mhz=read_number(clocks[0]),
        )

    def _power_w(self) -> float | None:
        """The driver gives no power, so this is the mean since the previous reading."""
        earlier, joules, now = self._last_energy, self.energy_j(), time.monotonic()
        self._last_energy = None if joules is None else (joules, now)
        if earlier is None or joules is None or joules < earlier[0]:
            return None
        return (joules - earlier[0]) / (now - earlier[1])

    def energy_j(self) -> float | None:
        hwmon = self.hwmon()
        card = read_number(hwmon / "energy1_input", 1e6)
        return read_number(hwmon / "energy2_input", 1e6) if card is None else card

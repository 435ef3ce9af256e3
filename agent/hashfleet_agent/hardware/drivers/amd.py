"""Sensor readings of AMD cards, from the sysfs files of the amdgpu driver."""

from pathlib import Path

from hashfleet_agent.hardware.card import CardError, CardProcess, Control, Occupancy
from hashfleet_agent.hardware.drivers.amd_controls import PWM_PER_PERCENT, find_controls, why_missing
from hashfleet_agent.hardware.drivers.sysfs import SysfsCard, read_number, read_text, sysfs_root
from hashfleet_proto.v1.device_pb2 import Telemetry

_LABELS = {"edge": "temperature_c", "junction": "junction_temperature_c", "mem": "memory_temperature_c"}


class AmdCard(SysfsCard):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "amd", "AMD", _LABELS)

    def _read_sensors(self) -> Telemetry:
        hwmon = self.hwmon()
        found = self.temperatures()
        return Telemetry(
            power_w=read_number(hwmon / "power1_average", 1e6) or read_number(hwmon / "power1_input", 1e6),
            power_limit_w=read_number(hwmon / "power1_cap", 1e6),
            temperature_c=found.get("temperature_c"),
            junction_temperature_c=found.get("junction_temperature_c"),
            memory_temperature_c=found.get("memory_temperature_c"),
            core_clock_mhz=read_number(hwmon / "freq1_input", 1e6),
            memory_clock_mhz=read_number(hwmon / "freq2_input", 1e6),
            fan_percent=read_number(hwmon / "pwm1", PWM_PER_PERCENT),
        )

    def energy_j(self) -> float | None:
        return read_number(self.hwmon() / "energy1_input", 1e6)

    def controls(self) -> dict[str, Control]:
        return find_controls(self)

    def why_missing(self, key: str) -> str:
        return why_missing(self, key)

    def occupancy(self) -> Occupancy:
        """Add ROCm's processes, by host process id. The kernel shows each on every card, even if unused."""
        kfd = sysfs_root() / "class/kfd/kfd"
        files = kfd.glob(f"proc/[0-9]*/vram_{self._compute_id(kfd)}")
        sizes = {int(file.parent.name): int(read_number(file) or 0) for file in files}
        processes = {process.pid: process for process in super().occupancy().processes}
        processes |= {pid: CardProcess(pid, size) for pid, size in sorted(sizes.items()) if size}
        return Occupancy(tuple(processes.values()), measures_compute_load=False)

    def _compute_id(self, kfd: Path) -> str:
        domain, bus, slot, function = (
            int(part, 16) for part in self.folder.name.replace(".", ":").split(":")
        )
        wanted = {f"domain {domain}", f"location_id {bus << 8 | slot << 3 | function}"}
        for node in kfd.glob("topology/nodes/*"):
            if wanted <= set(read_text(node / "properties").splitlines()):
                return read_text(node / "gpu_id")
        raise CardError("amdgpu's compute interface (kfd) does not list this card")

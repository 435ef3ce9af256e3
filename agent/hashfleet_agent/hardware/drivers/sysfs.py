"""Reading and writing the files through which the kernel shows AMD and Intel cards."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hashfleet_agent.hardware.card import Card, CardError, CardLost, CardProcess, Occupancy, plausible_celsius
from hashfleet_agent.hardware.drivers.drm import DrmClients
from hashfleet_proto.readings import plausible_memory_bytes
from hashfleet_proto.v1.device_pb2 import DeviceInfo

SYSFS_VARIABLE = "HASHFLEET_SYSFS_DIR"


def sysfs_root() -> Path:
    return Path(os.environ.get(SYSFS_VARIABLE) or "/sys")


def pci_devices() -> Iterator[tuple[str, Path]]:
    """Yield the kernel driver's name and the folder of each PCI device."""
    for driver in sorted(sysfs_root().glob("bus/pci/devices/*/driver")):
        yield driver.resolve().name, driver.parent


def read_text(path: Path) -> str:
    """Return a file's text without the NULs that amdgpu pads it with, or "" if it cannot be read."""
    try:
        return path.read_text(errors="replace").replace("\0", "").strip()
    except OSError:
        return ""


def read_number(path: Path, divisor: float = 1) -> float | None:
    try:
        return int(read_text(path)) / divisor
    except (ValueError, OverflowError):
        return None


def require_number(path: Path, divisor: float = 1) -> float:
    if (number := read_number(path, divisor)) is None:
        raise CardError(f"cannot read {path}")
    return number


def write(path: Path, *lines: object) -> None:
    """Write each line separately, because the kernel takes one command in each write."""
    try:
        for line in lines:
            path.write_text(f"{line}\n")
    except OSError as error:
        advice = "; this needs root and a writable /sys" if error.errno in (errno.EACCES, errno.EROFS) else ""
        raise CardError(f"cannot write {path}: {error.strerror}{advice}") from None


class SysfsCard(Card):
    """A card that is a folder in sysfs. `labels` maps its temperature labels to Telemetry's fields."""

    def __init__(self, folder: Path, vendor: str, brand: str, labels: Mapping[str, str]) -> None:
        self.folder, self._labels = folder, labels
        self._hwmon: Path | None = None
        self._render_node: int | None = None
        self._clients = DrmClients(folder.name)
        self._loads: dict[int, float] = {}
        self.wake()
        # Consumer cards have no product name. Discovery then shows the backend's name and keeps this alias.
        product_name, id_name = read_text(folder / "product_name"), f"{brand} {read_text(folder / 'device')}"
        self.info = DeviceInfo(
            address=folder.name,
            uuid=read_text(folder / "unique_id"),
            model=product_name or id_name,
            model_alias="" if product_name else id_name,
            vendor=vendor,
            driver=f"{(folder / 'driver').resolve().name} {os.uname().release}",
            memory_bytes=plausible_memory_bytes(read_number(folder / "mem_info_vram_total")),
        )

    def __del__(self) -> None:
        self._close_render_node()

    def hwmon(self) -> Path:
        """Return the folder of the card's sensors. Its number changes when the driver is bound again."""
        if not (self.folder / "driver").exists():
            raise CardLost("the card has left the bus, or its driver; see `dmesg`")
        if self._hwmon is None or not self._hwmon.exists():
            self._hwmon = next(self.folder.glob("hwmon/hwmon*"), None)
        return self._hwmon or self.folder / "hwmon"

    def wake(self) -> None:
        """Resume the card if the kernel has suspended it, by opening its render node and holding it open.

        After Linux 6.12, amdgpu fails the reads of a suspended card instead of waking it. The card may be
        suspended again while the node is open, so each call opens the node anew.
        """
        if not read_text(self.folder / "power/runtime_status").startswith("suspend"):
            return
        self._close_render_node()
        beside_sysfs = sysfs_root().parent / "dev/dri"
        nodes = beside_sysfs if beside_sysfs.is_dir() else Path("/dev/dri")
        if entry := next(self.folder.glob("drm/renderD*"), None):
            with suppress(OSError):
                self._render_node = os.open(nodes / entry.name, os.O_RDWR)

    def _close_render_node(self) -> None:
        if self._render_node is not None:
            os.close(self._render_node)
            self._render_node = None

    def temperatures(self, suffix: str = "input") -> dict[str, float]:
        """Read each tempN_SUFFIX file, by Telemetry's field. An unlabelled first sensor is the core's."""
        hwmon, found = self.hwmon(), {}
        for number in (1, 2, 3):
            label = read_text(hwmon / f"temp{number}_label")
            field = "temperature_c" if number == 1 and not label else self._labels.get(label)
            if field and (celsius := plausible_celsius(read_number(hwmon / f"temp{number}_{suffix}", 1000))):
                found[field] = celsius
        return found

    def occupancy(self) -> Occupancy:
        """List the programs that have the card open. All are judged by their load, as graphics programs."""
        self._loads = self._clients.read_loads()
        return Occupancy(tuple(CardProcess(pid, is_graphics=True) for pid in self._loads))

    def utilization_percent(self) -> dict[int, float]:
        """Return the loads that the last call of `occupancy` measured."""
        return self._loads

    def _read_slowdown_temperatures(self) -> dict[str, float]:
        return self.temperatures("crit")

"""Cards that the kernel shows as files."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from hashfleet_agent.hardware.card import Card, CardError, CardLost, plausible_celsius
from hashfleet_proto.v1.device_pb2 import DeviceInfo

SYSFS_VARIABLE = "HASHFLEET_SYSFS_DIR"


def sysfs_root() -> Path:
    return Path(os.environ.get(SYSFS_VARIABLE) or "/sys")


def pci_devices() -> Iterator[tuple[str, Path]]:
    """Each device's kernel driver and folder."""
    for driver in sorted(sysfs_root().glob("bus/pci/devices/*/driver")):
        yield driver.resolve().name, driver.parent


def read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def read_number(path: Path, divisor: float = 1) -> float | None:
    try:
        return int(read_text(path)) / divisor
    except ValueError:
        return None


def require_number(path: Path, divisor: float = 1) -> float:
    if (number := read_number(path, divisor)) is None:
        raise CardError(f"cannot read {path}")
    return number


def write(path: Path, *lines: object) -> None:
    """The kernel takes one command in each write."""
    try:
        for line in lines:
            path.write_text(f"{line}\n")
    except OSError as error:
        advice = "; this needs root and a writable /sys" if error.errno in (errno.EACCES, errno.EROFS) else ""
        raise CardError(f"cannot write {path}: {error.strerror}{advice}") from None


class SysfsCard(Card):
    def __init__(self, folder: Path, vendor: str, brand: str) -> None:
        self.folder = folder
        self.info = DeviceInfo(
            address=folder.name,
            uuid=read_text(folder / "unique_id"),
            model=read_text(folder / "product_name") or f"{brand} {read_text(folder / 'device')}",
            vendor=vendor,
            driver=f"{(folder / 'driver').resolve().name} {os.uname().release}",
            memory_bytes=int(read_number(folder / "mem_info_vram_total") or 0),
        )

    def hwmon(self) -> Path:
        """Looked up each time, since its number changes when the driver is bound again."""
        if not (self.folder / "driver").exists():
            raise CardLost("the card has left the bus, or its driver; see `dmesg`")
        return next(self.folder.glob("hwmon/hwmon*"), self.folder / "hwmon")


def temperatures(hwmon: Path, labels: dict[str, str], suffix: str) -> dict[str, float]:
    """`labels` maps the driver's labels to Telemetry's fields. An unlabelled first sensor is the core."""
    found = {}
    for number in (1, 2, 3):
        label = read_text(hwmon / f"temp{number}_label")
        field = "temperature_c" if number == 1 and not label else labels.get(label)
        if field and (celsius := plausible_celsius(read_number(hwmon / f"temp{number}_{suffix}", 1000))):
            found[field] = celsius
    return found

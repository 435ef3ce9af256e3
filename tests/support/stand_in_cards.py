"""Cards that are only files: NVIDIA's behind a compiled stand-in for NVML, others in a stand-in sysfs.

A process started with `StandInHost.environment` sees these cards and no real one, and has its own holds.
A card added at the address "cpu" lends its sensors and settings to an agent's CPU device.
"""

import atexit
import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

import pynvml

from tests.support.requirements import require_program

NO_PERMISSION, GPU_LOST = 4, 15
LIBRARY = "libnvidia-ml.so.1"
STOCK = {"power_limit_mw": 450_000} | dict.fromkeys(
    ["core_offset", "memory_offset", "core_lock", "memory_lock", "fan0", "fan1"], 0
)
OVERDRIVE = (
    "OD_SCLK:\n0: 500Mhz\n1: 2600Mhz\nOD_MCLK:\n0: 97Mhz\n1: 1250MHz\nOD_VDDGFX_OFFSET:\n0mV\n"
    "OD_RANGE:\nSCLK:     500Mhz       5000Mhz\nMCLK:      97Mhz       1500Mhz\n"
    "VDDGFX_OFFSET:    -450mv          0mv\n"
)
FAN_CURVE = (
    "OD_FAN_CURVE:\n"
    + "".join(f"{point}: 0C 0%\n" for point in range(5))
    + "OD_RANGE:\nFAN_CURVE(hotspot temp): 25C 100C\nFAN_CURVE(fan speed): 15% 100%\n"
)
ZERO_RPM = "FAN_ZERO_RPM_ENABLE:\n1\nOD_RANGE:\nZERO_RPM_ENABLE: 0 1\n"


@cache
def library_folder():
    """Compile the stand-in, and prove that a process pointed at it cannot get the real library."""
    folder = Path(tempfile.mkdtemp(prefix="stand-in-nvml-"))
    atexit.register(shutil.rmtree, folder)
    source = Path(__file__).with_name("stand_in_nvml.c")
    subprocess.run([require_program("gcc"), "-shared", "-fPIC", "-o", folder / LIBRARY, source], check=True)
    probe = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({LIBRARY!r}).is_stand_in()"]
    subprocess.run(probe, env=os.environ | {"LD_LIBRARY_PATH": str(folder)}, check=True)
    return folder


class Files:
    def __init__(self, folder, **values):
        self.folder = folder
        self.set(**values)

    def set(self, **values):
        """None takes a value away, as from a card that does not have it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, value in values.items():
            if value is None:
                (self.folder / name).unlink(missing_ok=True)
            else:
                # A test and the agent's threads may set values at once, so each has its own draft.
                draft = self.folder / f".new-{threading.get_native_id()}"
                draft.write_bytes(value if isinstance(value, bytes) else str(value).encode())
                draft.replace(self.folder / name)

    def __getitem__(self, name):
        text = (self.folder / name).read_text().strip()
        return int(text) if re.fullmatch(r"-?\d+", text) else text


class NvidiaStandIn(Files):
    """Faults are values too: error, write_error, ignores_writes, old_driver, hang and xid."""

    def changes(self):
        return {name: self[name] for name, stock in STOCK.items() if self[name] != stock}

    def writes(self):
        """Every attempt, refused ones included."""
        return (self.folder / "writes").read_text().split()

    def reset_driver(self):
        self.set(**STOCK, energy_mj=0)


class StandInHost:
    def __init__(self, folder):
        self._folder = folder
        self.variables = {
            "LD_LIBRARY_PATH": str(library_folder()),
            "STAND_IN_NVML": str(folder / "nvml"),
            "HASHFLEET_SYSFS_DIR": str(folder / "sys"),
            "HASHFLEET_LOCK_DIR": str(folder / "locks"),
        }

    @property
    def environment(self):
        return os.environ | self.variables

    def install(self, monkeypatch):
        """Make this process, too, see only these cards."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library_folder() / LIBRARY))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def add_nvidia(self, address="0000:0a:00.0", **values):
        index = len(list(self._folder.glob("nvml/*")))
        bus_id = f"0000{address.upper()}" if ":" in address else address
        card = NvidiaStandIn(self._folder / "nvml" / str(index), **STOCK, writes="", processes="")
        card.set(bus_id=bus_id, uuid=f"GPU-{index}", model="NVIDIA GeForce RTX 4090", memory_bytes=24 << 30)
        card.set(temperature_c=60, slowdown_c=95, power_mw=300_000, energy_mj=5_000_000, core_mhz=2500)
        card.set(**values)
        return card

    def add_sysfs(self, driver, address, **values):
        """The card's folder and its hwmon folder."""
        card = Files(self._folder / "sys/bus/pci/devices" / address, device="0x744c")
        (card.folder / "driver").symlink_to(Files(self._folder / "sys/bus/pci/drivers" / driver).folder)
        return card, Files(card.folder / "hwmon/hwmon3", **values)

    def add_amd(self, address="0000:03:00.0"):
        card, hwmon = self.add_sysfs("amdgpu", address, pwm1=90, pwm1_enable=2, power1_average=200 * 10**6)
        card.set(power_dpm_force_performance_level="auto", pp_od_clk_voltage=OVERDRIVE)
        hwmon.set(power1_cap=300 * 10**6, power1_cap_min=100 * 10**6, power1_cap_max=350 * 10**6)
        hwmon.set(temp1_label="edge", temp1_input=55_000, temp2_label="junction", temp2_input=70_000)
        return card, hwmon


def emulate_amdgpu(monkeypatch):
    """In this process, make amdgpu's command files act on commands, and only once they are committed."""
    write_text, staged = Path.write_text, {}
    rows = {"s": r"(OD_SCLK:\n.*\n1: )\d+", "m": r"(OD_MCLK:\n.*\n1: )\d+", "vo": r"(OFFSET:\n)-?\d+"}

    def write(path, text):
        if path.name not in ("pp_od_clk_voltage", "fan_curve", "fan_zero_rpm_enable"):
            return write_text(path, text)
        command, *arguments = text.split()
        table = staged.pop(path, path.read_text())
        if command in ("c", "r"):
            return write_text(path, table if command == "c" else FAN_CURVE)
        if path.name == "fan_zero_rpm_enable":
            staged[path] = re.sub(r"(?m)^[01]$", command, table)
        elif command in rows:
            assert (path.parent / "power_dpm_force_performance_level").read_text() == "manual\n"
            staged[path] = re.sub(rows[command], rf"\g<1>{arguments[-1]}", table)
        else:
            staged[path] = re.sub(rf"(?m)^{command}: .*", "{}: {}C {}%".format(command, *arguments), table)
        return len(text)

    monkeypatch.setattr(Path, "write_text", write)

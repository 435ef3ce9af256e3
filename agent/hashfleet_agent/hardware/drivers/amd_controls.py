"""The settings of an AMD card. Clocks and voltage appear only when the module has overdrive on."""

import re
from pathlib import Path

from hashfleet_agent.hardware.card import CardError, Control
from hashfleet_agent.hardware.drivers.sysfs import SysfsCard, read_number, read_text, require_number, write
from hashfleet_agent.hardware.keys import Key

PWM_PER_PERCENT = 2.55
_FAN_UNCONTROLLED, _FAN_MANUAL, _FAN_AUTOMATIC = 0, 1, 2
_LEVEL = "performance_level"
# Saved by position, so only ever append.
_LEVELS = ("auto", "manual", "low", "high", "profile_standard", "profile_min_sclk", "profile_min_mclk",
           "profile_peak", "perf_determinism")  # fmt: skip
# Each key's name in the overdrive table, the pattern of its value there, and its command. A row that also
# has a voltage belongs to Vega10 or older, whose commands differ.
_OVERDRIVE = {
    Key.CORE_LOCK: ("SCLK", r"OD_SCLK:\n(?:0:.*\n)?1: *(\d+)mhz *$", "s 1"),
    Key.MEMORY_LOCK: ("MCLK", r"OD_MCLK:\n(?:0:.*\n)?1: *(\d+)mhz *$", "m 1"),
    Key.CORE_OFFSET: ("SCLK_OFFSET", r"OD_SCLK_OFFSET:\n(-?\d+)mhz", "s"),
    Key.VOLTAGE_OFFSET: ("VDDGFX_OFFSET", r"OD_VDDGFX_OFFSET:\n(-?\d+)mv", "vo"),
}
# RDNA2 has a voltage offset but states no range for it.
_UNSTATED_RANGES = {Key.VOLTAGE_OFFSET: (-200, 0)}


def find_controls(card: SysfsCard) -> dict[str, Control]:
    found: dict[str, Control | None] = {
        _LEVEL: _performance_level(card.folder / "power_dpm_force_performance_level"),
        Key.POWER_LIMIT: _power_limit(card),
        Key.FAN: _fan_curve(card.folder / "gpu_od/fan_ctrl/fan_curve") or _pwm_fan(card),
    }
    for key in _OVERDRIVE:
        found[key] = _overdrive(card.folder / "pp_od_clk_voltage", key)
    return {name: control for name, control in found.items() if control}


def _search(pattern: str, path: Path) -> tuple[int, ...]:
    match = re.search(pattern, read_text(path), re.IGNORECASE | re.MULTILINE)
    return tuple(map(int, match.groups())) if match else ()


def _power_limit(card: SysfsCard) -> Control | None:
    highest = read_number(card.hwmon() / "power1_cap_max", 1e6)
    if not highest:
        return None
    return Control(
        # Older kernels state a minimum of 0, and writing that means "the default".
        read_number(card.hwmon() / "power1_cap_min", 1e6) or 1,
        highest,
        # The driver keeps whole watts. Rounding down keeps a watt budget.
        write=lambda watts: write(card.hwmon() / "power1_cap", int(watts or 0) * 10**6),
        read=lambda: require_number(card.hwmon() / "power1_cap", 1e6),
        slack=1,
    )


def _performance_level(path: Path) -> Control:
    def read() -> float:
        if (level := read_text(path)) not in _LEVELS:
            raise CardError(f"{path} holds {level!r}, which could not be put back")
        return _LEVELS.index(level)

    return Control(0, len(_LEVELS) - 1, lambda level: write(path, _LEVELS[int(level or 0)]), read)


def _overdrive(path: Path, key: Key) -> Control | None:
    name, pattern, command = _OVERDRIVE[key]
    limits = _search(rf"^{name}: +(-?\d+)\w+ +(-?\d+)", path) or _UNSTATED_RANGES.get(key)
    if not limits or not _search(pattern, path):
        return None

    def read() -> float:
        if not (value := _search(pattern, path)):
            raise CardError(f"cannot read {path}")
        return value[0]

    return Control(
        limits[0],
        limits[1],
        write=lambda value: write(path, f"{command} {round(value or 0)}", "c"),
        read=read,
        slack=2,
        requires=(_LEVEL, _LEVELS.index("manual")),
    )


def _pwm_fan(card: SysfsCard) -> Control | None:
    if not (card.hwmon() / "pwm1_enable").exists():
        return None

    def read() -> float | None:
        mode = require_number(card.hwmon() / "pwm1_enable")
        if mode == _FAN_UNCONTROLLED:
            return 100
        return require_number(card.hwmon() / "pwm1", PWM_PER_PERCENT) if mode == _FAN_MANUAL else None

    def set_speed(percent: float | None) -> None:
        write(card.hwmon() / "pwm1_enable", _FAN_AUTOMATIC if percent is None else _FAN_MANUAL)
        if percent is not None:
            write(card.hwmon() / "pwm1", round(percent * PWM_PER_PERCENT))

    return Control(0, 100, set_speed, read, slack=3)


def _fan_curve(path: Path) -> Control | None:
    """From RDNA3 on, a fixed speed is a flat curve."""
    limits = _search(r"\(hotspot temp\): (\d+)C (\d+)C\n.*\(fan speed\): (\d+)% (\d+)%", path)
    if not limits:
        return None
    coolest, hottest, slowest, fastest = limits

    def read() -> float | None:
        speeds = {int(each) for each in re.findall(r"^\d: \d+C (\d+)%", read_text(path), re.MULTILINE)}
        if len(speeds) != 1:
            raise CardError(f"{path} holds another program's curve, which could not be put back")
        return speeds.pop() or None

    def set_speed(percent: float | None) -> None:
        if percent is None:
            write(path, "r")
        else:
            step = (hottest - coolest) // 4
            write(path, *(f"{point} {coolest + point * step} {round(percent)}" for point in range(5)), "c")

    return Control(slowest, fastest, set_speed, read)

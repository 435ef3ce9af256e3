"""The settings of an AMD card. Clocks, voltage and newer cards' fans need amdgpu's overdrive."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hashfleet_agent.hardware.card import NO_SUCH_SETTING, CardError, Control
from hashfleet_agent.hardware.drivers.sysfs import SysfsCard, read_number, read_text, require_number, write
from hashfleet_agent.hardware.keys import Key
from hashfleet_proto.readings import MAX_POWER_W

PWM_PER_PERCENT = 2.55
_FAN_UNCONTROLLED, _FAN_MANUAL, _FAN_AUTOMATIC = 0, 1, 2
_LEVEL = "performance_level"
_ZERO_RPM = "zero_rpm"
# A baseline file stores a level by its position here, so new levels must go at the end.
_LEVELS = ("auto", "manual", "low", "high", "profile_standard", "profile_min_sclk", "profile_min_mclk",
           "profile_peak", "perf_determinism")  # fmt: skip
# For each key: its name in the overdrive table, the pattern of its value there, and the command that sets it.
# The patterns skip rows that also have a voltage. Those belong to Vega10 and older, whose commands differ.
_OVERDRIVE = {
    Key.CORE_LOCK: ("SCLK", r"OD_SCLK:\n(?:0:.*\n)?1: *(\d+)mhz *$", "s 1"),
    Key.MEMORY_LOCK: ("MCLK", r"OD_MCLK:\n(?:0:.*\n)?1: *(\d+)mhz *$", "m 1"),
    Key.CORE_OFFSET: ("SCLK_OFFSET", r"OD_SCLK_OFFSET:\n(-?\d+)mhz", "s"),
    Key.VOLTAGE_OFFSET: ("VDDGFX_OFFSET", r"OD_VDDGFX_OFFSET:\n(-?\d+)mv", "vo"),
}
# RDNA2 has a voltage offset but states no range for it.
_UNSTATED_RANGES = {Key.VOLTAGE_OFFSET: (-200, 0)}
# The PCI device ids of Navi 3x and Navi 4x, for kernels that do not publish a card's generation.
_RDNA3_AND_4_IDS = re.compile(r"0x(73f0|74[4-9].|75[5-9].)")
_TURN_ON_OVERDRIVE = "add amdgpu.ppfeaturemask=0xfff7ffff to the kernel's command line, and reboot"
_FAN_NEEDS_OVERDRIVE = f"this card's fans need overdrive and Linux 6.7 or later; {_TURN_ON_OVERDRIVE}"


def find_controls(card: SysfsCard) -> dict[str, Control]:
    card.wake()
    curve_file = card.folder / "gpu_od/fan_ctrl/fan_curve"
    zero_rpm = _zero_rpm(curve_file.with_name("fan_zero_rpm_enable"))
    found: dict[str, Control | None] = {
        _LEVEL: _performance_level(card.folder / "power_dpm_force_performance_level"),
        _ZERO_RPM: zero_rpm,
        Key.POWER_LIMIT: _power_limit(card),
        Key.FAN: _fan_curve(curve_file, zero_rpm) if curve_file.exists() else _pwm_fan(card),
    }
    for key in _OVERDRIVE:
        found[key] = _overdrive(card.folder / "pp_od_clk_voltage", key)
    return {name: _waking(card, control) for name, control in found.items() if control}


def why_missing(card: SysfsCard, key: str) -> str:
    """Explain why `find_controls` did not find this key."""
    if read_text(card.folder / "power/runtime_status").startswith("suspend"):
        return "the card is suspended and could not be woken; the agent needs access to /dev/dri"
    if key == Key.FAN and _is_rdna3_or_later(card) and (card.hwmon() / "pwm1").exists():
        return _FAN_NEEDS_OVERDRIVE
    if key in _OVERDRIVE and not _has_overdrive(card):
        return f"this setting needs overdrive; {_TURN_ON_OVERDRIVE}"
    return NO_SUCH_SETTING


def _waking(card: SysfsCard, control: Control) -> Control:
    """Make a control wake the card before each use. An idle card is suspended within seconds."""
    plain_read = control.read
    assert plain_read is not None

    def read() -> float | None:
        card.wake()
        return plain_read()

    def set_value(value: float | None) -> None:
        card.wake()
        control.write(value)

    return replace(control, read=read, write=set_value)


def _has_overdrive(card: SysfsCard) -> bool:
    return "OD_" in read_text(card.folder / "pp_od_clk_voltage")


def _is_rdna3_or_later(card: SysfsCard) -> bool:
    if generation := read_number(card.folder / "ip_discovery/die/0/GC/0/major"):
        return generation >= 11
    return bool(_RDNA3_AND_4_IDS.fullmatch(read_text(card.folder / "device")))


def _search(pattern: str, path: Path) -> tuple[int, ...]:
    match = re.search(pattern, read_text(path), re.IGNORECASE | re.MULTILINE)
    return tuple(map(int, match.groups())) if match else ()


def _require(pattern: str, path: Path) -> int:
    if not (numbers := _search(pattern, path)):
        raise CardError(f"cannot read {path}")
    return numbers[0]


def _power_limit(card: SysfsCard) -> Control | None:
    highest = read_number(card.hwmon() / "power1_cap_max", 1e6)
    if not highest or not 0 < highest <= MAX_POWER_W:
        return None
    return Control(
        # Some cards state a minimum of 0, but writing 0 selects the default limit.
        read_number(card.hwmon() / "power1_cap_min", 1e6) or 1,
        highest,
        # The driver keeps whole watts. Rounding down stays within a watt budget.
        write=lambda watts: write(card.hwmon() / "power1_cap", int(watts or 0) * 10**6),
        read=lambda: require_number(card.hwmon() / "power1_cap", 1e6),
        tolerance=1,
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

    return Control(
        limits[0],
        limits[1],
        write=lambda value: write(path, f"{command} {round(value or 0)}", "c"),
        read=lambda: _require(pattern, path),
        tolerance=2,
        requires=(_LEVEL, _LEVELS.index("manual")),
    )


def _pwm_fan(card: SysfsCard) -> Control | None:
    """Return the fan control of RDNA2 and older cards."""
    if not (card.hwmon() / "pwm1_enable").exists() or (_is_rdna3_or_later(card) and not _has_overdrive(card)):
        return None

    def read() -> float | None:
        mode = require_number(card.hwmon() / "pwm1_enable")
        if mode == _FAN_UNCONTROLLED:
            return 100
        return require_number(card.hwmon() / "pwm1", PWM_PER_PERCENT) if mode == _FAN_MANUAL else None

    def set_speed(percent: float | None) -> None:
        write(card.hwmon() / "pwm1_enable", _FAN_AUTOMATIC if percent is None else _FAN_MANUAL)
        if percent is None:
            return
        try:
            write(card.hwmon() / "pwm1", round(percent * PWM_PER_PERCENT))
        except CardError:
            # Otherwise the fan would stay in manual mode at a speed that nobody chose.
            with suppress(CardError):
                write(card.hwmon() / "pwm1_enable", _FAN_AUTOMATIC)
            raise

    def set_speed_or_advise(percent: float | None) -> None:
        try:
            set_speed(percent)
        except CardError as error:
            if _is_rdna3_or_later(card) and "needs root" not in str(error):
                raise CardError(f"{error}; {_FAN_NEEDS_OVERDRIVE}") from None
            raise

    return Control(0, 100, set_speed_or_advise, read, read_lags=True)


def _fan_curve(path: Path, zero_rpm: Control | None) -> Control | None:
    """Return the fan control of RDNA3 and later cards, which sets a fixed speed as a flat curve."""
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

    # With zero-RPM on, the firmware stops the fans of a cool card whatever the curve says.
    return Control(slowest, fastest, set_speed, read, requires=(_ZERO_RPM, 0) if zero_rpm else None)


def _zero_rpm(path: Path) -> Control | None:
    """Return the switch that lets the fans stop. Kernels before 6.13 do not have it."""
    pattern = r"FAN_ZERO_RPM_ENABLE:\n([01])$"
    if not _search(pattern, path):
        return None
    return Control(0, 1, lambda on: write(path, round(on or 0), "c"), lambda: _require(pattern, path))

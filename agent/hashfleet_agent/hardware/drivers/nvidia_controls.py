"""The tunable settings of an NVIDIA card. Support differs by driver and card, so each setting is probed."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from hashfleet_agent.hardware.card import CardError, Control
from hashfleet_agent.hardware.drivers.nvml import ask, ask_range, call, symbol
from hashfleet_agent.hardware.keys import Key
from hashfleet_proto.readings import MAX_POWER_W

# The driver rounds an offset to the card's clock steps.
_OFFSET_TOLERANCE = 15
_LOWEST_LOCK_MHZ = 200
# A clock, an offset or a number of fans above these is a faulty reading.
_HIGHEST_MHZ = 30_000
_MOST_FANS = 16


def find_controls(handle: object) -> dict[str, Control]:
    core, memory = pynvml.NVML_CLOCK_GRAPHICS, pynvml.NVML_CLOCK_MEM
    found = {
        Key.POWER_LIMIT: _power_limit(handle),
        Key.CORE_LOCK: _lock(
            handle, core, pynvml.nvmlDeviceSetGpuLockedClocks, pynvml.nvmlDeviceResetGpuLockedClocks
        ),
        Key.MEMORY_LOCK: _lock(
            handle, memory, pynvml.nvmlDeviceSetMemoryLockedClocks, pynvml.nvmlDeviceResetMemoryLockedClocks
        ),
        Key.CORE_OFFSET: _offset(handle, core) or _old_offset(handle, "Gpc"),
        Key.MEMORY_OFFSET: _offset(handle, memory) or _old_offset(handle, "Mem"),
        Key.FAN: _fans(handle),
    }
    return {key: control for key, control in found.items() if control}


def _power_limit(handle: object) -> Control | None:
    limits_mw = ask(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, handle)
    if not limits_mw or not 0 <= limits_mw[0] <= limits_mw[1] or not 0 < limits_mw[1] <= MAX_POWER_W * 1000:
        return None

    def read() -> float:
        # A faulty reading must not be saved as the old value, since it could never be put back.
        watts: float = call(pynvml.nvmlDeviceGetPowerManagementLimit, handle) / 1000
        if not 0 < watts <= MAX_POWER_W:
            raise CardError(f"the card gives an impossible power limit, {watts:g} W")
        return watts

    def write(watts: float | None) -> None:
        assert watts is not None
        call(pynvml.nvmlDeviceSetPowerManagementLimit, handle, round(watts * 1000))

    return Control(limits_mw[0] / 1000, limits_mw[1] / 1000, write, read)


def _lock(handle: object, clock: int, lock: Callable[..., Any], unlock: Callable[..., Any]) -> Control | None:
    highest = ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, clock)
    if not highest or not _LOWEST_LOCK_MHZ <= highest <= _HIGHEST_MHZ:
        return None

    def write(mhz: float | None) -> None:
        if mhz is None:
            call(unlock, handle)
        else:
            call(lock, handle, round(mhz), round(mhz))

    return Control(_LOWEST_LOCK_MHZ, highest, write)


def _offset(handle: object, clock: int) -> Control | None:
    def exchange(function: str, offset: int = 0) -> Any:
        record = pynvml.c_nvmlClockOffset_t(pynvml.nvmlClockOffset_v1, clock, pynvml.NVML_PSTATE_0, offset)
        symbol(function)(handle, ctypes.byref(record))
        return record

    found = ask(exchange, "nvmlDeviceGetClockOffsets")
    if found is None:
        return None
    return _offset_control(
        (found.minClockOffsetMHz, found.maxClockOffsetMHz),
        write=lambda offset: call(exchange, "nvmlDeviceSetClockOffsets", round(offset or 0)),
        read=lambda: call(exchange, "nvmlDeviceGetClockOffsets").clockOffsetMHz,
    )


def _old_offset(handle: object, domain: str) -> Control | None:
    """Return the offset control of drivers 520 to 550, which lack the newer calls."""
    limits = ask_range(f"nvmlDeviceGet{domain}ClkMinMaxVfOffset", handle)
    if limits is None:
        return None

    def read() -> float:
        offset = ctypes.c_int()
        call(symbol(f"nvmlDeviceGet{domain}ClkVfOffset"), handle, ctypes.byref(offset))
        return offset.value

    setter = symbol(f"nvmlDeviceSet{domain}ClkVfOffset")
    return _offset_control(limits, lambda offset: call(setter, handle, round(offset or 0)), read)


def _offset_control(
    limits: tuple[int, int], write: Callable[[float | None], None], read: Callable[[], float]
) -> Control | None:
    lowest, highest = limits
    if not 0 < highest <= _HIGHEST_MHZ:
        return None
    # Driver 520 gives a nonsense minimum.
    if not -2 * highest <= lowest <= 0:
        lowest = 0
    return Control(lowest, highest, write, read, tolerance=_OFFSET_TOLERANCE, may_read_zero=True)


def _fans(handle: object) -> Control | None:
    fans = range(ask(pynvml.nvmlDeviceGetNumFans, handle) or 0)
    if not 0 < len(fans) <= _MOST_FANS:
        return None

    def is_manual(fan: int) -> bool:
        policy = ctypes.c_uint()
        call(symbol("nvmlDeviceGetFanControlPolicy_v2"), handle, fan, ctypes.byref(policy))
        return bool(policy.value == pynvml.NVML_FAN_POLICY_MANUAL)

    def read() -> float | None:
        speeds = [call(pynvml.nvmlDeviceGetTargetFanSpeed, handle, fan) for fan in fans if is_manual(fan)]
        return min(max(speeds), 100) if speeds else None

    def write(percent: float | None) -> None:
        # Every fan is tried, so that one that fails does not leave the others at a fixed speed.
        errors = []
        for fan in fans:
            try:
                if percent is None:
                    call(pynvml.nvmlDeviceSetDefaultFanSpeed_v2, handle, fan)
                else:
                    call(pynvml.nvmlDeviceSetFanSpeed_v2, handle, fan, round(percent))
            except CardError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    lowest, highest = ask_range("nvmlDeviceGetMinMaxFanSpeed", handle) or (0, 100)
    if not 0 <= lowest < min(highest, 100):
        lowest, highest = 0, 100
    return Control(lowest, min(highest, 100), write, read)

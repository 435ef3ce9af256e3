"""The settings of an NVIDIA card. Each is probed for, since drivers and cards differ in what they have."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from hashfleet_agent.hardware.card import Control
from hashfleet_agent.hardware.drivers.nvml import ask, ask_range, call, symbol
from hashfleet_agent.hardware.keys import Key

# The driver rounds an offset to the card's clock steps.
_OFFSET_SLACK = 15
_LOWEST_LOCK_MHZ = 200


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
    if not limits_mw:
        return None

    def write(watts: float | None) -> None:
        assert watts is not None
        call(pynvml.nvmlDeviceSetPowerManagementLimit, handle, round(watts * 1000))

    return Control(
        limits_mw[0] / 1000,
        limits_mw[1] / 1000,
        write,
        read=lambda: call(pynvml.nvmlDeviceGetPowerManagementLimit, handle) / 1000,
    )


def _lock(handle: object, clock: int, lock: Callable[..., Any], unlock: Callable[..., Any]) -> Control | None:
    highest = ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, clock)
    if not highest:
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
    """For drivers 520 to 550."""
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
    if highest <= 0:
        return None
    # Driver 520 gives a nonsense minimum.
    if not -2 * highest <= lowest <= 0:
        lowest = 0
    return Control(lowest, highest, write, read, slack=_OFFSET_SLACK, may_read_zero=True)


def _fans(handle: object) -> Control | None:
    fans = range(ask(pynvml.nvmlDeviceGetNumFans, handle) or 0)
    if not fans:
        return None

    def is_manual(fan: int) -> bool:
        policy = ctypes.c_uint()
        call(symbol("nvmlDeviceGetFanControlPolicy_v2"), handle, fan, ctypes.byref(policy))
        return bool(policy.value == pynvml.NVML_FAN_POLICY_MANUAL)

    def read() -> float | None:
        speeds = [call(pynvml.nvmlDeviceGetTargetFanSpeed, handle, fan) for fan in fans if is_manual(fan)]
        return max(speeds, default=None)

    def write(percent: float | None) -> None:
        for fan in fans:
            if percent is None:
                call(pynvml.nvmlDeviceSetDefaultFanSpeed_v2, handle, fan)
            else:
                call(pynvml.nvmlDeviceSetFanSpeed_v2, handle, fan, round(percent))

    lowest, highest = ask_range("nvmlDeviceGetMinMaxFanSpeed", handle) or (0, 100)
    return Control(lowest, min(highest, 100), write, read)

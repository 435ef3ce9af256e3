"""NVIDIA cards, through NVML."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import pynvml

from hashfleet_agent.hardware.card import (
    Card,
    CardError,
    CardProcess,
    Control,
    Occupancy,
    divided,
    plausible_celsius,
)
from hashfleet_agent.hardware.drivers.nvidia_controls import find_controls
from hashfleet_agent.hardware.drivers.nvml import ask, call
from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry, Throttling

_POWER_CAP, _THERMAL, _HARDWARE = 0x4, 0x20 | 0x40, 0x8 | 0x80
_UTILIZATION_WINDOW_S = 2
_MOST_XIDS_AT_ONCE = 32


def card_openers() -> list[Callable[[], Card]]:
    """NVML stays loaded from here on, which also keeps the driver from unloading and losing settings."""
    call(pynvml.nvmlInit)
    return [partial(NvidiaCard, index) for index in range(call(pynvml.nvmlDeviceGetCount))]


class NvidiaCard(Card):
    def __init__(self, index: int) -> None:
        self._handle = call(pynvml.nvmlDeviceGetHandleByIndex, index)
        bus_id = call(pynvml.nvmlDeviceGetPciInfo, self._handle).busId
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        self.info = DeviceInfo(
            # NVML pads the domain to eight digits.
            address=re.sub(r"^0+(?=\w{4,}:)", "", bus_id.lower()),
            uuid=self._ask(pynvml.nvmlDeviceGetUUID),
            model=self._ask(pynvml.nvmlDeviceGetName),
            vendor="nvidia",
            driver=ask(pynvml.nvmlSystemGetDriverVersion),
            memory_bytes=memory.total if memory else 0,
        )

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        return ask(function, self._handle, *arguments)

    def telemetry(self) -> Telemetry:
        sensor = pynvml.NVML_TEMPERATURE_GPU
        core_c = self._ask(pynvml.nvmlDeviceGetTemperatureV, sensor)
        return Telemetry(
            power_w=divided(self._ask(pynvml.nvmlDeviceGetPowerUsage), 1000),
            power_limit_w=divided(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit), 1000),
            temperature_c=plausible_celsius(core_c or self._ask(pynvml.nvmlDeviceGetTemperature, sensor)),
            memory_temperature_c=self._memory_temperature_c(),
            core_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_GRAPHICS),
            memory_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            fan_percent=self._ask(pynvml.nvmlDeviceGetFanSpeed_v2, 0),
            throttling=self._throttling(),
        )

    def _memory_temperature_c(self) -> float | None:
        fields = self._ask(pynvml.nvmlDeviceGetFieldValues, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
        # The call succeeds even when the field does not.
        if fields is None or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
            return None
        return plausible_celsius(fields[0].value.uiVal)

    def _throttling(self) -> Throttling | None:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:
            reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if reasons is None:
            return None
        return Throttling(
            power_cap=bool(reasons & _POWER_CAP),
            thermal=bool(reasons & _THERMAL),
            hardware=bool(reasons & _HARDWARE),
        )

    def energy_j(self) -> float | None:
        return divided(self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption), 1000)

    def controls(self) -> dict[str, Control]:
        return find_controls(self._handle)

    def slowdown_temperatures(self) -> dict[str, float]:
        thresholds = {
            "temperature_c": pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
            "memory_temperature_c": pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX,
        }
        return {
            sensor: celsius
            for sensor, kind in thresholds.items()
            if (celsius := plausible_celsius(self._ask(pynvml.nvmlDeviceGetTemperatureThreshold, kind)))
        }

    def occupancy(self) -> Occupancy:
        # Read before and after the lists, so that a process that comes or goes is not taken for unlisted.
        used_before = self._used_bytes()
        compute = call(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, self._handle)
        graphics = self._ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3) or []
        listed = {each.pid: each.usedGpuMemory or 0 for each in (*graphics, *compute)}
        return Occupancy(
            tuple(CardProcess(each.pid, each.usedGpuMemory) for each in compute),
            unlisted_bytes=max(min(used_before, self._used_bytes()) - sum(listed.values()), 0),
        )

    def _used_bytes(self) -> int:
        # Version 2 leaves out what the driver reserves.
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        return int(memory.used) if memory else 0

    def utilization_percent(self) -> dict[int, float]:
        since_us = int((time.time() - _UTILIZATION_WINDOW_S) * 1e6)
        try:
            samples = call(pynvml.nvmlDeviceGetProcessUtilization, self._handle, since_us)
        except CardError as error:
            # These two mean that there are no samples.
            if getattr(error.__cause__, "value", None) in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                return {}
            raise
        return {each.pid: each.smUtil for each in sorted(samples, key=lambda each: each.smUtil) if each.pid}

    @cached_property
    def _xid_events(self) -> object | None:
        events: object | None = ask(pynvml.nvmlEventSetCreate)
        if events is not None:
            self._ask(pynvml.nvmlDeviceRegisterEvents, pynvml.nvmlEventTypeXidCriticalError, events)
        return events

    def new_xids(self) -> list[int]:
        xids: list[int] = []
        while self._xid_events is not None and len(xids) < _MOST_XIDS_AT_ONCE:
            try:
                xids.append(call(pynvml.nvmlEventSetWait_v2, self._xid_events, 0).eventData)
            except CardError:
                # A timeout, mostly. A lost card shows in the next reading, and its Xid must not be dropped.
                break
        return xids

"""Sensor readings of NVIDIA cards, from NVML."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import pynvml

from hashfleet_agent.discovery.probe import CPU, made_up_address
from hashfleet_agent.hardware.card import (
    Card,
    CardError,
    CardProcess,
    Control,
    Occupancy,
    divided,
    plausible_celsius,
    program_name,
)
from hashfleet_agent.hardware.drivers.nvidia_controls import find_controls
from hashfleet_agent.hardware.drivers.nvml import ask, call
from hashfleet_proto.protocol import MAX_DEVICES_PER_AGENT
from hashfleet_proto.readings import plausible_memory_bytes
from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry, Throttling

# Bits of NVML's reasons for holding the clocks down.
_POWER_CAP, _THERMAL, _HARDWARE = 0x4, 0x20 | 0x40, 0x8 | 0x80
_UTILIZATION_WINDOW_S = 2
_MOST_XIDS_AT_ONCE = 32
_HIGHEST_XID = 0xFFFF
# NVML pads the domain to eight digits.
_BUS_ID = re.compile(r"0*([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


def card_openers() -> list[Callable[[], Card]]:
    """Load NVML, and return a function for each card that opens it.

    NVML is never shut down, because the driver can unload, and lose its settings, when its last client exits.
    """
    call(pynvml.nvmlInit)
    count = min(call(pynvml.nvmlDeviceGetCount), MAX_DEVICES_PER_AGENT)
    return [partial(NvidiaCard, index) for index in range(count)]


class NvidiaCard(Card):
    def __init__(self, index: int) -> None:
        self._handle = call(pynvml.nvmlDeviceGetHandleByIndex, index)
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        self.info = DeviceInfo(
            # Discovery joins a card with no address to its backend by UUID.
            address=self._address() or made_up_address("nvml", index),
            uuid=self._ask(pynvml.nvmlDeviceGetUUID),
            model=self._ask(pynvml.nvmlDeviceGetName),
            vendor="nvidia",
            driver=ask(pynvml.nvmlSystemGetDriverVersion),
            memory_bytes=plausible_memory_bytes(memory.total if memory else None),
        )

    def _address(self) -> str | None:
        bus_id = self._ask(lambda handle: pynvml.nvmlDeviceGetPciInfo(handle).busId.lower()) or ""
        match = _BUS_ID.fullmatch(bus_id)
        # The tests' stand-in card can take the CPU's place.
        return match[1] if match else CPU if bus_id == CPU else None

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        return ask(function, self._handle, *arguments)

    def _read_sensors(self) -> Telemetry:
        sensor = pynvml.NVML_TEMPERATURE_GPU
        core_c = plausible_celsius(self._ask(pynvml.nvmlDeviceGetTemperatureV, sensor))
        return Telemetry(
            power_w=divided(self._ask(pynvml.nvmlDeviceGetPowerUsage), 1000),
            power_limit_w=divided(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit), 1000),
            temperature_c=core_c or self._ask(pynvml.nvmlDeviceGetTemperature, sensor),
            memory_temperature_c=self._memory_temperature_c(),
            core_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_GRAPHICS),
            memory_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            fan_percent=self._ask(pynvml.nvmlDeviceGetFanSpeed_v2, 0),
            throttling=self._throttling(),
        )

    def _memory_temperature_c(self) -> float | None:
        fields = self._ask(pynvml.nvmlDeviceGetFieldValues, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
        # The call succeeds even if the card lacks the field, so the field has its own return code.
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

    def _read_slowdown_temperatures(self) -> dict[str, float]:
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
        # Read the memory before and after the process lists, so that a process that starts or ends meanwhile
        # is not counted as unlisted memory.
        used_before = self._used_bytes()
        compute = call(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, self._handle)
        graphics = self._ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3) or []
        processes = {
            each.pid: CardProcess(each.pid, each.usedGpuMemory, is_graphics)
            for is_graphics, listed in ((False, compute), (True, graphics))
            for each in listed
        }
        listed_bytes = sum(each.memory_bytes or 0 for each in processes.values())
        unlisted_bytes = max(min(used_before, self._used_bytes()) - listed_bytes, 0)
        return Occupancy(tuple(processes.values()), unlisted_bytes)

    def _used_bytes(self) -> int:
        # Version 2 of this call does not count the memory that the driver reserves.
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        return plausible_memory_bytes(memory.used if memory else None)

    def utilization_percent(self) -> dict[int, float]:
        since_us = int((time.time() - _UTILIZATION_WINDOW_S) * 1e6)
        try:
            samples = call(pynvml.nvmlDeviceGetProcessUtilization, self._handle, since_us)
        except CardError as error:
            # Both of these codes mean that there are no samples.
            if getattr(error.__cause__, "value", None) in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                return {}
            raise
        by_load = sorted(samples, key=lambda each: each.smUtil)
        return {each.pid: each.smUtil for each in by_load if each.pid and each.smUtil <= 100}

    def process_names(self, pid: int) -> list[str]:
        # NVML's name comes first, because it is the one that nvidia-smi shows.
        return [program_name(ask(pynvml.nvmlSystemGetProcessName, pid) or ""), *super().process_names(pid)]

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
                # Usually a timeout. A lost card is left to the next reading, so that its Xids are kept.
                break
        return [xid for xid in xids if xid <= _HIGHEST_XID]

"""Timed windows on one device with its card's readings, and how several windows add up."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from google.protobuf.message import Message

from hashfleet_agent.hardware.keys import optional
from hashfleet_agent.measuring.process import MeasuringProcess
from hashfleet_agent.measuring.runner import Load, Run
from hashfleet_proto.v1.device_pb2 import Telemetry
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

# Returns a card's readings and, if known, the joules used since the previous call.
ReadCard = Callable[[], Awaitable[tuple[Telemetry, float | None]]]

_SAMPLES_PER_WINDOW = 4
_LONGEST_SAMPLE_INTERVAL_S = 1
# A card idles while its hits are checked, so each later window first warms up for this fraction of its
# length.
_LEAD_IN = 0.1
# Launches grow to their full size within this time.
_SHORTEST_LEAD_IN_S = 0.1
# The fields that Measurement shares with Telemetry.
_READINGS = ("power_w", "power_limit_w", "core_clock_mhz", "memory_clock_mhz", "temperature_c")
_COUNTS = (
    "elapsed_s",
    "launches",
    "work",
    "positions",
    "hits_checked",
    "hits_expected",
    "wrong_results",
    "approximate_results",
    "hits_lost",
    "rows_dropped",
)


@dataclass
class Timer:
    """Times one window. Call `window`, or `prepare`, `time` and `check` to keep several devices in step."""

    process: MeasuringProcess
    read_card: ReadCard
    load: Load
    # None for the device's default.
    launch_ms: float | None
    order: BenchOrder
    _lead_in_s: float = 0.0
    _samples: list[Telemetry] = field(default_factory=list)
    _counted_power_w: float | None = None

    async def prepare(self) -> None:
        warm_up_s = self.order.warm_up_s
        is_cold = await self.process.load(self.load) or not self._lead_in_s
        lead_in_s = warm_up_s if is_cold else min(warm_up_s, _LEAD_IN * self.order.window_s)
        self._lead_in_s = max(lead_in_s, _SHORTEST_LEAD_IN_S)

    async def time(self) -> None:
        order = self.order
        await self.process.run(Run(self._lead_in_s, self.launch_ms))
        await self.read_card()
        started_at = time.monotonic()
        self._samples = []
        energies: list[float | None] = []
        interval_s = min(order.window_s / _SAMPLES_PER_WINDOW, _LONGEST_SAMPLE_INTERVAL_S)
        running = asyncio.create_task(self.process.run(Run(order.window_s, self.launch_ms, order.least_hits)))
        try:
            while not energies or not running.done():
                await asyncio.wait([running], timeout=interval_s)
                telemetry, energy_j = await self.read_card()
                self._samples.append(telemetry)
                energies.append(energy_j)
        finally:
            running.cancel()
            await asyncio.wait([running])
        running.result()
        joules = 0.0 if None in energies else sum(filter(None, energies))
        self._counted_power_w = joules / (time.monotonic() - started_at) or None

    async def check(self) -> Measurement:
        measurement = await self.process.check()
        # Skip the last sample, which was taken after the card stopped.
        set_mean_readings(measurement, self._samples[:-1] or self._samples)
        if self._counted_power_w:
            measurement.power_w = self._counted_power_w
        return measurement

    async def window(self) -> Measurement:
        await self.prepare()
        await self.time()
        return await self.check()


def set_mean_readings(measurement: Measurement, samples: Sequence[Message]) -> None:
    for name in _READINGS:
        if values := [value for sample in samples if (value := optional(sample, name)) is not None]:
            setattr(measurement, name, fmean(values))


def combined(windows: Sequence[Measurement]) -> Measurement:
    """Return one Measurement that covers all of `windows`."""
    whole = Measurement()
    whole.CopyFrom(windows[-1])
    whole.window_rates[:] = [rate for window in windows for rate in window.window_rates]
    for name in _COUNTS:
        setattr(whole, name, sum(getattr(window, name) for window in windows))
    set_mean_readings(whole, windows)
    whole.host_share = fmean(window.host_share for window in windows)
    kernel_s: Counter[str] = Counter()
    for window in windows:
        kernel_s.update(dict(window.kernel_s))
    whole.kernel_s.update(kernel_s)
    faults = [
        (number, window.parity_fault) for number, window in enumerate(windows, 1) if window.parity_fault
    ]
    whole.parity_fault = "in window {}, {}".format(*faults[0]) if faults else ""
    return whole

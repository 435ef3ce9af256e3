"""Getting a device ready to mine: compiling a kernel, testing it, and choosing the length of its launches."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from hashfleet_agent.discovery.probe import CPU, address_of
from hashfleet_agent.worker.messages import KernelConfig, Ready
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import (
    ComputeDevice,
    DeviceError,
    DeviceInfo,
    Language,
    OutOfDeviceMemory,
)
from hashfleet_kernels.backends.loading import cpu_runtimes, list_devices, open_device
from hashfleet_kernels.knobs import KnobError, KnobValues
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS, LONG_LAUNCH_MS, Pipeline, Range, Totals
from hashfleet_kernels.search.plan import Searcher, load_plan
from hashfleet_kernels.search.selftest import self_test

PCI_DEVICES = Path("/sys/bus/pci/devices")
_WARM_UP_S = 0.1
_TIMING_S = 0.2
# A busy host can be too late to stop a launch, so one failure to stop proves nothing.
_STOP_TEST_TRIES = 3


class LoadedKernel(NamedTuple):
    """An algorithm that has passed its self-test on a device."""

    algorithm: Algorithm
    searcher: Searcher
    info: DeviceInfo


def load_kernel(address: str, config: KernelConfig, *, profile: bool = False) -> LoadedKernel:
    """Open the device, compile the algorithm and pass its known-answer test, or raise DeviceError."""
    failures: list[DeviceError] = []
    # The CPU may have several runtimes, and one that fails is passed over for the next.
    for info in islice(_runtimes(address, config.backend), config.skipped_runtimes, None):
        try:
            return _load_on(info, config, profile)
        except OutOfDeviceMemory:
            raise
        except DeviceError as error:
            # What a worker prints goes to the agent's debug log. The notes hold a compiler's output.
            print(*getattr(error, "__notes__", ()), f"{info.driver}: {error}", sep="\n", file=sys.stderr)
            failures.append(error)
    if config.skipped_runtimes:
        raise DeviceError(
            f"{config.algorithm} crashes on this CPU; name another C compiler in CC, such as clang"
        )
    raise failures[0]


def open_at(address: str, backend: Language) -> ComputeDevice:
    return open_device(next(_runtimes(address, backend)))


def race_candidates(address: str, config: KernelConfig) -> Sequence[KnobValues]:
    """Return the knob sets worth racing on a device. A CPU has none."""
    if address == CPU:
        return []
    info = open_at(address, config.backend).info
    return [] if info.is_cpu else load_plan(ALGORITHMS[config.algorithm]).race_candidates(info)


def _runtimes(address: str, backend: Language) -> Iterator[DeviceInfo]:
    """Return the ways to run the device at `address`, best first. There is at least one."""
    if address == CPU:
        return cpu_runtimes()
    if listed := [info for info in list_devices(backend) if address_of(info) == address]:
        return iter(listed)
    raise DeviceError(f"the {backend} driver no longer lists {address}")


def _load_on(info: DeviceInfo, config: KernelConfig, profile: bool) -> LoadedKernel:
    algorithm, device = ALGORITHMS[config.algorithm], open_device(info)
    if (with_winner := {**config.raced_knobs, **config.knobs}) != config.knobs:
        try:
            return _open(algorithm, device, with_winner, profile)
        except (DeviceError, KnobError) as error:
            # Retry without the winner's knobs. They may clash with a profile's, or need memory that another
            # program now holds.
            print(f"loading without the race's winner, {dict(config.raced_knobs)}: {error}", file=sys.stderr)
    return _open(algorithm, device, config.knobs, profile)


def _open(algorithm: Algorithm, device: ComputeDevice, knobs: KnobValues, profile: bool) -> LoadedKernel:
    plan = load_plan(algorithm)
    searcher = plan.open(device, knobs, profile=profile)
    with ExitStack() as on_failure:
        on_failure.callback(searcher.close)
        self_test(algorithm, plan, searcher)
        on_failure.pop_all()
    return LoadedKernel(algorithm, searcher, device.info)


def time_kernel(kernel: LoadedKernel) -> Ready:
    """Measure a kernel's rate on made-up work, in about a third of a second."""
    algorithm = kernel.algorithm
    pipeline: Pipeline[None] = Pipeline(algorithm, kernel.searcher)
    offered = _made_up_range(algorithm)
    started_at = time.monotonic()
    timed, positions = Totals(), 0
    while (is_timing := timed.elapsed_s < _TIMING_S) or not pipeline.is_idle:
        while is_timing and pipeline.has_room:
            offered = offered.after(pipeline.submit(offered).count)
        finished = pipeline.wait()
        if time.monotonic() - started_at > _WARM_UP_S:
            timed += finished.totals
            positions += finished.result.positions_done
    # This counts positions, because the few nonces that a slow solver gets through may hold no solution.
    rate = positions * algorithm.work_per_position / timed.elapsed_s
    launch_s = timed.elapsed_s / timed.launches
    return Ready(rate, launch_s, dict(kernel.searcher.knobs), default_launch_ms(kernel))


def default_launch_ms(kernel: LoadedKernel) -> float:
    """Return the length of this device's launches where no profile sets one."""
    # The CPU keeps short launches. Long ones only save host CPU time, which is no gain here.
    if kernel.info.is_cpu or drives_display(kernel.info) or not _stops_when_asked(kernel):
        return DEFAULT_LAUNCH_MS
    return LONG_LAUNCH_MS


def drives_display(info: DeviceInfo) -> bool:
    """Whether a screen depends on this card, and would stutter behind long launches."""
    for connector in (PCI_DEVICES / (info.pci_address or "none")).glob("drm/card*/card*-*/enabled"):
        with suppress(OSError):
            if connector.read_bytes().strip() == b"enabled":
                return True
    return info.has_watchdog


def _stops_when_asked(kernel: LoadedKernel) -> bool:
    """Try to stop long launches. A driver may hold the request back until they have ended."""
    pipeline: Pipeline[None] = Pipeline(kernel.algorithm, kernel.searcher)
    offered = _made_up_range(kernel.algorithm)
    while pipeline.totals.elapsed_s < _WARM_UP_S:
        pipeline.submit(offered)
        pipeline.wait()
    pipeline.launch_ms = LONG_LAUNCH_MS
    for _ in range(_STOP_TEST_TRIES):
        while pipeline.has_room:
            pipeline.submit(offered)
        pipeline.cut_short()
        if all(each.result.positions_done < each.range.count for each in pipeline.drain()):
            return True
    print("long launches cannot be stopped on this device, so it keeps short ones", file=sys.stderr)
    return False


def _made_up_range(algorithm: Algorithm) -> Range[None]:
    work = algorithm.sample_work(Random(0))
    return Range(work, 0, 256**work.extranonce.size * algorithm.nonces_per_extranonce, 0, None)

"""Getting a device ready to mine."""

import sys
import time
from random import Random

from hashfleet_agent.discovery.probe import CPU, address_of
from hashfleet_agent.worker.messages import KernelConfig, Ready
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, OutOfDeviceMemory
from hashfleet_kernels.backends.loading import cpu_runtimes, list_devices, open_device
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.pipeline import Pipeline, Range, Totals
from hashfleet_kernels.search.plan import Searcher, load_plan
from hashfleet_kernels.search.selftest import self_test

_WARM_UP_S = 0.1
_TIMING_S = 0.2


def load_searcher(address: str, config: KernelConfig, *, profile: bool = False) -> Searcher:
    """Open the device, compile the algorithm and pass its known-answer test, or raise DeviceError."""
    listed = cpu_runtimes() if address == CPU else list_devices(config.backend)
    failures: list[DeviceError] = []
    # The CPU may have several runtimes, and one that fails is passed over for the next.
    for info in (info for info in listed if address_of(info) == address):
        try:
            return _load_on(info, config, profile)
        except OutOfDeviceMemory:
            raise
        except DeviceError as error:
            # What a worker prints goes to the agent's debug log. The notes hold a compiler's output.
            print(*getattr(error, "__notes__", ()), f"{info.driver}: {error}", sep="\n", file=sys.stderr)
            failures.append(error)
    raise failures[0] if failures else DeviceError(f"the {config.backend} driver no longer lists {address}")


def _load_on(info: DeviceInfo, config: KernelConfig, profile: bool) -> Searcher:
    algorithm = ALGORITHMS[config.algorithm]
    plan = load_plan(algorithm)
    searcher = plan.open(open_device(info), config.knobs, profile=profile)
    self_test(algorithm, plan, searcher)
    return searcher


def time_searcher(algorithm: Algorithm, searcher: Searcher) -> Ready:
    pipeline: Pipeline[None] = Pipeline(algorithm, searcher)
    work = algorithm.sample_work(Random(0))
    offered = Range(work, 0, 256**work.extranonce.size * algorithm.nonces_per_extranonce, 0, None)
    started_at = time.monotonic()
    timed, positions = Totals(), 0
    while (is_timing := timed.elapsed_s < _TIMING_S) or not pipeline.is_idle:
        while is_timing and pipeline.has_room:
            offered = offered.after(pipeline.submit(offered).count)
        finished = pipeline.wait()
        if time.monotonic() - started_at > _WARM_UP_S:
            timed += finished.totals
            positions += finished.result.positions_done
    # Positions, because the few nonces that a slow solver gets through here may hold no solution.
    rate = positions * algorithm.work_per_position / timed.elapsed_s
    return Ready(rate, timed.elapsed_s / timed.launches, dict(searcher.knobs))

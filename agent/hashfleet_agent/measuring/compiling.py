"""Compiling kernels ahead of their use, on every core.

One Equihash layout takes several seconds to compile, so a race that compiled its candidates in turn would
run out of time after two or three. Compilers release Python's lock, and leave their results in the cache.
"""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from hashfleet_agent.worker.loading import open_at
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.backends.base import DeviceError, Source
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan

# Each compilation takes about 100 MB of the host's memory.
_MOST_THREADS = 8


def _key(source: Source) -> tuple[str, tuple[str, ...]]:
    return source.text, source.options()


class BackgroundCompiler:
    """Compiles the slow programs of several KernelConfigs on other threads, in the order given."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        self._started: list[tuple[KernelConfig, list[Future[object]]]] = []

    def start(self, address: str, configs: Sequence[KernelConfig]) -> None:
        device = open_at(address, configs[0].backend)
        by_source: dict[object, Future[object]] = {}
        for config in configs:
            plan = load_plan(ALGORITHMS[config.algorithm])
            try:
                sources = plan.slow_sources(device, {**config.raced_knobs, **config.knobs})
            except DeviceError:
                # Loading it will meet the same error, and report it.
                continue
            for source in sources:
                if _key(source) not in by_source:
                    by_source[_key(source)] = self._threads.submit(device.compile, source)
            self._started.append((config, [by_source[_key(source)] for source in sources]))

    def wait_for(self, config: KernelConfig) -> None:
        """Wait until the programs of `config` are in the cache, if they are being compiled."""
        wait([future for started, futures in self._started if started == config for future in futures])

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

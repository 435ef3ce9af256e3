"""A worker process: it loads a kernel, tests and times it, and mines. What it prints is the worker log."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

from hashfleet_agent.children import ParentChannel, connect_to_parent
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.worker.leases import LaunchLog
from hashfleet_agent.worker.loading import load_kernel, time_kernel
from hashfleet_agent.worker.messages import DEVICE_ERRORS, Failure, Start
from hashfleet_agent.worker.miner import Miner

CPU_NICENESS = 10


def _lower_priority() -> None:
    """Keep mining on the CPU from slowing the agent or the GPUs' workers. Each thread has a priority."""
    niceness = max(os.nice(0), CPU_NICENESS)
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


def _return_freed_memory() -> None:
    """Give the system back the heap that compiling and testing have freed, which glibc would keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _work(start: Start, channel: ParentChannel) -> None:
    config = start.config
    launch_log = LaunchLog(start.launch_log) if start.launch_log else None
    kernel = load_kernel(start.address, config)
    ready = time_kernel(kernel)
    print(f"{config.algorithm} on {config.backend} passed its self-test, with knobs {ready.knobs}")
    _return_freed_memory()
    channel.send(ready)
    if start.address == CPU:
        _lower_priority()
    Miner(kernel.algorithm, kernel.searcher, channel, launch_log, ready.default_launch_ms).run()


def main() -> None:
    channel = connect_to_parent()
    if not isinstance(start := channel.receive(), Start):
        return
    try:
        _work(start, channel)
    except DEVICE_ERRORS as error:
        print(error)
        channel.send(Failure.from_error(error))
        sys.exit(1)


if __name__ == "__main__":
    main()

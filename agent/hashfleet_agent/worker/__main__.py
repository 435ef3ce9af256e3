"""A worker's life: load, self-test, time itself, mine. What it prints is the worker log."""

import faulthandler
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from hashfleet_agent.children import bind_to_parent
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.worker.launch_log import LaunchLog
from hashfleet_agent.worker.loading import load_searcher, time_searcher
from hashfleet_agent.worker.mailbox import Mailbox
from hashfleet_agent.worker.messages import Failure, Start
from hashfleet_agent.worker.miner import Miner
from hashfleet_kernels.backends.base import DeviceError, OutOfDeviceMemory
from hashfleet_kernels.knobs import KnobError
from hashfleet_kernels.registry import ALGORITHMS

CPU_NICENESS = 10


def _give_way() -> None:
    """Mining on the CPU must not slow the agent, or the GPUs' workers. Each thread has a priority."""
    niceness = max(os.nice(0), CPU_NICENESS)
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


def _work(start: Start, mailbox: Mailbox) -> None:
    algorithm = ALGORITHMS[start.config.algorithm]
    launch_log = LaunchLog(start.launch_log) if start.launch_log else None
    searcher = load_searcher(start.address, start.config)
    ready = time_searcher(algorithm, searcher)
    print(f"{algorithm.name} on {start.config.backend} passed its self-test, with knobs {ready.knobs}")
    mailbox.send(ready)
    if start.address == CPU:
        _give_way()
    Miner(algorithm, searcher, mailbox, launch_log).run()


def main() -> None:
    (descriptor,) = bind_to_parent()
    faulthandler.enable()
    mailbox = Mailbox(socket.socket(fileno=int(descriptor)))
    if not isinstance(start := mailbox.next(), Start):
        return
    try:
        _work(start, mailbox)
    except (DeviceError, KnobError, OSError) as error:
        print(error)
        mailbox.send(Failure(str(error), lacks_memory=isinstance(error, OutOfDeviceMemory)))
        sys.exit(1)


if __name__ == "__main__":
    main()

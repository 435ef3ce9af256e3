"""The agent's end of a worker process."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path

from hashfleet_agent.children import ChildProcess, Stop
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.timeouts import Timeouts
from hashfleet_agent.worker.messages import Failure, FromWorker, KernelConfig, Ready, Start

STOP_GRACE_S = 1.5


class WorkerProcess(ChildProcess):
    """A child process that loads `config` on one device, and then mines as it is ordered."""

    def __init__(
        self,
        device: DiscoveredDevice,
        config: KernelConfig,
        launch_log_folder: Path | None,
        on_message: Callable[[FromWorker], None],
        on_output: Callable[[str], None] = lambda _: None,
    ) -> None:
        super().__init__("hashfleet_agent.worker", device.worker_environment(), on_message, on_output)
        self.id = secrets.randbelow(2**64 - 1) + 1
        self.config = config
        self._is_stopping = False
        launch_log = launch_log_folder / f"{self.id:016x}.jsonl" if launch_log_folder else None
        self.send(Start(device.worker_address, config, launch_log))

    def stop(self) -> None:
        """Let the worker hand in its last results, then end it."""
        if not self._is_stopping:
            self._is_stopping = True
            self.send(Stop())
            asyncio.get_running_loop().call_later(STOP_GRACE_S, self.kill)


async def run_self_test(device: DiscoveredDevice, config: KernelConfig) -> Ready | Failure:
    """Load and test a kernel on one device, in a worker that mines nothing."""
    outcomes: list[Ready | Failure] = []

    def receive(message: FromWorker) -> None:
        if isinstance(message, Ready | Failure):
            outcomes.append(message)
            process.stop()

    process = WorkerProcess(device, config, None, receive)
    deadline = asyncio.get_running_loop().call_later(Timeouts().loading_s, process.kill)
    ending = await process.ended
    deadline.cancel()
    if outcomes:
        return outcomes[0]
    if device.address == CPU and process.has_crashed:
        return await run_self_test(device, config.on_next_runtime())
    return Failure(": ".join(filter(None, (f"its worker {ending}", process.last_output))))

"""One device's self-test, in a worker process that mines nothing."""

import asyncio

from hashfleet_agent.discovery.devices import Device
from hashfleet_agent.supervision.process import WorkerProcess
from hashfleet_agent.supervision.restarts import Timeouts
from hashfleet_agent.worker.messages import Failure, FromWorker, KernelConfig, Ready


async def check_up(device: Device, config: KernelConfig) -> Ready | Failure:
    verdicts: list[Ready | Failure] = []
    output: list[str] = []

    def hear(message: FromWorker) -> None:
        if isinstance(message, Ready | Failure):
            verdicts.append(message)
            process.stop()

    process = WorkerProcess(device, config, None, hear, output.append)
    deadline = asyncio.get_running_loop().call_later(Timeouts().loading_s, process.kill)
    ending = await process.ended
    deadline.cancel()
    return verdicts[0] if verdicts else Failure(": ".join([f"its worker {ending}", *output[-1:]]))

"""One device's self-test, in a worker process that mines nothing."""

import asyncio

from hashfleet_agent.discovery.devices import Device
from hashfleet_agent.supervision.backoff import Patience
from hashfleet_agent.supervision.process import WorkerProcess
from hashfleet_agent.worker.messages import FromWorker, GaveUp, Loadout, Ready


async def check_up(device: Device, loadout: Loadout) -> Ready | GaveUp:
    verdicts: list[Ready | GaveUp] = []
    output: list[str] = []

    def hear(message: FromWorker) -> None:
        if isinstance(message, Ready | GaveUp):
            verdicts.append(message)
            process.stop()

    process = WorkerProcess(device, loadout, None, hear, output.append)
    deadline = asyncio.get_running_loop().call_later(Patience().loading_s, process.kill)
    ending = await process.ended
    deadline.cancel()
    return verdicts[0] if verdicts else GaveUp(": ".join([f"its worker {ending}", *output[-1:]]))

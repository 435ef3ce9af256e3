"""The standby's process, which an agent starts when no coordinator answers and ends when one is back.

It joins the agent's channel and backlog to the coordinator's standby. Neither package imports the other.
"""

import asyncio
import logging
import sys
import threading
from contextlib import closing
from typing import Any

import uvloop

from hashfleet_agent.children import ParentChannel, Stop, connect_to_parent
from hashfleet_agent.standby.backlog import Backlog
from hashfleet_agent.standby.process import PlanChanged, StandbySetup
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.standby.runner import Standby
from hashfleet_proto.v1.agent_pb2 import ConnectRequest


def _messages_of(parent: ParentChannel) -> asyncio.Queue[Any]:
    loop, messages = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def pass_on() -> None:
        message = None
        while not isinstance(message, Stop):
            if (message := parent.receive()) is not None:
                loop.call_soon_threadsafe(messages.put_nowait, message)

    threading.Thread(target=pass_on, daemon=True).start()
    return messages


async def _obey(standby: Standby, messages: asyncio.Queue[Any]) -> None:
    while not isinstance(message := await messages.get(), Stop):
        if isinstance(message, PlanChanged):
            standby.follow(message.document)
        else:
            standby.receive(ConnectRequest.FromString(message))
    await standby.finish()


async def _serve(parent: ParentChannel) -> None:
    messages = _messages_of(parent)
    if not isinstance(setup := await messages.get(), StandbySetup):
        return
    with closing(Backlog(setup.backlog_file)) as backlog:
        standby = Standby(setup.agent, backlog, parent.send)
        tasks = [asyncio.create_task(standby.run()), asyncio.create_task(_obey(standby, messages))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()


def main() -> None:
    parent = connect_to_parent()
    # The agent puts each line in its own log.
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("hashfleet_coordinator").setLevel(logging.INFO)
    logging.getLogger("quic").setLevel(logging.ERROR)
    try:
        uvloop.run(_serve(parent))
    except CoordinatorError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""An agent, from its start to its stop."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hashfleet_agent.errors import AgentError
from hashfleet_agent.host import Host
from hashfleet_agent.link.reconnecting import Link
from hashfleet_agent.options import AgentOptions, FleetAccess
from hashfleet_agent.state_folder import load_key, locked
from hashfleet_proto.protocol import AGENT_NAME_KEY, AGENT_SECRET_KEY

# The hardware is restored meanwhile. With the time that workers get, a stop stays within 5 s.
_FAREWELL_S = 1.5


async def run_agent(
    options: AgentOptions, fleet: AbstractAsyncContextManager[FleetAccess], stop: asyncio.Event
) -> None:
    """Returns once `stop` is set. Raises AgentError for what an operator must mend.

    `fleet` is entered only when the options have proved usable, and is left after the farewell.
    """
    async with AsyncExitStack() as held:
        held.enter_context(locked(options.state_dir))
        identity = {AGENT_NAME_KEY: options.name, AGENT_SECRET_KEY: load_key(options.state_dir)}
        if options.launch_log:
            _prepare_launch_log(options.launch_log)
        host = Host(options)
        farewells: list[Callable[[], Awaitable[None]]] = [host.hardware.stop]
        try:
            await _until(stop, _start(host))
            if not stop.is_set():
                access = await held.enter_async_context(fleet)
                link = Link(access.coordinators, access.token, identity, host)
                linking = asyncio.create_task(link.run())
                farewells.append(partial(_say_farewell, link, linking))
                await _until(stop, _outcome(linking), host.keep_watching(), host.keep_discovering())
        finally:
            await host.stop_workers()
            await asyncio.gather(*(farewell() for farewell in farewells))


async def _start(host: Host) -> None:
    await host.hardware.start()
    await host.discover()


async def _outcome(task: "asyncio.Task[None]") -> None:
    """Cancelling this leaves `task` running."""
    await asyncio.wait([task])
    task.result()


async def _until(stop: asyncio.Event, *work: Coroutine[Any, Any, None]) -> None:
    """Run all of `work` until `stop` is set, or one part returns or raises."""
    tasks = [asyncio.create_task(each) for each in (stop.wait(), *work)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def _say_farewell(link: Link, linking: "asyncio.Task[None]") -> None:
    link.leave()
    if link.is_connected:
        await asyncio.wait([linking], timeout=_FAREWELL_S)
    linking.cancel()
    await asyncio.gather(linking, return_exceptions=True)


def _prepare_launch_log(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise AgentError(
            f"cannot write to --launch-log {folder}: {error.strerror}; give another folder"
        ) from None

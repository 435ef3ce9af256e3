"""Starting an agent, and stopping it so that its cards are left as they were found."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hashfleet_agent.errors import AgentError
from hashfleet_agent.host import Host
from hashfleet_agent.link.reconnecting import Reconnector
from hashfleet_agent.local.server import serving_locally
from hashfleet_agent.options import AgentOptions, FleetAccess
from hashfleet_agent.standby.switch import StandbySwitch
from hashfleet_agent.state_folder import load_key, locked
from hashfleet_agent.upgrades.folder import UpgradeFolder
from hashfleet_agent.upgrades.upgrader import Upgrader
from hashfleet_proto.protocol import AGENT_NAME_KEY, AGENT_SECRET_KEY

# A stop takes under 5 s: the workers end first, and then the cards are put back during the last report.
_STOP_WORKERS_S = 3.0
_LAST_REPORT_S = 1.5


async def run_agent(
    options: AgentOptions,
    fleet: AbstractAsyncContextManager[FleetAccess],
    stop: asyncio.Event,
    upgrades: UpgradeFolder | None = None,
) -> None:
    """Run an agent until `stop` is set, or until an upgrade is staged in `upgrades`.

    Raises AgentError for a problem that the operator must fix.
    `fleet` is entered only after the options have been checked, and is left after the last report.
    """
    async with AsyncExitStack() as held:
        held.enter_context(locked(options.state_dir))
        identity = {AGENT_NAME_KEY: options.name, AGENT_SECRET_KEY: load_key(options.state_dir)}
        if options.launch_log:
            _prepare_launch_log(options.launch_log)
        host = Host(options)
        held.enter_context(host.recent_log.recording())
        await held.enter_async_context(serving_locally(host, options))
        last_steps: list[Callable[[], Awaitable[None]]] = [host.hardware.stop]
        try:
            await _until(stop, _start(host))
            if not stop.is_set():
                access = await held.enter_async_context(fleet)
                switch = StandbySwitch(host, options, access.token)
                upgrader = Upgrader(switch, upgrades, access, identity)
                reconnector = Reconnector(
                    access.coordinators, access.token, identity, upgrader, switch.note_end
                )
                connection = asyncio.create_task(reconnector.run())
                last_steps.append(partial(_send_last_report, reconnector, connection, switch))
                await _until(
                    stop,
                    _result_of(connection),
                    upgrader.run(),
                    switch.run(),
                    host.keep_watching(),
                    host.keep_discovering(),
                )
        finally:
            await _finish_despite_cancelling(_shut_down(host, last_steps))


async def _shut_down(host: Host, last_steps: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """End the workers and take the last steps. No step's failure keeps the cards from being put back."""
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(host.stop_workers(), _STOP_WORKERS_S)
    finally:
        results = await asyncio.gather(*(step() for step in last_steps), return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


async def _finish_despite_cancelling(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` to its end. A cancellation that arrives meanwhile is raised afterwards."""
    task, cancellation = asyncio.create_task(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation


async def _start(host: Host) -> None:
    await host.hardware.start()
    await host.discover()


async def _result_of(task: "asyncio.Task[None]") -> None:
    """Wait for a task, and raise what it raised. Cancelling this leaves the task running."""
    await asyncio.wait([task])
    task.result()


async def _until(stop: asyncio.Event, *work: Coroutine[Any, Any, None]) -> None:
    """Run all of `work` until `stop` is set or any coroutine ends."""
    tasks = [asyncio.create_task(each) for each in (stop.wait(), *work)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def _send_last_report(
    reconnector: Reconnector, connection: "asyncio.Task[None]", switch: StandbySwitch
) -> None:
    reconnector.leave()
    if reconnector.is_connected and not switch.is_alone:
        await asyncio.wait([connection], timeout=_LAST_REPORT_S)
    connection.cancel()
    await asyncio.gather(connection, return_exceptions=True)
    await switch.stop(_LAST_REPORT_S)


def _prepare_launch_log(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise AgentError(
            f"cannot write to --launch-log {folder}: {error.strerror}; give another folder"
        ) from None

"""The `hashfleet up` command, which runs a coordinator and an agent together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from hashfleet.application import examples
from hashfleet.commands.agent import LabelOption, LaunchLogOption, NameOption, OnCardLostOption
from hashfleet.commands.coordinator import run_fitted_to_a_fleet, with_coordinator_options
from hashfleet.failures import CommandError
from hashfleet.options import AllowTuningOption, CeilingOption, DevicesOption, seconds
from hashfleet.pool_flags import with_pool_flags
from hashfleet_agent.errors import NO_USABLE_GPU
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.options import AgentOptions, FleetAccess, host_name, parse_labels
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DEVICE_STATE_STARTING
from hashfleet_proto.v1.fleet_pb2 import DeviceView

if TYPE_CHECKING:
    from hashfleet_coordinator.queries.fleet import FleetQueries

_MINING_CHECK_S = 0.2

UP_EXAMPLES = examples(
    "hashfleet up",
    "hashfleet up --algorithm decred --duration 30s",
    "hashfleet up --pool quic://127.0.0.1:9833 --password-file miner-auth-token \\",
    "    --cert-sha256-file miner-tls-cert-sha256",
)


@with_pool_flags
@with_coordinator_options
def up(
    startup: StartupConfiguration,
    options: CoordinatorOptions,
    devices: DevicesOption = None,
    duration: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="TIME", help="Stop after this long. Exits 1 if nothing mined."),
    ] = None,
    name: NameOption = None,
    label: LabelOption = None,
    allow_tuning: AllowTuningOption = False,
    ceiling: CeilingOption = None,
    launch_log: LaunchLogOption = None,
    on_card_lost: OnCardLostOption = "",
    no_cpu_fallback: Annotated[
        bool,
        typer.Option("--no-cpu-fallback", help="With no usable GPU, wait for one and leave the CPU idle."),
    ] = False,
) -> None:
    """Run a coordinator and an agent on this host. With no pool, mine practice work."""
    from hashfleet.live_view import showing_progress
    from hashfleet_agent.run import run_agent
    from hashfleet_coordinator.coordinator import run_coordinator

    agent = AgentOptions(
        state_dir=options.state_dir,
        name=name or host_name(),
        labels=parse_labels(label or ()),
        devices=devices,
        cpu_fallback=not no_cpu_fallback,
        tuning=TuningOptions.from_flags(allow_tuning, ceiling),
        launch_log=launch_log,
        on_card_lost=on_card_lost.strip(),
    )

    # Validate the agent's flags first, because the coordinator stores its pool flags as soon as it starts.
    @asynccontextmanager
    async def own_coordinator(stop: asyncio.Event) -> AsyncIterator[FleetAccess]:
        async with run_coordinator(options, startup) as coordinator, showing_progress(coordinator.queries):
            if duration is not None:
                timers.append(asyncio.create_task(_stop_after(duration, stop, coordinator.queries)))
            try:
                yield FleetAccess([coordinator.address], coordinator.credentials.join_token)
            finally:
                for timer in timers:
                    timer.cancel()

    timers: list[asyncio.Task[str]] = []
    run_fitted_to_a_fleet(lambda stop: run_agent(agent, own_coordinator(stop), stop))
    # A run that its owner interrupted is no failure.
    for timer in timers:
        if not timer.cancelled() and (reason := timer.result()):
            raise CommandError(f"nothing was mined in {duration:g} s: {reason}")


async def _stop_after(duration_s: float, stop: asyncio.Event, queries: "FleetQueries") -> str:
    """Set `stop` when the time is up. Return why no device has mined, or an empty string if one has."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + duration_s
    try:
        while True:
            devices = await queries.devices(own_only=True)
            if any(device.state == DEVICE_STATE_MINING for device in devices):
                await asyncio.sleep(deadline - loop.time())
                return ""
            if loop.time() >= deadline:
                return _why_idle(devices[0]) if devices else await _why_no_device(queries)
            await asyncio.sleep(min(_MINING_CHECK_S, deadline - loop.time()))
    finally:
        stop.set()


async def _why_no_device(queries: "FleetQueries") -> str:
    if any(agent.connected for agent in await queries.agents(own_only=True)):
        return NO_USABLE_GPU
    return "no device had joined; give a longer --duration"


def _why_idle(device: DeviceView) -> str:
    reason = device.reason or "it was given no work"
    if device.state == DEVICE_STATE_STARTING:
        # A device that keeps failing is also starting, each time that it is tried again.
        reason = device.detail.last_error or "it was still starting; give a longer --duration"
    return f"{device.agent}/{device.info.address}: {reason}"


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=UP_EXAMPLES)(up)

"""`hashfleet up`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.commands.agent import LabelOption, LaunchLogOption, NameOption
from hashfleet.commands.coordinator import run_fitted_to_a_fleet, with_coordinator_options
from hashfleet.options import DevicesOption, seconds
from hashfleet.pool_flags import with_pool_flags
from hashfleet.tuning_options import AllowTuningOption, CeilingOption
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.options import AgentOptions, FleetAccess, host_name, parse_labels
from hashfleet_coordinator.config.startup import StartupConfiguration
from hashfleet_coordinator.options import CoordinatorOptions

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
        float | None, typer.Option(parser=seconds, metavar="TIME", help="Stop after this long.")
    ] = None,
    name: NameOption = None,
    label: LabelOption = None,
    allow_tuning: AllowTuningOption = False,
    ceiling: CeilingOption = None,
    launch_log: LaunchLogOption = None,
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
        cpu_fallback=True,
        tuning=TuningOptions.from_flags(allow_tuning, ceiling),
        launch_log=launch_log,
    )

    # A coordinator stores its pool flags as it starts, so the agent's flags are judged first.
    @asynccontextmanager
    async def own_coordinator(stop: asyncio.Event) -> AsyncIterator[FleetAccess]:
        async with run_coordinator(options, startup) as coordinator, showing_progress(coordinator.queries):
            if duration is not None:
                asyncio.get_running_loop().call_later(duration, stop.set)
            yield FleetAccess([coordinator.address], coordinator.credentials.join_token)

    run_fitted_to_a_fleet(lambda stop: run_agent(agent, own_coordinator(stop), stop))

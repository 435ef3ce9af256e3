"""`coordinatorctl agents`, `devices`, `pools` and `leases`."""

import logging
from typing import Annotated

import typer

from hashfleet import fleet_rows as rows
from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.listing import Format, FormatOption, WatchOption, show
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub

DEVICES_EXAMPLES = examples(
    "coordinatorctl devices --watch", "coordinatorctl devices --format csv > devices.csv"
)
POOLS_EXAMPLES = examples("coordinatorctl pools", "coordinatorctl pools --format json")
LEASES_EXAMPLES = examples("coordinatorctl leases", "coordinatorctl leases --watch")

log = logging.getLogger(__name__)

agents_app = typer.Typer(
    rich_markup_mode=None, epilog=examples("coordinatorctl agents", "coordinatorctl agents forget rig-7")
)


def list_agents(connection: Connection) -> list[pb.AgentView]:
    return list(
        connection.call(FleetServiceStub(connection.channel).ListAgents, pb.ListAgentsRequest()).agents
    )


def list_devices(connection: Connection, agent: str = "") -> list[pb.DeviceView]:
    request = pb.ListDevicesRequest(agent=agent)
    return list(connection.call(FleetServiceStub(connection.channel).ListDevices, request).devices)


def list_pools(connection: Connection) -> list[pb.PoolView]:
    return list(connection.call(FleetServiceStub(connection.channel).ListPools, pb.ListPoolsRequest()).pools)


def _list_leases(connection: Connection) -> list[pb.LeaseView]:
    return list(
        connection.call(FleetServiceStub(connection.channel).ListLeases, pb.ListLeasesRequest()).leases
    )


@agents_app.callback(invoke_without_command=True)
def agents(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the enrolled agents, or forget one."""
    if context.invoked_subcommand is None:
        connection = connection_of(context)
        blank = rows.agent_row(pb.AgentView())
        show(
            lambda: map(rows.agent_row, list_agents(connection)),
            rows.AGENT_COLUMNS,
            output_format,
            watch,
            blank,
        )


@agents_app.command(epilog=examples("coordinatorctl agents forget rig-7"))
def forget(context: typer.Context, name: Annotated[str, typer.Argument(help="The agent's name.")]) -> None:
    """Drop an agent and its devices, and free its name. Its history stays."""
    connection = connection_of(context)
    was_connected = any(agent.name == name and agent.connected for agent in list_agents(connection))
    connection.call(FleetServiceStub(connection.channel).ForgetAgent, pb.ForgetAgentRequest(name=name))
    print(f"forgot agent {name}")
    if was_connected:
        log.warning("it is still running and will enrol again; stop it first, or use `tokens revoke --agent`")


def devices(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List every device, with its claimed and its verified rate."""
    connection = connection_of(context)
    blank = rows.device_row(pb.DeviceView())
    show(
        lambda: map(rows.device_row, list_devices(connection)),
        rows.DEVICE_COLUMNS,
        output_format,
        watch,
        blank,
    )


def pools(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List each coordinator's pools, with their states and verdicts."""
    connection = connection_of(context)
    blank = rows.pool_row(pb.PoolView())
    show(lambda: map(rows.pool_row, list_pools(connection)), rows.POOL_COLUMNS, output_format, watch, blank)


def leases(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the extranonce ranges that workers hold."""
    connection = connection_of(context)
    blank = rows.lease_row(pb.LeaseView())
    show(
        lambda: map(rows.lease_row, _list_leases(connection)), rows.LEASE_COLUMNS, output_format, watch, blank
    )

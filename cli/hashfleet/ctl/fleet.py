"""`coordinatorctl agents`, `devices`, `pools` and `leases`, and the calls that read the fleet."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from hashfleet import display
from hashfleet.application import examples
from hashfleet.ctl.connection import CALL_TIMEOUT_S, Connection, CoordinatorTooOld, connection_of
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, print_rows, show
from hashfleet_coordinator.errors import did_you_mean
from hashfleet_coordinator.queries import rows
from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, number_devices
from hashfleet_proto.protocol import MAX_LOG_LINES
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub
from hashfleet_proto.v1.tasks_pb2 import ReadAgentLogRequest
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceStub

if TYPE_CHECKING:
    from hashfleet_coordinator.config.selectors import Selector

DEVICES_EXAMPLES = examples(
    "coordinatorctl devices --watch",
    "coordinatorctl devices rig7",
    "coordinatorctl devices 'model=*4090*' --format csv > devices.csv",
)
POOLS_EXAMPLES = examples("coordinatorctl pools", "coordinatorctl pools --format json")
LEASES_EXAMPLES = examples("coordinatorctl leases", "coordinatorctl leases --watch")

log = logging.getLogger(__name__)

FilterArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SELECTOR]",
        help="Only these: AGENT, AGENT/DEVICE, AGENT/NUMBER, or match keys as K=V. Each takes globs.",
    ),
]


def list_agents(connection: Connection) -> list[pb.AgentView]:
    return list(
        connection.call(FleetServiceStub(connection.channel).ListAgents, pb.ListAgentsRequest()).agents
    )


def list_devices(connection: Connection, agent: str = "") -> list[pb.DeviceView]:
    request = pb.ListDevicesRequest(agent=agent)
    views = list(connection.call(FleetServiceStub(connection.channel).ListDevices, request).devices)
    # A coordinator of version 0.1.0 gives no numbers.
    if views and not views[0].HasField("number"):
        number_devices(views)
    return views


def list_pools(connection: Connection) -> list[pb.PoolView]:
    return list(connection.call(FleetServiceStub(connection.channel).ListPools, pb.ListPoolsRequest()).pools)


def _list_leases(connection: Connection) -> list[pb.LeaseView]:
    return list(
        connection.call(FleetServiceStub(connection.channel).ListLeases, pb.ListLeasesRequest()).leases
    )


def fetch_snapshot(connection: Connection, timeout_s: float = CALL_TIMEOUT_S) -> FleetSnapshot:
    """Read the whole fleet. A coordinator of version 0.1.0 knows no problems, so they are worked out here."""
    service = FleetServiceStub(connection.channel)
    with suppress(CoordinatorTooOld):
        response = connection.call(service.GetSnapshot, pb.GetSnapshotRequest(), timeout_s)
        return FleetSnapshot.from_response(response, time.time())
    coordinators = connection.call(service.ListCoordinators, pb.ListCoordinatorsRequest()).coordinators
    listings = (list_agents(connection), list_devices(connection), list_pools(connection))
    return diagnose(FleetSnapshot(list(coordinators), *listings, taken_at=time.time()))


def list_problems(connection: Connection) -> Sequence[Problem]:
    with suppress(CoordinatorTooOld):
        response = connection.call(
            FleetServiceStub(connection.channel).ListProblems, pb.ListProblemsRequest()
        )
        return [Problem.from_view(view) for view in response.problems]
    return fetch_snapshot(connection).problems


def _rate_column(key: str) -> Column:
    return Column(key, "rate", lambda row: display.rate(row[key], row["unit"]) if row[key] else "-")


def _verified_rate(row: Row) -> str:
    error = row["verified_rate_error"] / row["verified_rate"]
    return f"{display.rate(row['verified_rate'], row['unit'])} ±{error:.0%}"


def _rig_rates(row: Row) -> str:
    rates = (f"{display.rate(rate, row['units'][name])} {name}" for name, rate in row["rates"].items())
    return ", ".join(rates) or "-"


_POWER_COLUMN = Column("power_w", "power", lambda row: f"{row['power_w']:.0f} W")
AGENT_COLUMNS = (
    Column("agent"),
    Column("state"),
    Column("devices", "mining", lambda row: f"{row['devices_mining']} of {row['devices']}"),
    Column("rates", "rate", _rig_rates),
    _POWER_COLUMN,
    Column(
        "temperature_c", "hottest", lambda row: f"{row['temperature_c']:.0f} °C (#{row['hottest_number']})"
    ),
    Column("worker_name", "worker"),
    *map(Column, ("since", "version", "commit", "address", "labels")),
)
DEVICE_COLUMNS = (
    Column("name", "device"),
    Column("number", "#"),
    Column("model", render=lambda row: row["model"][:28]),
    *map(Column, ("state", "pool", "backend")),
    _rate_column("claimed_rate"),
    Column("verified_rate", "verified", _verified_rate),
    _POWER_COLUMN,
    Column("temperature_c", "temp", lambda row: f"{row['temperature_c']:.0f} °C"),
    Column("note"),
)
POOL_COLUMNS = (
    *map(Column, ("pool", "algorithm", "state", "devices")),
    _rate_column("rate"),
    Column("job_age_s", "job age", lambda row: display.duration(row["job_age_s"])),
    Column("difficulty", render=lambda row: display.scaled(row["difficulty"])),
    Column("shares", render=lambda row: rows.describe_shares(row["shares"])),
    Column("login"),
    Column("note"),
)
LEASE_COLUMNS = tuple(map(Column, ("lease", "agent", "device", "space", "first", "extranonces", "granted")))


class _AgentsGroup(TyperGroup):
    """Runs `agents list` unless the first word names another subcommand, so that `agents rig7` works."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["list", *args])


agents_app = typer.Typer(
    cls=_AgentsGroup,
    rich_markup_mode=None,
    subcommand_metavar="[SELECTOR | COMMAND]",
    epilog=examples("coordinatorctl agents", "coordinatorctl agents remove rig-7"),
)


@agents_app.callback(invoke_without_command=True)
def agents(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the rigs, or those that a selector such as site=garage names, or add, upgrade or drop rigs."""
    if context.invoked_subcommand is None:
        show_agents(context, None, output_format, watch)
    else:
        # Flags that come before a selector count as well as those that follow it.
        context.default_map = {"list": {"output_format": output_format, "watch": watch}}


@agents_app.command("list", epilog=examples("coordinatorctl agents list site=garage"))
def show_agents(
    context: typer.Context,
    selector: FilterArgument = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List the rigs, with each one's rate, watts and hottest card. The word "list" may be left out."""
    connection = connection_of(context)

    def fetch() -> list[Row]:
        fleet = FleetSnapshot(agents=list_agents(connection), devices=list_devices(connection))
        if not selector:
            return rows.agent_rows(fleet)
        wanted = parse_selector(selector)
        chosen = wanted.select_agents(fleet.agents, fleet.devices)
        _warn_of_unmatched_in(wanted, fleet.devices, fleet.agents)
        return rows.agent_rows(replace(fleet, agents=chosen))

    show(fetch, AGENT_COLUMNS, output_format, watch, rows.agent_row(pb.AgentView()))


@agents_app.command(epilog=examples("coordinatorctl agents forget rig-7"))
def forget(context: typer.Context, name: Annotated[str, typer.Argument(help="The agent's name.")]) -> None:
    """Drop an agent and its devices, and free its name. Its history stays."""
    connection = connection_of(context)
    was_connected = any(agent.name == name and agent.connected for agent in list_agents(connection))
    connection.call(FleetServiceStub(connection.channel).ForgetAgent, pb.ForgetAgentRequest(name=name))
    print(f"forgot agent {name}")
    if was_connected:
        log.warning("it is still running and will enrol again; to retire it, use `agents remove`")


@agents_app.command(epilog=examples("coordinatorctl agents remove rig-7"))
def remove(context: typer.Context, name: Annotated[str, typer.Argument(help="The agent's name.")]) -> None:
    """Retire an agent for good, even one that still runs and holds a join token. Its history stays."""
    connection = connection_of(context)
    connection.call(FleetServiceStub(connection.channel).RemoveAgent, pb.RemoveAgentRequest(name=name))
    print(f"removed agent {name}; `coordinatorctl agents forget {name}` would let it join again")


@agents_app.command(
    epilog=examples("coordinatorctl agents logs rig-7", "coordinatorctl agents logs rig-7 --lines 500")
)
def logs(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The agent's name.")],
    lines: Annotated[int, typer.Option(min=1, max=MAX_LOG_LINES, help="How many lines to show.")] = 100,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Show the end of a connected agent's log."""
    connection = connection_of(context)
    answer = connection.call(
        TaskServiceStub(connection.channel).ReadAgentLog, ReadAgentLogRequest(agent=name)
    )
    log_rows = map(rows.log_row, answer.lines[-lines:])
    print_rows(log_rows, [Column("time"), Column("level"), Column("message")], output_format)


def parse_selector(selector: list[str]) -> "Selector":
    # Selectors need pydantic and NumPy, which are slow to load, so only a command that has one pays for them.
    from hashfleet_coordinator.config.selectors import Selector

    return Selector.parse(",".join(selector))


def warn_of_unmatched(connection: Connection, selector: str, *, selects_agents: bool = False) -> None:
    """Warn of each name in a list that fits nothing. A single such name is an error instead."""
    if "," in selector:
        agents = list_agents(connection) if selects_agents else None
        _warn_of_unmatched_in(parse_selector([selector]), list_devices(connection), agents)


def _warn_of_unmatched_in(
    selector: "Selector", views: Sequence[pb.DeviceView], agents: Sequence[pb.AgentView] | None = None
) -> None:
    from hashfleet_coordinator.config.selectors import names_in

    sought, listing = ("device", "devices") if agents is None else ("agent or device", "agents")
    known = names_in(views) | {agent.name for agent in agents or ()}
    for part in map(display.plain, selector.unmatched_parts(views, agents or ())):
        hint = display.plain(did_you_mean(part, known))
        log.warning('no %s matches "%s"; %s`coordinatorctl %s` lists them', sought, part, hint, listing)


def devices(
    context: typer.Context,
    selector: FilterArgument = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List the devices, each with its number, its claimed rate and its verified rate."""
    connection = connection_of(context)

    def fetch() -> list[Row]:
        views = list_devices(connection)
        if not selector:
            return list(map(rows.device_row, views))
        wanted = parse_selector(selector)
        chosen = wanted.select(views)
        _warn_of_unmatched_in(wanted, views)
        return list(map(rows.device_row, chosen))

    show(fetch, DEVICE_COLUMNS, output_format, watch, rows.device_row(pb.DeviceView()))


def pools(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List each coordinator's pools, with their states, their verdicts and the login that they pay."""
    connection = connection_of(context)
    blank = rows.pool_row(pb.PoolView())
    show(lambda: map(rows.pool_row, list_pools(connection)), POOL_COLUMNS, output_format, watch, blank)


def leases(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the extranonce ranges that workers hold."""
    connection = connection_of(context)
    blank = rows.lease_row(pb.LeaseView())
    show(lambda: map(rows.lease_row, _list_leases(connection)), LEASE_COLUMNS, output_format, watch, blank)

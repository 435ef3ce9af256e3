"""`coordinatorctl status`."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Self

import typer

from hashfleet import display
from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.fleet import list_agents, list_devices, list_pools
from hashfleet.failures import CommandError
from hashfleet.fleet_rows import describe_shares, pool_note, rates_by_algorithm, state_name
from hashfleet.listing import Format, FormatOption, Row, WatchOption, print_rows, repeat_while_watching
from hashfleet.options import seconds
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub

STATUS_EXAMPLES = examples(
    "coordinatorctl status",
    "coordinatorctl status --check --expect-devices 6 --expect-backend cuda --within 2m",
)

_IDLE_ON_PURPOSE = (
    device_pb2.DEVICE_STATE_PAUSED,
    device_pb2.DEVICE_STATE_YIELDING,
    device_pb2.DEVICE_STATE_MEASURING,
)
_MOST_NAMED = 10
_RECHECK_S = 1


def _trouble(device: pb.DeviceView) -> str:
    """Empty for a device that is mining, or idle on purpose."""
    if device.state == device_pb2.DEVICE_STATE_MINING or device.state in _IDLE_ON_PURPOSE:
        return ""
    reason = f": {device.reason}" if device.reason else ""
    return f"{device.agent}/{device.info.address} is {state_name(device.state)}{reason}"


def _problem(coordinator: pb.CoordinatorView) -> str:
    return f"coordinator {coordinator.name}: {coordinator.problem}"


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_NAMED
    return lines[:_MOST_NAMED] + [f"and {more} more; see `coordinatorctl devices`"] * (more > 0)


@dataclass(frozen=True)
class _Status:
    coordinators: list[pb.CoordinatorView]
    agents: list[pb.AgentView]
    devices: list[pb.DeviceView]
    pools: list[pb.PoolView]

    @classmethod
    def fetch(cls, connection: Connection) -> Self:
        answer = connection.call(
            FleetServiceStub(connection.channel).ListCoordinators, pb.ListCoordinatorsRequest()
        )
        return cls(
            list(answer.coordinators),
            list_agents(connection),
            list_devices(connection),
            list_pools(connection),
        )

    @property
    def mining(self) -> list[pb.DeviceView]:
        return [device for device in self.devices if device.state == device_pb2.DEVICE_STATE_MINING]

    @property
    def problems(self) -> list[str]:
        of_coordinators = [_problem(each) for each in self.coordinators if each.problem]
        return of_coordinators + _first_few(list(filter(None, map(_trouble, self.devices))))

    def row(self) -> Row:
        watts = [each.telemetry.power_w for each in self.devices if each.telemetry.HasField("power_w")]
        return {
            "coordinators": len(self.coordinators),
            "agents": len(self.agents),
            "agents_connected": sum(agent.connected for agent in self.agents),
            "devices": len(self.devices),
            "devices_mining": len(self.mining),
            "device_states": dict(Counter(state_name(device.state) for device in self.devices)),
            "rates": {name: rate for name, (rate, _) in rates_by_algorithm(self.devices).items()},
            "power_w": sum(watts) if watts else None,
            "shares": dict(sum((Counter(dict(pool.shares)) for pool in self.pools), Counter[str]())),
            "blocks_submitted": sum(pool.blocks_submitted for pool in self.pools),
            "problems": self.problems,
        }

    def lines(self) -> list[tuple[str, str]]:
        row = self.row()
        lines = [
            *(("coordinator", f"{each.name} {each.version}") for each in self.coordinators),
            ("agents", f"{row['agents_connected']} of {row['agents']} connected"),
            (
                "devices",
                ", ".join(f"{count} {state}" for state, count in row["device_states"].items()) or "none",
            ),
            *(
                ("rate", f"{name} {display.rate(*rate)}")
                for name, rate in rates_by_algorithm(self.devices).items()
            ),
        ]
        if row["power_w"] is not None:
            lines.append(("power", display.scaled(row["power_w"], "W")))
        for pool in self.pools:
            # Each coordinator has connections of its own to a pool.
            where = f" on {pool.coordinator}" if len(self.coordinators) > 1 else ""
            parts = (
                f"{pool.name} is {pool.state}{where}",
                f"shares: {describe_shares(pool.shares)}",
                pool_note(pool),
            )
            lines.append(("pool", "; ".join(filter(None, parts))))
        return lines + [("problem", problem) for problem in self.problems]

    def shortfalls(self, devices: int | None, backend: str | None) -> list[str]:
        mining = self.mining
        found = [
            f"{device.agent}/{device.info.address} is on {device.backend}, not {backend}"
            + (f": {device.detail.backend_reason}" if device.detail.backend_reason else "")
            for device in mining
            if backend and device.backend != backend.lower()
        ]
        is_short = len(mining) < (1 if devices is None else devices)
        if devices is None or is_short:
            # The devices of a coordinator that did not answer are not listed, whatever their state.
            found += (_problem(each) for each in self.coordinators if not each.HasField("started"))
            found += filter(None, map(_trouble, self.devices))
        count = f"devices mining: {len(mining)}; expected: {devices or 'at least 1'}"
        return [count] * is_short + _first_few(found)


def _print(status: _Status, output_format: Format) -> None:
    if output_format is Format.TABLE:
        for topic, text in status.lines():
            print(f"{topic:12} {display.plain(text)}")
    else:
        print_rows([status.row()], (), output_format)


def _await_health(
    connection: Connection, devices: int | None, backend: str | None, within_s: float
) -> _Status:
    give_up = time.monotonic() + within_s
    while time.monotonic() < give_up:
        try:
            if not (status := _Status.fetch(connection)).shortfalls(devices, backend):
                return status
        except CommandError:
            # The coordinator may still be starting, and may come up on another port.
            connection = Connection(connection.given_address, connection.token_file, connection.state_dir)
        time.sleep(_RECHECK_S)
    return _Status.fetch(connection)


def status(
    context: typer.Context,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Exit 1 unless a device mines, and all do that are not idle on purpose."
        ),
    ] = False,
    expect_devices: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Check instead that at least N devices mine.")
    ] = None,
    expect_backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check also that they mine on cuda, or on opencl.")
    ] = None,
    within: Annotated[
        float | None, typer.Option(parser=seconds, metavar="TIME", help="Keep checking for up to this long.")
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Say whether the fleet is earning, and what is wrong with it."""
    connection = connection_of(context)
    if not (check or expect_devices or expect_backend or within):
        repeat_while_watching(watch, lambda: _print(_Status.fetch(connection), output_format))
        return
    found = _await_health(connection, expect_devices, expect_backend, within or 0)
    _print(found, output_format)
    if shortfalls := found.shortfalls(expect_devices, expect_backend):
        raise CommandError("\n  ".join(["the check failed:", *shortfalls]))

"""`coordinatorctl status` and `coordinatorctl problems`: whether the fleet earns, and what is wrong."""

import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from hashfleet import display
from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.fleet import fetch_snapshot, list_problems
from hashfleet.failures import CommandError
from hashfleet.listing import Format, FormatOption, WatchOption, print_rows, repeat_while_watching
from hashfleet.options import seconds
from hashfleet_coordinator.queries import rows
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.profit import profit_summary
from hashfleet_coordinator.queries.snapshot import Earning, FleetSnapshot, device_name, state_name
from hashfleet_proto.v1 import device_pb2

STATUS_EXAMPLES = examples(
    "coordinatorctl status",
    "coordinatorctl status --check --expect-earning",
    "coordinatorctl status --check --expect-devices 6 --expect-backend cuda --within 2m",
)
PROBLEMS_EXAMPLES = examples("coordinatorctl problems", "coordinatorctl problems --format json")

_MINING_OR_IDLE_ON_PURPOSE = (
    device_pb2.DEVICE_STATE_MINING,
    device_pb2.DEVICE_STATE_PAUSED,
    device_pb2.DEVICE_STATE_YIELDING,
    device_pb2.DEVICE_STATE_MEASURING,
)
_EARNING_WORDS = {
    Earning.YES: "yes",
    Earning.PRACTICE: "no: devices mine only practice work",
    Earning.NO: "no: no device is mining",
}
_MOST_NAMED = 10
_RECHECK_S = 1


@dataclass(frozen=True, slots=True)
class Expectations:
    """What `status --check` demands. Problems that leave the devices mining do not fail it."""

    devices: int | None = None
    backend: str | None = None
    earning: bool = False

    def shortfalls(self, fleet: FleetSnapshot) -> list[str]:
        mining = [view for view in fleet.devices if view.state == device_pb2.DEVICE_STATE_MINING]
        found = [
            f"{device_name(view)} is on {view.backend}, not {self.backend}"
            + (f": {view.detail.backend_reason}" if view.detail.backend_reason else "")
            for view in mining
            if self.backend and view.backend != self.backend.lower()
        ]
        is_short = len(mining) < (self.devices or 1)
        if self.devices is None or is_short:
            found += _not_mining(fleet)
        if (more := len(found) - _MOST_NAMED) > 0:
            found[_MOST_NAMED:] = [f"and {more} more; see `coordinatorctl devices`"]
        if is_short:
            found.insert(0, f"devices mining: {len(mining)}; expected: {self.devices or 'at least 1'}")
        if self.earning and fleet.earning is Earning.PRACTICE:
            found.insert(0, "the fleet is not earning: devices mine only practice work")
        return found


def _not_mining(fleet: FleetSnapshot) -> Iterator[str]:
    # A silent coordinator fails the check, because its devices are missing from the list.
    for each in fleet.coordinators:
        if not each.HasField("started"):
            yield f"coordinator {each.name}: {each.problem}"
    for view in fleet.devices:
        if view.state not in _MINING_OR_IDLE_ON_PURPOSE:
            yield f"{device_name(view)} is {state_name(view.state)}" + (
                f": {view.reason}" if view.reason else ""
            )


def _status_lines(fleet: FleetSnapshot) -> Iterator[tuple[str, str]]:
    row, totals = rows.status_row(fleet), fleet.totals
    yield from (("coordinator", f"{each.name} {each.version}") for each in fleet.coordinators)
    yield "earning", _EARNING_WORDS[fleet.earning]
    could_earn = fleet.earning is not Earning.PRACTICE and not all(pool.practice for pool in fleet.pools)
    if could_earn and (summary := profit_summary(fleet)):
        yield "profit", summary + "; `coordinatorctl profit` says why" * ("unknown" in summary)
    yield "agents", f"{row['agents_connected']} of {row['agents']} connected"
    yield "devices", ", ".join(f"{count} {state}" for state, count in totals.states.items()) or "none"
    yield from (("rate", f"{algorithm} {display.rate(*rate)}") for algorithm, rate in totals.rates.items())
    if totals.power_w is not None:
        yield "power", display.scaled(totals.power_w, "W")
    for pool in fleet.pools:
        # Name the coordinator, since each has its own connections to a pool.
        where = f" on {pool.coordinator}" if len(fleet.coordinators) > 1 else ""
        state, shares = f"{pool.name} is {pool.state}{where}", f"shares: {rows.describe_shares(pool.shares)}"
        yield "pool", "; ".join(filter(None, (state, shares, rows.pool_note(pool))))
    yield from (("problem", problem) for problem in row["problems"])
    if fleet.problems:
        yield "advice", "`coordinatorctl problems` says what to do"


def _print_status(fleet: FleetSnapshot, output_format: Format) -> None:
    if output_format is Format.TABLE:
        for topic, text in _status_lines(fleet):
            print(f"{topic:12} {display.plain(text)}")
    else:
        print_rows([rows.status_row(fleet)], (), output_format)


def _await_health(connection: Connection, expected: Expectations, within_s: float) -> FleetSnapshot:
    give_up = time.monotonic() + within_s
    while time.monotonic() < give_up:
        try:
            if not expected.shortfalls(fleet := fetch_snapshot(connection)):
                return fleet
        except CommandError:
            # Connect afresh, since a coordinator that is still starting may come up on another port.
            connection = Connection(connection.given_address, connection.token_file, connection.state_dir)
        time.sleep(_RECHECK_S)
    return fetch_snapshot(connection)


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
    expect_earning: Annotated[
        bool,
        typer.Option("--expect-earning", help="Check also that a real pool is mined, not practice work."),
    ] = False,
    within: Annotated[
        float | None, typer.Option(parser=seconds, metavar="TIME", help="Keep checking for up to this long.")
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Say whether the fleet is earning, and what is wrong with it."""
    connection = connection_of(context)
    if not (check or expect_devices or expect_backend or expect_earning or within):
        repeat_while_watching(watch, lambda: _print_status(fetch_snapshot(connection), output_format))
        return
    expected = Expectations(expect_devices, expect_backend, expect_earning)
    fleet = _await_health(connection, expected, within or 0)
    _print_status(fleet, output_format)
    if shortfalls := expected.shortfalls(fleet):
        raise CommandError("\n  ".join(["the check failed:", *shortfalls]))


def print_problems(found: Sequence[Problem]) -> None:
    """Print a paragraph for each problem, since its message and advice are too long for a table's cells."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for number, problem in enumerate(found):
        age = (
            ""
            if problem.since is None
            else f", for {display.duration(max(int(time.time()) - problem.since, 1))}"
        )
        print("\n" * (number > 0) + display.plain(f"{problem.severity.upper()}  {problem.kind}{age}"))
        for text in (problem.message, f"What to do: {problem.advice}"):
            lines = textwrap.wrap(display.plain(text), max(width - 2, 20), break_on_hyphens=False)
            print(*(f"  {line}" for line in lines), sep="\n")


def problems(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List what costs money or endangers a card, with what to do about each."""
    connection = connection_of(context)

    def print_once() -> None:
        found = list_problems(connection)
        if output_format is not Format.TABLE:
            blank = rows.problem_row(Problem("", Severity.WARNING, "", ""))
            print_rows(map(rows.problem_row, found), (), output_format, blank)
        elif found:
            print_problems(found)
        else:
            print("No problems.")

    repeat_while_watching(watch, print_once)

"""The `coordinatorctl tune` command, which searches for each device's best settings."""

from enum import StrEnum
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.bench_options import window_seconds
from hashfleet.ctl.bench import fail_on_faults, last_reports
from hashfleet.ctl.connection import connection_of
from hashfleet.ctl.fleet import warn_of_unmatched
from hashfleet.ctl.steering import SelectorArgument
from hashfleet.listing import Column, Format, FormatOption, Row, print_rows
from hashfleet.options import option_group
from hashfleet_proto.protocol import MOST_WINDOWS
from hashfleet_proto.v1.tasks_pb2 import (
    GOAL_EFFICIENCY,
    GOAL_PROFIT,
    GOAL_SPEED,
    TaskReport,
    TuneOrder,
    TuneRequest,
)
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceStub

TUNE_EXAMPLES = examples(
    "coordinatorctl tune rig7 --goal efficiency",
    "coordinatorctl tune rig7/0000:01:00.0 --only launch_ms,knobs.group_size --trial 1s --rounds 2",
)

_COLUMNS = (
    Column("device"),
    Column("gain", render=lambda row: f"{row['gain'] - 1:+.2%}"),
    Column("trials"),
    Column("revision"),
    Column(
        "keys",
        "changes",
        lambda row: ", ".join(f"{key}={value:g}" for key, value in row["keys"].items()) or "none was better",
    ),
)


class Goal(StrEnum):
    SPEED = "speed"
    EFFICIENCY = "efficiency"
    PROFIT = "profit"


_GOALS = {Goal.SPEED: GOAL_SPEED, Goal.EFFICIENCY: GOAL_EFFICIENCY, Goal.PROFIT: GOAL_PROFIT}


def tune_order(
    goal: Annotated[
        Goal,
        typer.Option(
            case_sensitive=False, help="The most work a second, work a joule, or profit at today's prices."
        ),
    ] = Goal.SPEED,
    trial: Annotated[
        float, typer.Option(parser=window_seconds(), metavar="TIME", help="The length of each trial.")
    ] = 5,
    rounds: Annotated[
        int,
        typer.Option(min=1, max=MOST_WINDOWS, help="Trials of each value; more in a close race."),
    ] = 4,
    only: Annotated[
        str, typer.Option(metavar="KEYS", help="Search only these keys, as launch_ms,knobs.group_size.")
    ] = "",
    core_margin_mhz: Annotated[
        int, typer.Option(min=1, max=2000, help="Stay this far below the lowest core offset that failed.")
    ] = 15,
    memory_margin_mts: Annotated[
        int, typer.Option(min=1, max=10_000, help="Stay this far below the lowest memory offset that failed.")
    ] = 150,
) -> TuneOrder:
    return TuneOrder(
        goal=_GOALS[goal],
        trial_s=trial,
        rounds=rounds,
        keys=only.replace(",", " ").split(),
        core_margin_mhz=core_margin_mhz,
        memory_margin_mts=memory_margin_mts,
    )


@option_group("order", tune_order)
def tune(
    context: typer.Context,
    selector: SelectorArgument,
    order: TuneOrder,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Run the trials, but save nothing.")] = False,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Search for each device's best settings and save them as a revision. Ctrl-C ends it."""
    connection = connection_of(context)
    request = TuneRequest(selector=",".join(selector), order=order, dry_run=dry_run)
    warn_of_unmatched(connection, request.selector)
    reports = last_reports(connection.stream(TaskServiceStub(connection.channel).Tune, request))
    rows = [_row(report) for report in reports if report.HasField("tuned")]
    if rows or output_format is not Format.TABLE:
        print_rows(rows, _COLUMNS, output_format, _row(TaskReport()))
    fail_on_faults(reports)


def _row(report: TaskReport) -> Row:
    tuning = report.tuned.tuning
    return {
        "device": report.device,
        "gain": tuning.gain,
        "trials": tuning.trials,
        "revision": report.tuned.revision or None,
        "keys": dict(sorted(tuning.keys.items())),
    }

"""The `coordinatorctl notify` command, which tests the notification targets."""

from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, print_rows
from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.queries import units
from hashfleet_proto.v1.notifications_pb2 import TargetReport, TestTargetsRequest
from hashfleet_proto.v1.notifications_pb2_grpc import NotificationServiceStub

_EXAMPLES = examples("coordinatorctl notify test", "coordinatorctl notify test phone")

notify_app = typer.Typer(
    help="Try the fleet file's notification targets.",
    epilog=_EXAMPLES,
    no_args_is_help=True,
    rich_markup_mode=None,
)

_COLUMNS = (
    Column("name"),
    Column("kind"),
    Column("delivered"),
    Column("took_s", "took", lambda row: units.duration(row["took_s"])),
    Column("reason"),
)


def _row(report: TargetReport) -> Row:
    return {
        "name": report.name,
        "kind": report.kind,
        "delivered": not report.failure,
        "took_s": report.took_s,
        "reason": report.failure,
    }


@notify_app.command("test", epilog=_EXAMPLES)
def try_targets(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="One target's name.", show_default="every target")] = "",
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Send a test message to each target, call each heartbeat, and report on each. Fails if any does."""
    connection = connection_of(context)
    stub = NotificationServiceStub(connection.channel)
    reports = connection.call(stub.TestTargets, TestTargetsRequest(name=name)).reports
    print_rows(map(_row, reports), _COLUMNS, output_format)
    if failed := list(dict.fromkeys(report.name for report in reports if report.failure)):
        raise CommandError(f"the test did not reach {listed(failed)}")

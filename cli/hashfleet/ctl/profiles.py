"""The `coordinatorctl apply`, `delete`, `get`, `revisions` and `rollback` commands."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.profiles_wait import TimeoutOption, WaitOption, say, wait_for_devices
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, print_rows, show
from hashfleet.options import seconds
from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.queries.rows import moment
from hashfleet_proto.v1 import profiles_pb2 as pb
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

APPLY_EXAMPLES = examples(
    "coordinatorctl apply -f fleet.yaml --dry-run",
    "coordinatorctl apply -f fleet.yaml --wait",
    "coordinatorctl apply -f overclock.yaml --canary 5% --wait",
)
DELETE_EXAMPLES = examples(
    "coordinatorctl delete pools backup", "coordinatorctl delete profiles summer --dry-run"
)
GET_EXAMPLES = examples("coordinatorctl get > fleet.yaml", "coordinatorctl get 12")
REVISIONS_EXAMPLES = examples("coordinatorctl revisions", "coordinatorctl revisions --limit 0 --format csv")
ROLLBACK_EXAMPLES = examples("coordinatorctl rollback", "coordinatorctl rollback 12 --wait")

_HIGHEST_NUMBER = 2**31 - 1
_CHANGE_COLUMNS = [Column("subject", "what"), Column("key"), Column("before"), Column("after")]
_REVISION_COLUMNS = [
    *map(Column, ("revision", "status", "time", "actor", "source")),
    Column("changed", render=lambda row: listed(row["changed"])),
]

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show what would change, and where.")]


def apply(
    context: typer.Context,
    file: Annotated[Path, typer.Option("--file", "-f", metavar="FILE", help="A fleet file, or - for stdin.")],
    dry_run: DryRunOption = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove every entry that the file lacks.")] = False,
    canary: Annotated[
        str | None, typer.Option(metavar="N|P%", help="Try the change on this many devices first.")
    ] = None,
    canary_watch: Annotated[
        float | None,
        typer.Option(
            parser=seconds, metavar="TIME", help="How long each wave is watched.", show_default="60s"
        ),
    ] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Add or replace the pools, profiles and other entries that a file names."""
    # Import this late: its libraries are slow to load, and no other command needs them.
    from hashfleet_coordinator.config.fleetfile.loading import read_fleet_file

    plan = _canary_plan(canary, canary_watch)
    read = read_fleet_file(file)
    request = pb.ApplyRequest(
        file=read.data,
        file_name=read.document.name,
        attachments=read.attachments,
        prune=prune,
        dry_run=dry_run,
        canary=plan,
    )
    connection = connection_of(context)
    response = connection.call(ProfileServiceStub(connection.channel).Apply, request)
    _print_changes([*response.outcome.changes, *response.device_changes], output_format)
    if response.canary_devices:
        say(f"the canary {'would start' if dry_run else 'starts'} on {listed(list(response.canary_devices))}")
    if dry_run:
        _finish_dry_run(response.outcome, response.device_changes)
    elif response.canary_devices and not wait:
        _warn(response.outcome)
        say(f"revision {response.outcome.revision} is on trial; `coordinatorctl events` shows how it goes")
    else:
        _finish(connection, response.outcome, wait, timeout, read.configuration.entries())


def delete(
    context: typer.Context,
    section: Annotated[str, typer.Argument(help="A section of the fleet file, such as pools or profiles.")],
    name: Annotated[str, typer.Argument(help="The entry's name, as `coordinatorctl get` prints it.")],
    dry_run: DryRunOption = False,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Remove one pool, profile or other entry. `rollback` brings it back."""
    connection = connection_of(context)
    request = pb.DeleteRequest(section=section, name=name, dry_run=dry_run)
    response = connection.call(ProfileServiceStub(connection.channel).Delete, request)
    _print_changes([*response.outcome.changes, *response.device_changes], output_format)
    if dry_run:
        _finish_dry_run(response.outcome, response.device_changes)
    else:
        _finish(connection, response.outcome, wait, timeout)


def rollback(
    context: typer.Context,
    revision: Annotated[
        int | None,
        typer.Argument(
            min=0, max=_HIGHEST_NUMBER, help="By default, the last one that did not fail a canary."
        ),
    ] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Make a new revision with an earlier one's content. This also ends a canary."""
    connection = connection_of(context)
    request = pb.RollbackRequest(revision=revision)
    outcome = connection.call(ProfileServiceStub(connection.channel).Rollback, request).outcome
    _print_changes(outcome.changes, output_format)
    _finish(connection, outcome, wait, timeout)


def get(
    context: typer.Context,
    revision: Annotated[
        int | None, typer.Argument(min=0, max=_HIGHEST_NUMBER, help="By default, the live one.")
    ] = None,
) -> None:
    """Print the fleet file. Its passwords are redacted, and applying it keeps the stored ones."""
    connection = connection_of(context)
    request = pb.GetConfigurationRequest(revision=revision)
    print(connection.call(ProfileServiceStub(connection.channel).GetConfiguration, request).file, end="")


def revisions(
    context: typer.Context,
    limit: Annotated[
        int, typer.Option(min=0, max=_HIGHEST_NUMBER, metavar="N", help="At most N, newest first; 0 for all.")
    ] = 50,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List who changed what, and when."""
    connection = connection_of(context)

    def fetch() -> Iterable[Row]:
        method = ProfileServiceStub(connection.channel).ListRevisions
        for view in connection.call(method, pb.ListRevisionsRequest(limit=limit)).revisions:
            yield {
                "revision": view.revision,
                "status": view.status,
                "time": moment(view.time),
                "actor": view.actor,
                "source": view.source,
                "changed": list(view.changed),
            }

    show(fetch, _REVISION_COLUMNS, output_format, watch)


def _canary_plan(size: str | None, watch_s: float | None) -> pb.CanaryPlan | None:
    if size is None:
        if watch_s is not None:
            raise CommandError("--canary-watch has no --canary to go with; add that, or remove it", status=2)
        return None
    found = re.fullmatch(r"\s*(?:(\d{1,9})|(\d{1,9}(?:\.\d+)?)\s*%)\s*", size)
    if not found:
        raise CommandError(f'--canary "{size}" is not a size; write it like 2 or 5%', status=2)
    plan = pb.CanaryPlan(devices=int(found[1])) if found[1] else pb.CanaryPlan(percent=float(found[2]))
    if watch_s is not None:
        plan.watch.FromMilliseconds(round(watch_s * 1000))
    return plan


def _print_changes(changes: Iterable[pb.KeyChange], output_format: Format) -> None:
    rows = [{column.key: getattr(change, column.key) for column in _CHANGE_COLUMNS} for change in changes]
    if rows or output_format is not Format.TABLE:
        print_rows(rows, _CHANGE_COLUMNS, output_format)
    sys.stdout.flush()


def _warn(outcome: pb.RevisionOutcome) -> None:
    for warning in (*outcome.warnings, *outcome.out_of_range):
        say(f"warning: {warning}")


def _finish_dry_run(outcome: pb.RevisionOutcome, device_changes: Iterable[pb.KeyChange]) -> None:
    for warning in outcome.warnings:
        say(f"warning: {warning}")
    devices = len({change.subject for change in device_changes})
    say(f"dry run: nothing was applied; devices that would change just now: {devices}")
    if outcome.out_of_range:
        raise CommandError("\n".join(["a card would refuse this change", *outcome.out_of_range]))


def _finish(
    connection: Connection,
    outcome: pb.RevisionOutcome,
    wait: bool,
    timeout_s: float | None,
    file_entries: Iterable[str] = (),
) -> None:
    _warn(outcome)
    say(f"{'made' if outcome.changes else 'no change from'} revision {outcome.revision}")
    if wait:
        # If the file changed nothing, check all its keys, since the user wants to know whether it is in
        # force.
        entries = () if outcome.changes else file_entries
        change = pb.ChangeScope(
            previous_revision=outcome.previous_revision, revision=outcome.revision, entries=entries
        )
        wait_for_devices(connection, change, timeout_s)

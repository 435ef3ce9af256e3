"""`coordinatorctl archives`, and the two commands that put an archive on rigs: `agents invite|upgrade`."""

import secrets
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.ctl.fleet import warn_of_unmatched
from hashfleet.display import local_time, plain
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, show
from hashfleet.options import DevicesOption, seconds
from hashfleet_coordinator.queries.rows import moment
from hashfleet_proto.v1 import archives_pb2 as pb
from hashfleet_proto.v1.archives_pb2_grpc import ArchiveServiceStub

archives_app = typer.Typer(
    rich_markup_mode=None,
    epilog=examples(
        "coordinatorctl archives", "coordinatorctl archives add hashfleet-0.2.0_1a2b3c4d5.tar.gz"
    ),
)

INVITE_EXAMPLES = examples(
    "coordinatorctl agents invite",
    "coordinatorctl agents invite --label site=garage --allow-tuning --allow-upgrades --expires 1d",
)
UPGRADE_EXAMPLES = examples(
    "coordinatorctl agents upgrade all",
    "coordinatorctl agents upgrade site=garage --to 0.2.0 --dry-run",
)

# Packing or checking an archive takes a while on a small host.
_SLOW_CALL_S = 900
_COLUMNS = (
    Column("archive"),
    Column("kind"),
    Column("size_bytes", "size", lambda row: f"{row['size_bytes'] / 1e6:.0f} MB"),
    *map(Column, ("added", "coordinator", "sha256")),
)
_News = pb.UpgradeAgentsResponse
_STEP_WORDS = {_News.STEP_SKIPPED: "left out: ", _News.STEP_UPGRADED: "done: ", _News.STEP_FAILED: "FAILED: "}


def _row(view: pb.ArchiveView) -> Row:
    return {
        "archive": view.name,
        "version": view.version,
        "commit": view.commit,
        "kind": view.extra or "plain",
        "size_bytes": view.size_bytes or None,
        "added": moment(view.added),
        "coordinator": view.coordinator,
        "sha256": view.sha256 or None,
    }


@archives_app.callback(invoke_without_command=True)
def archives(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the archives that rigs can install, the newest first, or add or remove one."""
    connection = connection_of(context)

    def fetch() -> list[Row]:
        answer = connection.call(
            ArchiveServiceStub(connection.channel).ListArchives, pb.ListArchivesRequest()
        )
        return list(map(_row, answer.archives))

    if context.invoked_subcommand is None:
        show(fetch, _COLUMNS, output_format, watch, _row(pb.ArchiveView()))


@archives_app.command(epilog=examples("coordinatorctl archives add hashfleet-0.2.0_1a2b3c4d5_cuda.tar.gz"))
def add(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Made by scripts/build-archive.")],
) -> None:
    """Give the coordinator an archive, for invitations and upgrades."""
    from hashfleet_proto.archives import PART_BYTES

    connection = connection_of(context)
    send = ArchiveServiceStub(connection.channel).AddArchive
    for file in files:
        if not file.is_file():
            raise CommandError(
                f"{file} is not a file; give the .tar.gz itself, without unpacking it", status=2
            )
        try:
            with file.open("rb") as content:
                upload_id, size = secrets.token_hex(16), file.stat().st_size
                for offset in range(0, max(size, 1), PART_BYTES):
                    part = pb.AddArchiveRequest(
                        upload_id=upload_id, size_bytes=size, offset=offset, data=content.read(PART_BYTES)
                    )
                    added = connection.call(send, part, _SLOW_CALL_S).archive
        except OSError as error:
            raise CommandError(f"cannot read {file}: {error.strerror}", status=2) from None
        except CommandError as error:
            raise CommandError(f"{file} was not added: {error}", status=error.status) from None
        if not added.sha256:
            raise CommandError(f"{file} changed while it was being read; add it again")
        print(plain(f"added {added.name}, with SHA-256 {added.sha256}"))


@archives_app.command(epilog=examples("coordinatorctl archives remove 0.2.0_1a2b3c4d5_cuda"))
def remove(
    context: typer.Context, name: Annotated[str, typer.Argument(help="As `archives` lists it.")]
) -> None:
    """Delete an archive from the coordinator. Rigs that run it go on running it."""
    connection = connection_of(context)
    connection.call(ArchiveServiceStub(connection.channel).RemoveArchive, pb.RemoveArchiveRequest(name=name))
    print(f"removed archive {name}")


def invite(
    context: typer.Context,
    expires: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="TIME", help="How long the line works.", show_default="1h"),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Where rigs reach the coordinator.",
            show_default="its --advertise, or its IP address",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="A name, for a single rig.", show_default="each rig's host name")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label for the rigs. Repeatable.")
    ] = None,
    devices: DevicesOption = None,
    allow_tuning: Annotated[
        bool, typer.Option("--allow-tuning", help="Let profiles set the rigs' power limits, clocks and fans.")
    ] = False,
    allow_upgrades: Annotated[
        bool, typer.Option("--allow-upgrades", help="Let `agents upgrade` replace the rigs' program.")
    ] = False,
) -> None:
    """Print a line that, pasted as root on any number of rigs, installs Hashfleet and joins them."""
    from hashfleet_agent.options import parse_labels

    if expires == 0:
        raise CommandError("--expires must be above 0", status=2)
    request = pb.InviteRequest(
        lifetime_s=expires or 0,
        address=address or "",
        name=name or "",
        labels=parse_labels(label or ()),
        devices=devices or "",
        allow_tuning=allow_tuning,
        allow_upgrades=allow_upgrades,
    )
    connection = connection_of(context)
    service = ArchiveServiceStub(connection.channel)
    listed = connection.call(service.ListArchives, pb.ListArchivesRequest()).archives
    if listed and not listed[0].sha256:
        _note("The first invitation can take a minute, since the coordinator must pack its own archive.")
    answer = connection.call(service.Invite, request, _SLOW_CALL_S)
    _note(f"Paste this line as root on each rig. It works until {local_time(moment(answer.expires))}.", "")
    print(plain(answer.line), flush=True)
    withdrawing = f"coordinatorctl tokens revoke {answer.token_name}"
    _note("", *answer.notes, f"Whoever has the line can join the fleet. To withdraw it, run: {withdrawing}")


def _note(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)


def upgrade(
    context: typer.Context,
    selector: Annotated[
        list[str], typer.Argument(metavar="SELECTOR", help="all, rigs' names, or labels such as site=garage.")
    ],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="BUILD", help="An archive's name, version or commit.", show_default="the last one added"
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="A rig that is not mining again in this time goes back.",
            show_default="10m",
        ),
    ] = None,
    wave_size: Annotated[
        int | None,
        typer.Option(
            min=1, max=1000, metavar="N", help="The most rigs to upgrade at once.", show_default="10"
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the waves, and change nothing.")] = False,
) -> None:
    """Move rigs to an archive: one rig first, then in waves, stopping at the first failure."""
    if within == 0:
        raise CommandError("--within must be above 0", status=2)
    request = pb.UpgradeAgentsRequest(
        selector=",".join(selector),
        to=to or "",
        within_s=within or 0,
        wave_size=wave_size or 0,
        dry_run=dry_run,
    )
    connection, steps = connection_of(context), Counter[int]()
    warn_of_unmatched(connection, request.selector, selects_agents=True)
    for news in connection.stream(ArchiveServiceStub(connection.channel).UpgradeAgents, request):
        steps[news.step] += 1
        print(plain(f"{news.agent}: {_STEP_WORDS.get(news.step, '')}{news.message}"), flush=True)
    done, failed, left_out = (
        steps[each] for each in (_News.STEP_UPGRADED, _News.STEP_FAILED, _News.STEP_SKIPPED)
    )
    summary = f"{done} up to date, {failed} failed, {left_out} left out"
    if failed:
        raise CommandError(
            f"the upgrade was stopped: {summary}. If the archive is at fault, take it away with"
            " `coordinatorctl archives remove`, so that no invitation uses it"
        )
    if not done and not steps[_News.STEP_PLANNED]:
        raise CommandError("none of those rigs can be upgraded")
    print("This was a dry run, so nothing was changed." if dry_run else f"{summary}.")

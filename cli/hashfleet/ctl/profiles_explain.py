"""explain: why a device runs as it does."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of, optional
from hashfleet.ctl.history_options import parse_moment
from hashfleet.display import local_time, plain
from hashfleet.listing import Column, Format, FormatOption, WatchOption, print_rows, repeat_while_watching
from hashfleet_coordinator.durations import parse_duration
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.profiles_pb2 import DeviceExplanation, ExplainRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

EXPLAIN_EXAMPLES = examples(
    "coordinatorctl explain rig7/0000:01:00.0",
    'coordinatorctl explain rig7 --at "2027-01-04 17:00"',
)

_COLUMNS = [*map(Column, ("key", "desired", "source", "applied")), Column("refusal", "refused because")]
_PLANNED = ("device", "model", "revision", "pause_reason")
_OBSERVED = ("state", "reason", "algorithm", "backend", "backend_reason", "last_error", "last_xid")


def explain(
    context: typer.Context,
    device: Annotated[str, typer.Argument(help="AGENT/DEVICE, or any selector of a few devices.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help='Preview a local time, such as 17:30, "2027-01-04 17:00" or +3h.'),
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Show each setting of a device, where it comes from and what became of it, and the device's errors."""
    repeat_while_watching(watch, lambda: _explain(connection_of(context), device, at, output_format))


def _explain(connection: Connection, device: str, at: str | None, output_format: Format) -> None:
    request = ExplainRequest(selector=device)
    moment = None if at is None else _preview_time(at)
    if moment:
        request.at.FromDatetime(moment)
    rows = list(map(_row, connection.call(ProfileServiceStub(connection.channel).Explain, request).devices))
    if output_format is Format.TABLE:
        for number, row in enumerate(rows):
            print("\n" * (number > 0), end="")
            _print_page(row, moment)
        return
    if output_format is Format.CSV:
        rows = [{"device": row["device"], **setting} for row in rows for setting in row["settings"]]
    print_rows(rows, [Column("device"), *_COLUMNS], output_format)


def _preview_time(text: str) -> datetime:
    """Unlike in the history, a length of time counts forwards."""
    now = datetime.now(UTC)
    with suppress(ValueError):
        if not text.strip().isdigit():
            return now + timedelta(seconds=parse_duration(text.strip().removeprefix("+").removeprefix("in ")))
    return parse_moment("--at", text, now)


def _row(explanation: DeviceExplanation) -> dict[str, Any]:
    view = explanation.device
    return {
        "device": f"{view.agent}/{view.info.address}",
        "model": view.info.model,
        "revision": explanation.revision,
        "pause_reason": explanation.pause_reason,
        "state": DeviceState.Name(view.state).removeprefix("DEVICE_STATE_").lower(),
        "reason": view.reason,
        "algorithm": view.algorithm,
        "backend": view.backend,
        "backend_reason": view.detail.backend_reason,
        "last_error": view.detail.last_error,
        "last_xid": optional(view.detail, "last_xid"),
        "settings": [{each.key: getattr(row, each.key) for each in _COLUMNS} for row in explanation.settings],
        "worker_log": list(view.detail.worker_log),
    }


def _print_page(row: dict[str, Any], preview: datetime | None) -> None:
    facts = {key: row[key] for key in (_PLANNED if preview else _PLANNED + _OBSERVED)}
    if preview:
        facts["preview_of"] = local_time(preview)
    for key, value in facts.items():
        if value not in (None, ""):
            print(f"{key.replace('_', ' ') + ':':<16}{plain(str(value))}")
    print()
    print_rows(row["settings"], _COLUMNS[:3] if preview else _COLUMNS, Format.TABLE)
    if row["worker_log"] and not preview:
        print("\nworker log:", *map(plain, row["worker_log"]), sep="\n  ")

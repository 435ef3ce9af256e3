"""The `coordinatorctl explain` command, which shows why a device runs as it does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.fleet import list_problems
from hashfleet.ctl.status import print_problems
from hashfleet.display import local_time, plain, rate
from hashfleet.listing import Column, Format, FormatOption, WatchOption, print_rows, repeat_while_watching
from hashfleet_coordinator.durations import parse_duration
from hashfleet_coordinator.queries.history_rows import parse_moment
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_coordinator.queries.profit import money
from hashfleet_coordinator.queries.rows import device_row, moment, optional, problem_row
from hashfleet_coordinator.queries.snapshot import Profit, device_name, state_name
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.profiles_pb2 import DeviceExplanation, ExplainRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

EXPLAIN_EXAMPLES = examples(
    "coordinatorctl explain rig7/1",
    'coordinatorctl explain rig7 --at "2027-01-04 17:00"',
)

_COLUMNS = [*map(Column, ("key", "desired", "source", "applied")), Column("refusal", "refused because")]
_RACE_COLUMNS = (
    Column("knobs", "raced form", lambda row: _knobs_text(row["knobs"]) or "the defaults"),
    Column("rate", render=lambda row: rate(row["rate"], row["unit"])),
    Column("result"),
)
_PLANNED = ("device", "model", "revision", "pause_reason")
_OBSERVED = ("state", "reason", "algorithm", "backend", "backend_reason", "last_error", "last_xid")
_FIGURES = (
    "number",
    "pool",
    "unit",
    "claimed_rate",
    "verified_rate",
    "power_w",
    "temperature_c",
    "junction_temperature_c",
    "memory_temperature_c",
    "fan_percent",
    "throttling",
)
_SENSOR_PLACES = {
    "temperature_c": "",
    "junction_temperature_c": "junction ",
    "memory_temperature_c": "memory ",
}
_THROTTLING_WORDS = {"power_cap": "at its power limit", "thermal": "by heat", "hardware": "by its hardware"}


def explain(
    context: typer.Context,
    device: Annotated[
        str, typer.Argument(help="AGENT/NUMBER, AGENT/DEVICE, or any selector of a few devices.")
    ],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help='Preview a local time, such as 17:30, "2027-01-04 17:00" or +3h.'),
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Show a device's rate, heat and problems, and where each of its settings comes from."""
    repeat_while_watching(watch, lambda: _explain(connection_of(context), device, at, output_format))


def _explain(connection: Connection, device: str, at: str | None, output_format: Format) -> None:
    request = ExplainRequest(selector=device)
    preview = None if at is None else _preview_time(at)
    if preview:
        request.at.FromDatetime(preview)
    explained = connection.call(ProfileServiceStub(connection.channel).Explain, request).devices
    fleet_problems = () if preview else list_problems(connection)
    problems = [[each for each in fleet_problems if each.concerns(one.device)] for one in explained]
    rows = list(map(_row, explained, problems))
    if output_format is Format.TABLE:
        for number, row in enumerate(rows):
            print("\n" * (number > 0), end="")
            _print_page(row, problems[number], preview)
        return
    if output_format is Format.CSV:
        rows = [{"device": row["device"], **setting} for row in rows for setting in row["settings"]]
    print_rows(rows, [Column("device"), *_COLUMNS], output_format)


def _preview_time(text: str) -> datetime:
    """Read --at. A length of time counts forwards here, unlike in the history."""
    now = datetime.now(UTC)
    with suppress(ValueError):
        if not text.strip().isdigit():
            return now + timedelta(seconds=parse_duration(text.strip().removeprefix("+").removeprefix("in ")))
    return parse_moment("--at", text, now)


def _row(explanation: DeviceExplanation, problems: Sequence[Problem]) -> dict[str, Any]:
    view = explanation.device
    listed = device_row(view)
    return {
        "device": device_name(view),
        "model": view.info.model,
        "revision": explanation.revision,
        "pause_reason": explanation.pause_reason,
        "state": state_name(view.state),
        "reason": view.reason,
        "algorithm": view.algorithm,
        "backend": view.backend,
        "backend_reason": view.detail.backend_reason,
        "last_error": view.detail.last_error,
        "last_xid": optional(view.detail, "last_xid"),
        "settings": [{each.key: getattr(row, each.key) for each in _COLUMNS} for row in explanation.settings],
        "worker_log": list(view.detail.worker_log),
        **{key: listed[key] for key in _FIGURES},
        "problems": list(map(problem_row, problems)),
        **(Profit.of([view.earnings]) if view.HasField("earnings") else Profit(None, None, None))._asdict(),
        "profit_reason": explanation.profit_reason,
        "profit_decided": optional(explanation, "profit_decided", moment),
        "knobs": dict(sorted(view.detail.knobs.items())),
        "launch_ms": view.detail.launch_ms or None,
        "race": _race_rows(view),
        "race_doubt": view.detail.race.doubt,
    }


def _race_rows(view: DeviceView) -> list[dict[str, Any]]:
    """Return the candidates of the device's race, the winner first."""
    entries = sorted(view.detail.race.entries, key=lambda entry: -entry.rate)
    # A candidate names only the knobs that it sets, so each row shows all the knobs that any of them sets.
    raced = sorted({name for entry in entries for name in entry.candidate})
    return [
        {
            "knobs": {name: entry.knobs[name] for name in raced if name in entry.knobs}
            or dict(entry.candidate),
            "rate": entry.rate or None,
            "unit": view.unit,
            "result": entry.failure
            or ("won" if entry is entries[0] else f"{entry.rate / (entries[0].rate or 1) - 1:+.1%}"),
        }
        for entry in entries
    ]


def _knobs_text(knobs: Mapping[str, int]) -> str:
    return " ".join(f"{name}={value}" for name, value in knobs.items())


def _figures(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "pool", row["pool"]
    if row["claimed_rate"]:
        verified = f" (verified: {rate(row['verified_rate'], row['unit'])})" if row["verified_rate"] else ""
        yield "rate", rate(row["claimed_rate"], row["unit"]) + verified
    if row["power_w"] is not None:
        yield "power", f"{row['power_w']:.0f} W"
    if row["profit_per_day"] is not None:
        parts = f"revenue {money(row['revenue_per_day'])}, electricity {money(row['cost_per_day'])}"
        yield "profit", f"an estimated {money(row['profit_per_day'])} a day ({parts})"
    if row["profit_reason"]:
        yield "profit_choice", f"at {local_time(row['profit_decided'])}, {row['profit_reason']}"
    readings = (f"{place}{row[key]:.0f} °C" for key, place in _SENSOR_PLACES.items() if row[key] is not None)
    yield "temperature", ", ".join(readings)
    if row["fan_percent"] is not None:
        yield "fan", f"{row['fan_percent']:.0f}%"
    if row["throttling"] is not None:
        yield "throttling", ", ".join(_THROTTLING_WORDS[cause] for cause in row["throttling"]) or "none"
    yield "knobs", _knobs_text(row["knobs"])
    if row["launch_ms"]:
        yield "launches", f"{row['launch_ms']:g} ms"


def _print_page(row: dict[str, Any], problems: Sequence[Problem], preview: datetime | None) -> None:
    facts = {key: row[key] for key in (_PLANNED if preview else _PLANNED + _OBSERVED)}
    if preview:
        facts["preview_of"] = local_time(preview)
    else:
        facts.update(_figures(row))
    for key, value in facts.items():
        if value not in (None, ""):
            print(f"{key.replace('_', ' ') + ':':<16}{plain(str(value))}")
    print()
    print_rows(row["settings"], _COLUMNS[:3] if preview else _COLUMNS, Format.TABLE)
    if row["race"] and not preview:
        print()
        print_rows(row["race"], _RACE_COLUMNS, Format.TABLE)
        if row["race_doubt"]:
            print(f"This race will be run again, because {plain(row['race_doubt'])}.")
    if problems:
        print()
        print_problems(problems)
    if row["worker_log"] and not preview:
        print("\nworker log:", *map(plain, row["worker_log"]), sep="\n  ")

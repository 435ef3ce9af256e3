"""`coordinatorctl profit`: what the fleet makes after electricity."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from glob import escape
from typing import Annotated

import typer

from hashfleet import display
from hashfleet.application import examples
from hashfleet.bench_options import bench_order
from hashfleet.ctl.bench import fail_on_faults, last_reports
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.listing import (
    Column,
    Format,
    FormatOption,
    Row,
    WatchOption,
    print_rows,
    repeat_while_watching,
)
from hashfleet_coordinator.queries import profit as profit_rows
from hashfleet_coordinator.queries.profit import ESTIMATE_NOTICE, GROUPS, ProfitQuery, money
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.earnings_pb2 import CoinComparison, CoinView, CompareCoinsRequest, EarningsTotals
from hashfleet_proto.v1.earnings_pb2_grpc import EarningsServiceStub
from hashfleet_proto.v1.fleet_pb2 import GetSnapshotRequest
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub
from hashfleet_proto.v1.tasks_pb2 import BenchRequest
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceStub

PROFIT_EXAMPLES = examples(
    "coordinatorctl profit --by device",
    "coordinatorctl profit --since 7d",
    "coordinatorctl profit --since 2026-01 --until 2026-02 --by day --format csv",
    "coordinatorctl profit --compare",
)

_BENCH_WINDOWS, _BENCH_WINDOW_S = 3, 10
_INPUT_WORDS = {"price": "price", "block_reward": "block reward", "work_per_block": "work per block"}


def _table_row(row: Row) -> Row:
    """Return a row with its amounts written out, since a table's dash would not say that one is unknown."""
    amounts = ("revenue", "cost", "profit", "revenue_per_day", "cost_per_day", "profit_per_day")
    coins = row.get("each_coin_per_day", row.get("each_coin", {row["coin"]: row["coins_per_day"]}))
    written = (f"{'unknown' if count is None else f'{count:.4g}'} {coin}" for coin, count in coins.items())
    return {
        **row,
        **{key: money(row[key]) for key in amounts if key in row},
        "coins": ", ".join(written),
        "break_even_per_kwh": "unknown"
        if row["break_even_per_kwh"] is None
        else f"{row['break_even_per_kwh']:.3f}/kWh",
    }


_BREAK_EVEN = Column("break_even_per_kwh", "breaks even at")
_DAILY_COLUMNS = (
    Column("coins", "coins/day"),
    *(Column(f"{key}_per_day", f"{key}/day") for key in ("revenue", "cost", "profit")),
    _BREAK_EVEN,
)
_PAST_COLUMNS = (
    *map(Column, ("coins", "revenue", "cost", "profit")),
    Column("profit_per_day", "profit/day"),
    _BREAK_EVEN,
)
_COMPARISON_COLUMNS = (
    *map(Column, ("model", "rank")),
    Column("rate", render=lambda row: display.rate(row["rate"], row["unit"])),
    Column("measured", render=lambda row: f"{row['measured'].astimezone():%Y-%m-%d}"),
    *_DAILY_COLUMNS,
)


def _print(
    rows: Sequence[Row], keys: Sequence[str], columns: Iterable[Column], remarks: Iterable[str] = ()
) -> None:
    """Print a table, and under it each distinct note with the rows that it is about."""
    print_rows(map(_table_row, rows), list(columns), Format.TABLE)
    subjects: dict[str, list[str]] = {}
    for row in rows:
        for note in filter(None, row["note"].split("; ")):
            subjects.setdefault(note, []).append("/".join(row[key] or "idle" for key in keys))
    print()
    for note, names in subjects.items():
        named = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        print(
            display.plain(note[0].upper() + note[1:] if len(names) == len(rows) else f"{named}: {note}") + "."
        )
    for remark in (*remarks, ESTIMATE_NOTICE):
        print(display.plain(remark))


def _sources(coins: Iterable[CoinView]) -> Iterator[str]:
    for coin in coins:
        parts = []
        for key, words in _INPUT_WORDS.items():
            known = getattr(coin, key)
            age = f", {display.duration(max(time.time() - known.time.seconds, 1))} old" * known.HasField(
                "time"
            )
            parts.append(
                f"{words} {known.value:.6g} ({known.source}{age})" if known.source else f"{words} unknown"
            )
        yield f"{coin.name}: {', '.join(parts)}."


def _fetch_fleet(connection: Connection) -> FleetSnapshot:
    response = connection.call(FleetServiceStub(connection.channel).GetSnapshot, GetSnapshotRequest())
    return FleetSnapshot.from_response(response, time.time())


def _show_present(connection: Connection, query: ProfitQuery, output_format: Format) -> None:
    fleet, keys = _fetch_fleet(connection), query.name_keys
    rows = profit_rows.profit_rows(fleet, *keys)
    if output_format is not Format.TABLE:
        print_rows(rows, (), output_format, profit_rows.profit_row([], dict.fromkeys(keys, "")))
        return
    remarks = list(_sources(fleet.coins))
    if offline := sum(not view.HasField("earnings") for view in fleet.devices):
        remarks.insert(0, f"Offline devices are left out: {offline}.")
    if len(rows) > 1 or (rows and rows[0]["profit_per_day"] is None and rows[0]["known_profit_per_day"]):
        remarks.insert(0, f"The fleet's profit is {profit_rows.profit_summary(fleet)}.")
    counts = [] if "device" in keys else [Column("devices")]
    _print(rows, keys, [*map(Column, keys), *counts, *_DAILY_COLUMNS], remarks)


def _show_past(connection: Connection, query: ProfitQuery, output_format: Format) -> None:
    pages = connection.stream(EarningsServiceStub(connection.channel).SumEarnings, query.past_request())
    rows = [query.past_row(totals) for page in pages for totals in page.totals]
    if output_format is not Format.TABLE:
        print_rows(rows, (), output_format, query.past_row(EarningsTotals()))
    elif not rows:
        print("No earnings were recorded in that time.")
    else:
        keys = ["day"] * ("day" in query.groups) + query.name_keys
        span_s = sum({row.get("day"): row["days"] for row in rows}.values()) * 86400
        remark = f"This covers {display.duration(span_s)}, from accepted shares at the prices of the time."
        _print(rows, keys, [*map(Column, keys), *_PAST_COLUMNS], [remark])


def _show_comparison(connection: Connection, output_format: Format, may_ask: bool) -> None:
    answer = connection.call(EarningsServiceStub(connection.channel).CompareCoins, CompareCoinsRequest())
    rows = profit_rows.comparison_rows(answer.comparisons)
    if output_format is not Format.TABLE:
        print_rows(rows, (), output_format, profit_rows.comparison_row(CoinComparison()))
        return
    if not rows:
        print("There is nothing to compare until the fleet has a device, and a pool or an entry under coins.")
        return
    remarks = [
        *_sources(_fetch_fleet(connection).coins),
        "Each row is for one card, without its host's watts.",
    ]
    _print(rows, ("model", "coin"), _COMPARISON_COLUMNS, remarks)
    missing = {
        (row["bench_device"], row["algorithm"]) for row in rows if row["bench_device"] and row["rate"] is None
    }
    if not missing:
        return
    print("\nThese commands measure what is missing:")
    for device, algorithm in sorted(missing):
        print(display.plain(f"  coordinatorctl bench {shlex.quote(escape(device))} --algorithm {algorithm}"))
    if may_ask and typer.confirm("Run them now? Each stops one card for about a minute"):
        _run_benches(connection, sorted(missing))
        _show_comparison(connection, output_format, may_ask=False)


def _run_benches(connection: Connection, missing: Iterable[tuple[str, str]]) -> None:
    order, reports = bench_order(_BENCH_WINDOWS, _BENCH_WINDOW_S), []
    for device, algorithm in missing:
        request = BenchRequest(selector=escape(device), algorithm=algorithm, order=order)
        reports += last_reports(connection.stream(TaskServiceStub(connection.channel).Bench, request))
    fail_on_faults(reports)


def profit(
    context: typer.Context,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            "--group-by",
            metavar="|".join(GROUPS),
            help="Give a row for each of these. CSV of the past is by day unless you say otherwise.",
            show_default="fleet",
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="Show the past, from this long ago (7d) or from a date (2026-01-31)."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Up to this moment. A date means the start of that day."),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Rank the coins for each model of card, from stored benches.")
    ] = False,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Estimate coins, revenue, electricity and profit a day. This is not your pool's balance."""
    connection = connection_of(context)
    if since and not by and output_format is Format.CSV:
        by = ["day"]
    query = ProfitQuery.parse(by or (), since, until, compare)

    def print_once() -> None:
        if query.compare:
            _show_comparison(
                connection, output_format, not watch and sys.stdin.isatty() and sys.stdout.isatty()
            )
        elif query.is_past:
            _show_past(connection, query, output_format)
        else:
            _show_present(connection, query, output_format)

    repeat_while_watching(watch, print_once)

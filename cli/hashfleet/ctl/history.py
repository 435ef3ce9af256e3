"""`coordinatorctl history`, and the filters that it shares with `shares` and `events`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.fleet import list_devices, parse_selector
from hashfleet.ctl.history_plot import PlotMetric, plot_periods, print_plots
from hashfleet.display import rate, scaled
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, repeat_while_watching, show
from hashfleet.options import option_group
from hashfleet_coordinator.queries.history_rows import GROUPS, HistoryQuery, parse_groups
from hashfleet_coordinator.queries.snapshot import device_name
from hashfleet_proto.v1.history_pb2 import SumWorkRequest, WorkTotals
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub

HISTORY_EXAMPLES = examples(
    "coordinatorctl history --since 7d",
    "coordinatorctl history --since 2026-01 --until 2026-02 --group-by fleet",
    "coordinatorctl history --agent rig-7 --group-by day --format csv",
    "coordinatorctl history --since 6h --plot --metric power",
)

_JOULES_PER_KWH = 3.6e6


def _query(
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="From this long ago (7d), or from a date or time (2026-01-31, today, 14:30)."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Up to this moment. A date means the start of that day."),
    ] = None,
    agent: Annotated[
        str, typer.Option("--agent", metavar="NAME", help="Only this agent; * and ? are wildcards.")
    ] = "",
    device: Annotated[
        str,
        typer.Option("--device", metavar="[AGENT/]ADDRESS", help="Only this device. AGENT/NUMBER works too."),
    ] = "",
    # This flag has its own variable. HASHFLEET_POOL holds pool URLs, which would match no pool's name.
    pool: Annotated[
        str, typer.Option(metavar="NAME", envvar="HASHFLEET_POOL_NAME", help="Only this pool.")
    ] = "",
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            "--group-by",
            "--by",
            metavar="|".join(GROUPS),
            help="Sum by these, with commas. By day, --since defaults to 30d.",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, max=2**63, metavar="N", help="At most N rows, newest first; 0 for all."),
    ] = None,
) -> HistoryQuery:
    return HistoryQuery(since, until, agent, device, pool, parse_groups(group_by or ()), limit)


with_query = option_group("query", _query)


def with_device_address(connection: Connection, query: HistoryQuery) -> HistoryQuery:
    """Turn a --device such as rig7/1 into the card's address, by which the history knows it."""
    _, slash, number = query.device.strip().rpartition("/")
    if not (slash and number.isdecimal()):
        return query
    return replace(
        query, device=device_name(parse_selector([query.device]).select_one(list_devices(connection)))
    )


def _rate_column(key: str, heading: str) -> Column:
    return Column(key, heading, lambda row: rate(row[key], row["unit"]) if row["algorithm"] else "-")


_COLUMNS = (
    Column("algorithm"),
    _rate_column("claimed_rate", "claimed"),
    _rate_column("verified_rate", "verified"),
    Column("uptime", render=lambda row: f"{row['uptime']:.1%}" if row["algorithm"] else "-"),
    Column("energy_j", "energy", lambda row: scaled(row["energy_j"] / 3600, "Wh")),
    Column(
        "work_per_joule",
        "efficiency",
        lambda row: rate(row["work_per_joule"], row["unit"]).removesuffix("/s") + "/J",
    ),
    Column("temperature_max_c", "hottest", lambda row: f"{row['temperature_max_c']:.0f} C"),
    Column("wrong_results", "wrong"),
    Column("cost", render=lambda row: f"{row['cost']:.2f}"),
)


def _totals(connection: Connection, request: SumWorkRequest) -> Iterator[WorkTotals]:
    has_cost, unpriced_j = False, 0.0
    for page in connection.stream(HistoryServiceStub(connection.channel).SumWork, request):
        for totals in page.totals:
            has_cost |= totals.HasField("cost")
            unpriced_j += totals.unpriced_energy_j
            yield totals
    if has_cost and unpriced_j:
        print(
            f"warning: the cost leaves out {unpriced_j / _JOULES_PER_KWH:.4g} kWh that no price covers;"
            " add a price with no `match` to the fleet file",
            file=sys.stderr,
        )


def _rows(connection: Connection, query: HistoryQuery) -> Iterator[Row]:
    return map(query.work_row, _totals(connection, query.work_request()))


def _plot(connection: Connection, query: HistoryQuery, metric: PlotMetric) -> None:
    request = query.work_request()
    if not request.grouping.period_starts:
        request.grouping.period_starts.extend(plot_periods(request.filter))
    print_plots(list(_totals(connection, request)), metric)


@with_query
def history(
    context: typer.Context,
    query: HistoryQuery,
    plot: Annotated[bool, typer.Option("--plot", help="Draw a chart over time for each algorithm.")] = False,
    metric: Annotated[
        PlotMetric | None,
        typer.Option(case_sensitive=False, help="What to draw; implies --plot.", show_default="rate"),
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Report work, uptime, energy, efficiency and cost. The default is each device's last 24 hours."""
    connection = connection_of(context)
    is_plot = plot or metric is not None
    query = with_device_address(connection, query).grouped_by_default("fleet" if is_plot else "device")
    if not is_plot:
        columns = [*map(Column, query.group_keys), *_COLUMNS]
        show(lambda: _rows(connection, query), columns, output_format, watch, query.work_row(WorkTotals()))
    elif output_format is Format.TABLE:
        repeat_while_watching(watch, lambda: _plot(connection, query, metric or PlotMetric.RATE))
    else:
        raise CommandError(
            f"a plot cannot be written as {output_format}; leave out --plot or --format", status=2
        )

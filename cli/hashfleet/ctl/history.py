"""`coordinatorctl history`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of, optional
from hashfleet.ctl.history_options import Query, with_query
from hashfleet.ctl.history_plot import Metric, plot_periods, print_plots
from hashfleet.display import rate, scaled
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, repeat_while_watching, show
from hashfleet_proto.v1.history_pb2 import SumWorkRequest, WorkTotals
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub

HISTORY_EXAMPLES = examples(
    "coordinatorctl history --since 7d",
    "coordinatorctl history --since 2026-01 --until 2026-02 --group-by fleet",
    "coordinatorctl history --agent rig-7 --group-by day --format csv",
    "coordinatorctl history --since 6h --plot --metric power",
)

_DEFAULT_SPAN = timedelta(hours=24)
_JOULES_PER_KWH = 3.6e6
_FIELDS = [field for field in WorkTotals.DESCRIPTOR.fields if field.name != "group"]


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


def _row(query: Query, totals: WorkTotals) -> Row:
    return {
        **query.group_row(totals.group),
        **{
            field.name: optional(totals, field.name) if field.has_presence else getattr(totals, field.name)
            for field in _FIELDS
        },
    }


def _rows(connection: Connection, query: Query) -> Iterator[Row]:
    wanted = query.filter(_DEFAULT_SPAN)
    for totals in _totals(connection, SumWorkRequest(filter=wanted, grouping=query.grouping(wanted))):
        yield _row(query, totals)


def _plot(connection: Connection, query: Query, metric: Metric) -> None:
    wanted = query.filter(_DEFAULT_SPAN)
    grouping = query.grouping(wanted)
    if not grouping.period_starts:
        grouping.period_starts.extend(plot_periods(wanted))
    print_plots(list(_totals(connection, SumWorkRequest(filter=wanted, grouping=grouping))), metric)


@with_query
def history(
    context: typer.Context,
    query: Query,
    plot: Annotated[bool, typer.Option("--plot", help="Draw a chart over time for each algorithm.")] = False,
    metric: Annotated[
        Metric | None,
        typer.Option(case_sensitive=False, help="What to draw; implies --plot.", show_default="rate"),
    ] = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Report work, uptime, energy, efficiency and cost. The default is each device's last 24 hours."""
    connection = connection_of(context)
    is_plot = plot or metric is not None
    query = replace(query, groups=query.groups or frozenset({"fleet" if is_plot else "device"}))
    if not is_plot:
        columns = [*query.group_columns(), *_COLUMNS]
        show(lambda: _rows(connection, query), columns, output_format, watch, _row(query, WorkTotals()))
    elif output_format is Format.TABLE:
        repeat_while_watching(watch, lambda: _plot(connection, query, metric or Metric.RATE))
    else:
        raise CommandError(
            f"a plot cannot be written as {output_format}; leave out --plot or --format", status=2
        )

"""The `coordinatorctl bench` and `coordinatorctl benchmarks` commands."""

import logging
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from hashfleet.application import examples
from hashfleet.bench_options import bench_order
from hashfleet.bench_rows import figures_row, print_figures
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.fleet import warn_of_unmatched
from hashfleet.ctl.steering import SelectorArgument
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, WatchOption, repeat_while_watching
from hashfleet.options import option_group
from hashfleet_coordinator.queries.rows import moment
from hashfleet_proto.protocol import MOST_BENCHMARKS_LISTED
from hashfleet_proto.v1.tasks_pb2 import (
    Benchmark,
    BenchOrder,
    BenchRequest,
    ListBenchmarksRequest,
    TaskReport,
)
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceStub

log = logging.getLogger(__name__)

BENCH_EXAMPLES = examples(
    "coordinatorctl bench rig7", "coordinatorctl bench 'model=*4090*' --algorithm decred --window 10s"
)
BENCHMARKS_EXAMPLES = examples("coordinatorctl benchmarks rig7", "coordinatorctl benchmarks --compare 12")

_COLUMNS = (Column("id"), Column("time"), Column("device"), Column("model"), Column("version"))


def last_reports(reports: Iterable[TaskReport]) -> list[TaskReport]:
    """Return each device's last report, and log progress as it comes."""
    last = []
    for report in reports:
        if report.HasField("progress"):
            log.info("%s: %s", report.device, report.progress)
        else:
            last.append(report)
    return sorted(last, key=lambda report: report.device)


def fail_on_faults(reports: Iterable[TaskReport]) -> None:
    faults = []
    for report in reports:
        if report.HasField("failure"):
            faults.append(f"{report.device}: {report.failure}")
        elif fault := report.benchmark.measurement.parity_fault:
            faults.append(f"{report.device}: parity failed: {fault}")
    if faults:
        raise CommandError("\n".join(faults))


@option_group("order", bench_order)
def bench(
    context: typer.Context,
    selector: SelectorArgument,
    order: BenchOrder,
    algorithm: Annotated[
        str, typer.Option(metavar="NAME", help="An algorithm or a coin.", show_default="what each one mines")
    ] = "",
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Pause devices, measure them, store the results and resume. It goes on if this command is stopped."""
    connection = connection_of(context)
    request = BenchRequest(selector=",".join(selector), algorithm=algorithm, order=order)
    warn_of_unmatched(connection, request.selector)
    reports = last_reports(connection.stream(TaskServiceStub(connection.channel).Bench, request))
    rows = [_row(report.benchmark) for report in reports if report.HasField("benchmark")]
    if rows or output_format is not Format.TABLE:
        print_figures(rows, _COLUMNS, output_format, _row(Benchmark()))
    fail_on_faults(reports)


def benchmarks(
    context: typer.Context,
    selector: Annotated[
        list[str] | None, typer.Argument(metavar="[SELECTOR]", help="Only the results of these devices.")
    ] = None,
    algorithm: Annotated[str, typer.Option(metavar="NAME", help="Only the results of this algorithm.")] = "",
    compare: Annotated[
        int | None,
        typer.Option(
            metavar="ID",
            min=1,
            max=2**31,
            help="Give each change from this result.",
            show_default="the device's result before",
        ),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=MOST_BENCHMARKS_LISTED, help="The most results.")] = 100,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List and compare the stored results of `bench`, newest first."""
    connection = connection_of(context)
    wanted = ListBenchmarksRequest(selector=",".join(selector or ()), algorithm=algorithm, limit=limit)
    repeat_while_watching(
        watch,
        lambda: print_figures(
            _compared(connection, wanted, compare), _COLUMNS, output_format, _row(Benchmark())
        ),
    )


def _compared(
    connection: Connection, wanted: ListBenchmarksRequest, compare: int | None
) -> list[dict[str, Any]]:
    def fetch(request: ListBenchmarksRequest) -> list[dict[str, Any]]:
        answer = connection.call(TaskServiceStub(connection.channel).ListBenchmarks, request)
        return list(map(_row, answer.benchmarks))

    rows = fetch(wanted)
    if compare is None:
        _compare_with_earlier(rows)
    elif bases := fetch(ListBenchmarksRequest(ids=[compare])):
        for row in rows:
            _compare(row, bases[0])
    else:
        raise CommandError(f"there is no stored result {compare}; `coordinatorctl benchmarks` lists them")
    return rows


def _row(result: Benchmark) -> dict[str, Any]:
    return {
        "id": result.id,
        "time": moment(result.time),
        "device": f"{result.agent}/{result.address}",
        **{
            name: getattr(result, name)
            for name in ("agent", "address", "model", "driver", "version", "actor")
        },
        **figures_row(result.measurement),
    }


def _compare(row: dict[str, Any], base: dict[str, Any]) -> None:
    if base is not row and base["algorithm"] == row["algorithm"] and base["rate"]:
        row["relative_rate"] = row["rate"] / base["rate"]


def _compare_with_earlier(rows: Sequence[dict[str, Any]]) -> None:
    latest: dict[tuple[str, str], dict[str, Any]] = {}
    for row in reversed(rows):
        key = (row["device"], row["algorithm"])
        _compare(row, latest.get(key, row))
        latest[key] = row

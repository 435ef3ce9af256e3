"""Draws the history as charts in the terminal."""

import math
import shutil
import sys
from collections import defaultdict
from datetime import datetime
from enum import StrEnum

import rich
from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet.display import plain, rate, scaled
from hashfleet.failures import CommandError
from hashfleet_coordinator.queries.history_rows import time_range
from hashfleet_proto.v1.history_pb2 import HistoryFilter, WorkTotals

_POINTS = 72
_MOST_LINES = 8
_HEIGHT = 18
_TICKS = 5
_DAY_S = 86400

# The points of one chart line, keyed by Unix time.
Line = dict[int, float]


class PlotMetric(StrEnum):
    RATE = "rate"
    POWER = "power"
    EFFICIENCY = "efficiency"
    TEMPERATURE = "temperature"
    UPTIME = "uptime"
    COST = "cost"


_FIELDS = {
    PlotMetric.RATE: "claimed_rate",
    PlotMetric.POWER: "power_w",
    PlotMetric.EFFICIENCY: "work_per_joule",
    PlotMetric.TEMPERATURE: "temperature_max_c",
    PlotMetric.UPTIME: "uptime",
    PlotMetric.COST: "cost",
}


def plot_periods(wanted: HistoryFilter) -> list[Timestamp]:
    """Split the range into equal periods. Each divides a day or is whole days, to avoid aliasing."""
    since, until = (int(each.timestamp()) for each in time_range(wanted))
    least_s = (until - since) / _POINTS
    steps_s = (60 * minutes for minutes in (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360))
    step_s = next((each for each in steps_s if each >= least_s), math.ceil(least_s / _DAY_S) * _DAY_S)
    return [Timestamp(seconds=start) for start in range(since - since % step_s, until + 1, step_s)]


def _axis_label(metric: PlotMetric, value: float, unit: str) -> str:
    return {
        PlotMetric.RATE: rate(value, unit),
        PlotMetric.POWER: scaled(value, "W"),
        PlotMetric.EFFICIENCY: rate(value, unit).removesuffix("/s") + "/J",
        PlotMetric.TEMPERATURE: f"{value:.0f} C",
        PlotMetric.UPTIME: f"{value:.0%}",
        PlotMetric.COST: f"{value:.4g}",
    }[metric]


def _spread(low: float, high: float, count: int) -> list[float]:
    return [low + (high - low) * step / (count - 1) for step in range(count)]


def _chart(title: str, unit: str, lines: dict[str, Line], metric: PlotMetric) -> str:
    import plotext

    width = shutil.get_terminal_size().columns
    times = [time for line in lines.values() for time in line]
    values = [value for line in lines.values() for value in line.values()]
    low, high = min(0, *values), max(0, *values) or 1
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, _HEIGHT)
    plotext.title(title)
    for number, (name, line) in enumerate(sorted(lines.items())):
        # Markers tell the lines apart where there is no colour.
        marker = "braille" if len(lines) == 1 else "*+ox#@%="[number]
        plotext.plot(list(line), list(line.values()), label=name or None, marker=marker, color=number + 1)
    plotext.ylim(low, high)
    levels = _spread(low, high, _TICKS)
    plotext.yticks(levels, [_axis_label(metric, level, unit) for level in levels])
    moments = _spread(min(times), max(times), max(2, width // 20))
    plotext.xticks(moments, [f"{datetime.fromtimestamp(each):%m-%d %H:%M}" for each in moments])
    console = rich.get_console()
    chart = plotext.build()
    return str(chart if console.is_terminal and not console.no_color else plotext.uncolorize(chart))


def print_plots(rows: list[WorkTotals], metric: PlotMetric) -> None:
    """Print a chart for each algorithm, since their work cannot be added, with a line for each group."""
    field = WorkTotals.DESCRIPTOR.fields_by_name[_FIELDS[metric]]
    charts: defaultdict[tuple[str, str], dict[str, Line]] = defaultdict(dict)
    for row in rows:
        if row.HasField(field.name) if field.has_presence else row.algorithm:  # type: ignore[arg-type]
            name = plain("/".join(filter(None, (row.group.agent, row.group.device, row.group.pool))))
            line = charts[row.algorithm, row.unit].setdefault(name, {})
            line[row.group.period_start.seconds] = getattr(row, field.name)
    if any(len(lines) > _MOST_LINES for lines in charts.values()):
        raise CommandError(
            f"a chart holds at most {_MOST_LINES} lines; narrow it with --agent, or group by less",
            status=2,
        )
    if not charts:
        print(f"There is no {metric} to plot in that range.", file=sys.stderr)
    for (algorithm, unit), lines in sorted(charts.items()):
        print(_chart(f"{plain(algorithm) or 'idle'}: {metric}", unit, lines, metric))

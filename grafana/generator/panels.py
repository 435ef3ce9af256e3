"""The few kinds of panel that the dashboards use."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import (
    BigValueGraphMode,
    LegendDisplayMode,
    LegendPlacement,
    StackingMode,
    VisibilityMode,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.generator.frame import DATA_SOURCE

Panel = TypeVar("Panel", timeseries.Panel, stat.Panel, table.Panel, statetimeline.Panel)

VERDICT_COLORS = {
    "accepted": "green",
    "submitted": "blue",
    "stale": "yellow",
    "unanswered": "orange",
    "rejected": "red",
    "duplicate": "purple",
    "invalid": "dark-red",
    "unknown": "gray",
}
DEVICE_STATE_COLORS = {
    "mining": "green",
    "starting": "light-green",
    "measuring": "purple",
    "paused": "blue",
    "yielding": "light-blue",
    "waiting": "yellow",
    "cooling": "orange",
    "failed": "light-red",
    "quarantined": "red",
    "missing": "dark-red",
    "offline": "gray",
}


class Query(NamedTuple):
    expression: str
    legend: str = ""
    # Grafana's name for the unit.
    unit: str = "short"


def _setting(name: str, value: object) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value)]


def _filled(panel: Panel, title: str, queries: Sequence[Query], *, instant: bool) -> Panel:
    panel.title(title).datasource(DATA_SOURCE).unit(queries[0].unit)
    for ref_id, query in zip(ascii_uppercase, queries, strict=False):
        target = prometheus.Dataquery().ref_id(ref_id).expr(query.expression).legend_format(query.legend)
        if "$__rate_interval" in query.expression:
            # Grafana makes the window four times this, which smooths agents' 10 s reports.
            target.interval("30s")
        if isinstance(panel, table.Panel):
            target.format(PromQueryFormat.TABLE)
        panel.with_target(target.instant() if instant else target.range())
        if query.unit != queries[0].unit:
            panel.override_by_query(ref_id, _setting("unit", query.unit))
    return panel


def _legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True)
    return legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM)


def graph(title: str, *queries: Query) -> timeseries.Panel:
    """A graph over time, with an axis for each unit."""
    panel = _filled(timeseries.Panel(), title, queries, instant=False)
    return panel.span(8).height(8).legend(_legend()).axis_soft_min(0).show_points(VisibilityMode.NEVER)


def stacked(title: str, query: Query, colors: Mapping[str, str]) -> timeseries.Panel:
    panel = graph(title, query).stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(50)
    for name, color in colors.items():
        panel.override_by_name(name, _setting("color", {"mode": "fixed", "fixedColor": color}))
    return panel


def figure(title: str, *queries: Query, steps: Mapping[float | None, str] | None = None) -> stat.Panel:
    """A single number. `steps` maps each threshold to the colour above it, and None to the first colour."""
    thresholds = [model.Threshold(value, color) for value, color in (steps or {None: "text"}).items()]
    return (
        _filled(stat.Panel(), title, queries, instant=True)
        .span(4)
        .height(4)
        .graph_mode(BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds))
    )


def listing(title: str, expression: str, *columns: str) -> table.Panel:
    """A table with a row for each series, and a text column for each of these labels."""
    layout = {
        "excludeByName": {"Time": True, "Value": True},
        "indexByName": {column: index for index, column in enumerate(columns)},
    }
    # Under any other unit, Grafana rounds a label that looks like a number, such as the driver 570.144.
    query = Query(f"group by ({', '.join(columns)}) ({expression})", unit="string")
    panel = _filled(table.Panel(), title, [query], instant=True).span(12).height(8).filterable(True)
    return panel.with_transformation(model.DataTransformerConfig("organize", options=layout))


def timeline(title: str, states: str, subject: str, colors: Mapping[str, str]) -> statetimeline.Panel:
    """A band for each `subject`. The panel wants values, so each `state` label becomes a number."""
    numbered = list(enumerate(colors.items(), 1))
    each = (f'{states.removesuffix("}")}, state="{state}"}} * {number}' for number, (state, _) in numbered)
    query = Query(f"min by ({subject}) ({' or '.join(each)})", f"{{{{{subject}}}}}", "none")
    names = {str(number): model.ValueMappingResult(state, color) for number, (state, color) in numbered}
    panel = _filled(statetimeline.Panel(), title, [query], instant=False).span(12).height(8)
    panel.color_scheme(FieldColor().mode(model.FieldColorModeId.FIXED))
    return panel.mappings([model.ValueMap(names)]).merge_values(True).legend(_legend())

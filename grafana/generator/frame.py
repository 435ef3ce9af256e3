"""What is around the panels: variables, marks on the time axis and links."""

from collections.abc import Iterable
from typing import TypeVar

from grafana_foundation_sdk.builders.dashboard import (
    AnnotationQuery,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

Control = TypeVar("Control", AnnotationQuery, DashboardLink)

DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
DEVICE_DASHBOARD_UID = "hashfleet-device"
_TAG = "hashfleet"


def one_of(label: str, series: str) -> QueryVariable:
    """A variable, named as the label, that picks one of its values."""
    query = f"label_values({series}, {label})"
    return (
        QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATA_SOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def some_of(label: str, series: str) -> QueryVariable:
    everything = model.VariableOption(selected=True, text="All", value="$__all")
    return one_of(label, series).multi(True).include_all(True).current(everything)


def any_of(label: str, series: str) -> QueryVariable:
    """A variable whose "All" is a wildcard, so queries stay short and match series without the label."""
    return some_of(label, series).all_value(".*")


def _in_plain_sight(control: Control) -> Control:
    """Keep this control visible. The SDK's default would hide it in a menu."""
    control.build().placement = None  # type: ignore[assignment]
    return control


def marks(name: str, expression: str, text: str, color: str) -> AnnotationQuery:
    return (
        _in_plain_sight(AnnotationQuery())
        .name(name)
        .datasource(DATA_SOURCE)
        .enable(True)
        .icon_color(color)
        .expr(expression)
        .step("15s")
        .title_format(text)
    )


def _link(title: str) -> DashboardLink:
    return _in_plain_sight(DashboardLink(title))


def device_link(agent: str, device: str) -> DashboardLink:
    choices = f"var-agent={agent}&var-device={device}&${{datasource:queryparam}}&${{__url_time_range}}"
    return _link("Open the device").url(f"/d/{DEVICE_DASHBOARD_UID}?{choices}")


def dashboard(
    uid: str,
    title: str,
    variables: Iterable[QueryVariable],
    panels: Iterable[Builder[model.Panel]],
    more_marks: Iterable[AnnotationQuery] = (),
) -> model.Dashboard:
    revised = "max(hashfleet_profile_revision) != max(hashfleet_profile_revision offset $__interval)"
    revisions = f'count_values("revision", {revised})'
    others = _link("Hashfleet").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG]).keep_time(True)
    builder = (
        Dashboard(f"Hashfleet: {title}")
        .uid(uid)
        .tags([_TAG])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .variables([DatasourceVariable("datasource").label("Data source").type("prometheus"), *variables])
        .annotations([marks("Profile changes", revisions, "Revision {{revision}}", "purple"), *more_marks])
    )
    for panel in panels:
        builder.with_panel(panel)
    built = builder.build()
    for number, placed in enumerate(built.panels or [], 1):
        placed.id_val = number
    return built

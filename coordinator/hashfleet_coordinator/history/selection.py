"""Converts a request's filter and grouping to SQL conditions and time periods."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import ColumnElement, Table, or_

from hashfleet_coordinator.database.tables.history import LATEST_TIME, storable_text, storable_time
from hashfleet_coordinator.errors import BadInput
from hashfleet_proto.v1.history_pb2 import Group, Grouping, HistoryFilter

MOST_PERIODS = 4000

_GLOB_TO_LIKE = str.maketrans({"*": "%", "?": "_", "%": "!%", "_": "!_", "!": "!!"})


class Period(NamedTuple):
    since: float
    until: float
    # The start that the caller gave this period. None when the range is not split into periods.
    label: Timestamp | None = None

    def group(self, names: Mapping[str, str]) -> Group:
        return Group(
            period_start=self.label,
            agent=names.get("agent", ""),
            device=names.get("device", ""),
            pool=names.get("pool", ""),
        )


def timestamp(time: float) -> Timestamp:
    seconds, microseconds = divmod(round(time * 1e6), 10**6)
    return Timestamp(seconds=seconds, nanos=microseconds * 1000)


def _seconds(moment: Timestamp) -> float:
    return storable_time(moment.seconds + moment.nanos / 1e9)


def whole_period(wanted: HistoryFilter) -> Period:
    period = Period(
        _seconds(wanted.since), _seconds(wanted.until) if wanted.HasField("until") else LATEST_TIME + 1
    )
    if period.since >= period.until:
        raise BadInput("the time range is empty; --since must be earlier than --until")
    return period


def periods(wanted: HistoryFilter, grouping: Grouping) -> list[Period]:
    """Return the request's periods, newest first."""
    whole = whole_period(wanted)
    if not grouping.period_starts:
        return [whole]
    if len(grouping.period_starts) > MOST_PERIODS:
        raise BadInput(f"at most {MOST_PERIODS} periods can be summed at once; choose a later --since")
    labels = {_seconds(start): start for start in grouping.period_starts}
    clipped = [
        Period(max(start, whole.since), min(end, whole.until), labels[start])
        for start, end in pairwise([*sorted(labels), whole.until])
    ]
    return [period for period in reversed(clipped) if period.since < period.until]


def grouped_names(grouping: Grouping) -> tuple[str, ...]:
    chosen = {
        "agent": grouping.by_agent or grouping.by_device,
        "device": grouping.by_device,
        "pool": grouping.by_pool,
    }
    return tuple(name for name, is_chosen in chosen.items() if is_chosen)


def name_conditions(table: Table, wanted: HistoryFilter) -> list[ColumnElement[bool]]:
    def fits(column: str, glob: str) -> ColumnElement[bool]:
        return table.c[column].ilike(storable_text(glob.strip()).translate(_GLOB_TO_LIKE), escape="!")

    agent_of_device, _, address = wanted.device.rpartition("/")
    globs = (("agent", wanted.agent), ("agent", agent_of_device), ("pool", wanted.pool))
    conditions = [fits(column, glob) for column, glob in globs if glob]
    if address:
        # lspci leaves out the PCI domain, and nvidia-smi gives it eight digits.
        forms = {address, f"0000:{address}", address.replace("00000000:", "0000:")}
        conditions.append(or_(*(fits("device", form) for form in sorted(forms))))
    return conditions


def time_condition(table: Table, period: Period) -> ColumnElement[bool]:
    return (table.c.time >= period.since) & (table.c.time < period.until)

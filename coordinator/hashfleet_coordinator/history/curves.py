"""Rate, power and temperature over time, for charts.

The database adds up the devices, so a chart of thousands of them costs the coordinator's own thread little.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from hashfleet_coordinator.database.tables.history import work_hours, work_minutes, work_series
from hashfleet_coordinator.history.work_sums import HOUR_S, MINUTE_S

# A chart that would read more rows of minutes than this is drawn from hours.
_MOST_MINUTE_ROWS = 100_000
# A minute is written soon after its end.
_WRITING_DELAY_S = 15
# Agents report every few seconds, so the mean over a shorter time would be mostly chance.
_SHORTEST_STEP_S = 30

# Values by the start of their step, in Unix seconds. A step with no record is left out.
Curve = dict[int, float]


@dataclass(frozen=True, slots=True)
class WorkCurves:
    since: int
    until: int
    step_s: int
    # When the first of the devices was first recorded. 0 if none has been.
    first_seen: float
    # The next two fields are keyed by algorithm.
    claimed_rate: dict[str, Curve]
    verified_rate: dict[str, Curve]
    power_w: Curve
    # The highest reading of any of the devices.
    temperature_c: Curve


def work_curves(
    connection: Connection, now: float, span_s: int, step_s: int, agent: str = "", device: str = ""
) -> WorkCurves:
    """Return the means over each step of the last `span_s`, for the fleet, one agent or one device.

    `step_s` is a number of minutes that divides an hour, or a number of hours.
    """
    names = [work_series.c[key] == name for key, name in (("agent", agent), ("device", device)) if name]
    until = int(now - _WRITING_DELAY_S) // MINUTE_S * MINUTE_S
    table, row_s = work_minutes, MINUTE_S
    if step_s >= HOUR_S or not _minutes_serve(connection, names, until - span_s, span_s):
        table, row_s, step_s = work_hours, HOUR_S, max(step_s, HOUR_S)
    # The last step is still under way, unless `until` is at its very end.
    since = math.ceil(until / step_s) * step_s - span_s

    step = (table.c.start // step_s * step_s).label("step")
    sums = (func.sum(table.c[name]) for name in ("claimed_work", "verified_work", "energy_j", "metered_s"))
    query = select(step, work_series.c.algorithm, *sums, func.max(table.c.temperature_max_c))
    query = query.join_from(table, work_series, table.c.series == work_series.c.id)
    if names:
        # With both parts of the primary key listed, the other devices' rows are never read.
        own_series = select(work_series.c.id).where(*names).correlate(None)
        query = query.where(table.c.start.in_(range(since, until, row_s)), table.c.series.in_(own_series))
    else:
        query = query.where(table.c.start >= since, table.c.start < until)

    first_seen = connection.scalar(select(func.min(work_series.c.first_seen)).where(*names)) or 0
    curves = WorkCurves(since, until, step_s, first_seen, defaultdict(dict), defaultdict(dict), {}, {})
    rows: Iterable[Sequence[Any]] = connection.execute(query.group_by("step", work_series.c.algorithm))
    for start, algorithm, claimed, verified, energy_j, metered_s, hottest_c in rows:
        # The first and the last step count only the part that has records.
        length_s = min(start + step_s, until) - max(start, first_seen)
        if length_s < _SHORTEST_STEP_S:
            continue
        if algorithm:
            curves.claimed_rate[algorithm][start] = claimed / length_s
            curves.verified_rate[algorithm][start] = verified / length_s
        if metered_s or energy_j:
            curves.power_w[start] = curves.power_w.get(start, 0) + energy_j / length_s
        if hottest_c is not None:
            curves.temperature_c[start] = max(curves.temperature_c.get(start, 0), hottest_c)
    return curves


def _minutes_serve(connection: Connection, names: list[ColumnElement[bool]], since: int, span_s: int) -> bool:
    """Tell whether the rows of minutes are few enough, and reach as far back as the chart needs."""
    # A series's `last_seen` can be an hour behind.
    active = select(func.count()).where(work_series.c.last_seen >= since - HOUR_S, *names)
    if (connection.scalar(active) or 0) * span_s / MINUTE_S > _MOST_MINUTE_ROWS:
        return False
    oldest_minute = connection.scalar(select(func.min(work_minutes.c.start)))
    oldest_hour = connection.scalar(select(func.min(work_hours.c.start)))
    return oldest_minute is None or oldest_minute < max(since, oldest_hour or 0) + HOUR_S

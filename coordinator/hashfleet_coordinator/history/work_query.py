"""Sums work by group. Whole hours come from `work_hours`, and the rest from `work_minutes`."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial

from sqlalchemy import Connection, Table, func, select

from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import agent_labels, work_hours, work_minutes, work_series
from hashfleet_coordinator.history.selection import (
    Period,
    grouped_names,
    name_conditions,
    periods,
    whole_period,
)
from hashfleet_coordinator.history.tariff import Mix, Tariff, mix_of
from hashfleet_coordinator.history.work_sums import ADDITIVE, HOUR_S, MINUTE_S, Series, WorkSums
from hashfleet_coordinator.history.work_totals import PricedWork, work_totals
from hashfleet_proto.v1.history_pb2 import SumWorkRequest, WorkTotals

_STARTS_PER_QUERY = 1000
# A gap this short does not count as downtime, since its records may not have arrived yet.
_RECORDING_DELAY_S = 120

# An agent and an address.
DeviceKey = tuple[str, str]
# A row's key: the values that it is grouped by, followed by the algorithm.
RowKey = tuple[str, ...]


def _floor(time: float, size_s: int) -> int:
    return int(time // size_s) * size_s


async def sum_work(
    database: Database, request: SumWorkRequest, prices: Mapping[str, Price], now: float
) -> AsyncIterator[list[WorkTotals]]:
    wanted_periods = periods(request.filter, request.grouping)
    query = await database.read(lambda connection: _WorkQuery(connection, request, prices, now))
    for period in wanted_periods:
        yield await database.read(partial(query.totals, period))


class _WorkQuery:
    def __init__(
        self, connection: Connection, request: SumWorkRequest, prices: Mapping[str, Price], now: float
    ) -> None:
        self._now = now
        self._names = grouped_names(request.grouping)
        self._conditions = name_conditions(work_series, request.filter)
        oldest_minute = connection.scalar(select(func.min(work_minutes.c.start)))
        self._minutes_from = _floor(min(now if oldest_minute is None else oldest_minute, now), HOUR_S)
        self._hours_from = connection.scalar(select(func.min(work_hours.c.start))) or 0
        self._series = self._active_series(connection, whole_period(request.filter))
        first_seen = select(work_series.c.agent, work_series.c.device, func.min(work_series.c.first_seen))
        self._first_seen: dict[DeviceKey, float] = {
            (agent, device): time
            for agent, device, time in connection.execute(
                first_seen.group_by(*work_series.c["agent", "device"])
            )
        }
        labels = connection.execute(select(agent_labels)) if prices else ()
        self._tariff = Tariff(prices, {row.agent: row.labels for row in labels})
        self._row_keys = self._place_series()

    def _active_series(self, connection: Connection, whole: Period) -> dict[int, Series]:
        start = work_hours.c.start
        active = select(work_hours.c.series).where(
            start >= _floor(whole.since, HOUR_S), start < int(whole.until)
        )
        query = select(work_series.c.id, *work_series.c[Series._fields])
        found = connection.execute(query.where(work_series.c.id.in_(active), *self._conditions))
        return {series_id: Series(*names) for series_id, *names in found}

    def _place_series(self) -> dict[int, RowKey]:
        """Count a device's idle time under its algorithm, if it mined one and rows are not by pool."""
        mined: defaultdict[DeviceKey, set[str]] = defaultdict(set)
        for series in self._series.values():
            if series.algorithm and "pool" not in self._names:
                mined[series.agent, series.device].add(series.algorithm)

        def row_key(series: Series) -> RowKey:
            algorithms = mined[series.agent, series.device]
            algorithm = min(algorithms) if len(algorithms) == 1 else series.algorithm
            return (*(getattr(series, name) for name in self._names), algorithm)

        return {series_id: row_key(series) for series_id, series in self._series.items()}

    def _snap(self, time: float) -> int:
        """Round a time down to the start of its row, so that adjoining periods add up exactly."""
        time = max(self._hours_from, min(time, self._now + MINUTE_S))
        return _floor(time, MINUTE_S if time >= self._minutes_from else HOUR_S)

    def _starts_by_price(self, since: int, until: int) -> dict[tuple[Table, Mix], list[int]]:
        starts: defaultdict[tuple[Table, Mix], list[int]] = defaultdict(list)
        for hour in range(_floor(since, HOUR_S), until, HOUR_S):
            bands = self._tariff.bands_of_hour(hour)
            mix = mix_of(bands)
            if hour < self._minutes_from or (len(mix) == 1 and since <= hour <= until - HOUR_S):
                starts[work_hours, mix].append(hour)
                continue
            for minute in range(max(hour, since), min(hour + HOUR_S, until), MINUTE_S):
                starts[work_minutes, mix_of([bands[(minute - hour) // MINUTE_S]])].append(minute)
        return starts

    def _sums(
        self, connection: Connection, table: Table, starts: list[int]
    ) -> Iterator[tuple[int, WorkSums]]:
        query = select(
            table.c.series,
            *(func.sum(table.c[name]) for name in ADDITIVE),
            func.max(table.c.temperature_max_c),
        ).group_by(table.c.series)
        if self._conditions:
            query = query.where(table.c.series.in_(select(work_series.c.id).where(*self._conditions)))
        for first in range(0, len(starts), _STARTS_PER_QUERY):
            chunk = starts[first : first + _STARTS_PER_QUERY]
            for series_id, *sums in connection.execute(query.where(table.c.start.in_(chunk))):
                # Skip a series that was created after this query began.
                if series_id in self._series:
                    yield series_id, WorkSums(*sums)

    def totals(self, period: Period, connection: Connection) -> list[WorkTotals]:
        if not self._series:
            return []
        since, until = self._snap(period.since), self._snap(period.until)
        work: defaultdict[RowKey, PricedWork] = defaultdict(PricedWork)
        observed_s: defaultdict[DeviceKey, float] = defaultdict(float)
        for (table, mix), starts in self._starts_by_price(since, until).items():
            for series_id, sums in self._sums(connection, table, starts):
                series = self._series[series_id]
                work[self._row_keys[series_id]].add(
                    PricedWork(sums, *self._tariff.charge(series.agent, mix, sums.energy_j))
                )
                observed_s[series.agent, series.device] += sums.observed_s
        spans_s = self._spans(since, until, observed_s)
        # When there are several periods, a group gets a row of zeros for each period without records.
        keys = sorted(key for key in spans_s if key in work or period.label is not None)
        return [
            work_totals(
                period.group(dict(zip(self._names, key, strict=False))),
                key[-1],
                work[key],
                list(spans_s[key].values()),
            )
            for key in keys
        ]

    def _spans(
        self, since: int, until: int, observed_s: Mapping[DeviceKey, float]
    ) -> dict[RowKey, dict[DeviceKey, float]]:
        """Work out how long each row's devices could have mined, including their time offline."""
        spans_s: defaultdict[RowKey, dict[DeviceKey, float]] = defaultdict(dict)
        for series_id, series in self._series.items():
            device = (series.agent, series.device)
            span_s = min(until, self._now) - max(since, self._first_seen[device])
            heard_s = observed_s.get(device)
            if heard_s and span_s - heard_s < _RECORDING_DELAY_S:
                span_s = heard_s
            if span_s > 0 or heard_s is not None:
                spans_s[self._row_keys[series_id]][device] = max(span_s, 0)
        return spans_s

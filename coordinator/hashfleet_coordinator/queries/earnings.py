"""The fleet's earnings: now, in the past, and on other coins."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection, func, select

from hashfleet_coordinator.benchmarks.results import newest_of_each_device
from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.earnings import earnings_hours, market_samples
from hashfleet_coordinator.earnings import ledger
from hashfleet_coordinator.earnings.estimates import compare_coins
from hashfleet_coordinator.earnings.hour_valuation import (
    AMOUNTS,
    EarningsSeries,
    HourOfEarnings,
    HourValuation,
)
from hashfleet_coordinator.earnings.ledger import hour_of
from hashfleet_coordinator.earnings.market import Market
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.history.selection import Period, periods
from hashfleet_coordinator.history.work_sums import HOUR_S
from hashfleet_coordinator.queries import profit
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.profit import ProfitQuery
from hashfleet_coordinator.queries.rows import Row
from hashfleet_proto.v1.earnings_pb2 import CoinComparison, EarningsTotals, SumEarningsRequest
from hashfleet_proto.v1.history_pb2 import Grouping, HistoryFilter

_hours = earnings_hours.c
# A series and its row of numbers: the coins, the `_SUMS`, and then three counts of hours (all hours, those
# with a revenue, and those with a cost).
_SeriesRow = tuple[EarningsSeries, Sequence[Any]]
_SUMS = (*AMOUNTS[1:], "profit")


class EarningsQueries:
    """Answers `coordinatorctl profit`, and whatever else shows the same rows."""

    def __init__(
        self,
        database: Database,
        fleet: FleetQueries,
        market: Callable[[], Market],
        prices: Callable[[], Mapping[str, Price]],
    ) -> None:
        self._database = database
        self._fleet = fleet
        self._market = market
        self._prices = prices

    async def rows(self, query: ProfitQuery) -> list[Row]:
        """Return the rows that `coordinatorctl profit --format json` prints."""
        if query.compare:
            return profit.comparison_rows(await self.comparisons())
        if query.is_past:
            return [query.past_row(each) async for page in self.totals(query.past_request()) for each in page]
        return profit.profit_rows(await self._fleet.snapshot(), *query.groups)

    async def comparisons(self) -> list[CoinComparison]:
        benches = await self._database.read(newest_of_each_device)
        views = (await self._fleet.snapshot()).devices
        return await asyncio.to_thread(
            compare_coins, views, benches, self._market(), self._prices(), time.time()
        )

    async def totals(self, request: SumEarningsRequest) -> AsyncIterator[list[EarningsTotals]]:
        views = (await self._fleet.snapshot()).devices if "model" in request.groups else ()
        models = {(view.agent, view.info.address): view.info.model for view in views}
        async for page in sum_earnings(self._database, request, models, time.time()):
            yield page


async def sum_earnings(
    database: Database, request: SumEarningsRequest, models: Mapping[tuple[str, str], str], now: float
) -> AsyncIterator[list[EarningsTotals]]:
    """Yield each period's totals, newest first. `models` is by agent and address."""
    if unknown := set(request.groups) - set(profit.NAME_KEYS):
        raise BadInput(f'cannot group by "{min(unknown)[:100]}"; choose from {", ".join(profit.NAME_KEYS)}')
    wanted = HistoryFilter(since=request.since, until=request.until if request.HasField("until") else None)
    wanted_periods = periods(wanted, Grouping(period_starts=request.period_starts))
    past = await database.read(lambda connection: _PastEarnings(connection, request.groups, models, now))
    for period in wanted_periods:
        # Each half takes up to a second for a month of a large fleet, so they run side by side.
        halves = (database.read(partial(read, period)) for read in (past.settled_rows, past.unsettled_rows))
        settled, unsettled = await asyncio.gather(*halves)
        yield await asyncio.to_thread(past.totals, period, [*settled, *unsettled])


@dataclass(slots=True)
class _Group:
    """One group's running sums. A sum that is absent is unknown."""

    devices: set[tuple[str, str]] = field(default_factory=set)
    coins: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    hours: int = 0
    hours_with_revenue: int = 0
    hours_with_cost: int = 0
    has_unmetered_device: bool = False

    def add(self, series: EarningsSeries, row: Sequence[Any]) -> None:
        coins, *sums, hours, with_revenue, with_cost = row
        self.devices.add((series.agent, series.device))
        if coins is not None and series.coin not in profit.UNPAID_COINS:
            self.coins[series.coin] += coins
        for name, amount in zip(_SUMS, sums, strict=True):
            if amount is not None:
                self.sums[name] += amount
        # Time with no pool has a known revenue of 0, which must not make unpriced mining look known.
        if series.coin:
            self.hours += hours
            self.hours_with_revenue += with_revenue
            self.hours_with_cost += with_cost
            self.has_unmetered_device |= sums[_SUMS.index("wall_energy_j")] is None

    def to_totals(self) -> EarningsTotals:
        sums: dict[str, Any] = dict(self.sums)
        if "blocks_found" in sums:
            sums["blocks_found"] = round(sums["blocks_found"])
        if self.hours and not self.hours_with_revenue:
            sums.update(revenue=None, expected_revenue=None, profit=None)
        if self.hours and not self.hours_with_cost:
            sums.update(cost=None, profit=None)
        if self.has_unmetered_device:
            # Every card's revenue over only some cards' energy would give too high a break-even price.
            sums.update(wall_energy_j=None)
        return EarningsTotals(
            devices=len(self.devices),
            coins=self.coins,
            unknown_revenue_part=1 - self.hours_with_revenue / self.hours if self.hours else 0,
            unknown_cost_part=1 - self.hours_with_cost / self.hours if self.hours else 0,
            **sums,
        )


class _PastEarnings:
    """Sums the ledger. The hours that it has not settled yet are valued on the spot."""

    def __init__(
        self, connection: Connection, groups: Sequence[str], models: Mapping[tuple[str, str], str], now: float
    ) -> None:
        self._groups = list(groups)
        self._models = models
        self._now = now
        self._series = {series_id: series for series, series_id in ledger.series_ids(connection).items()}
        self._unsettled = ledger.unsettled_hours(connection)
        self._recorded_from: float = connection.scalar(select(func.min(market_samples.c.time))) or now

    def _hours_of(self, period: Period) -> tuple[int, int]:
        """Round both ends of a period down to whole hours, so that adjoining periods add up exactly."""
        until = hour_of(period.until) if period.until <= self._now else hour_of(self._now) + HOUR_S
        return hour_of(period.since), until

    def totals(self, period: Period, rows: Iterable[_SeriesRow]) -> list[EarningsTotals]:
        since, until = self._hours_of(period)
        groups: defaultdict[tuple[str, ...], _Group] = defaultdict(_Group)
        for series, row in rows:
            groups[self._names_of(series)].add(series, row)
        found = []
        for names, group in sorted(groups.items()):
            found.append(totals := group.to_totals())
            totals.names.update(zip(self._groups, names, strict=True))
            totals.span_s = max(min(until, self._now) - max(since, self._recorded_from), 0)
            if period.label is not None:
                totals.period_start.CopyFrom(period.label)
        return found

    def _names_of(self, series: EarningsSeries) -> tuple[str, ...]:
        return tuple(
            self._models.get(series[:2], "") if key == "model" else getattr(series, key)
            for key in self._groups
        )

    def settled_rows(self, period: Period, connection: Connection) -> list[_SeriesRow]:
        since, until = self._hours_of(period)
        query = select(
            _hours.series,
            *(func.sum(_hours[name]) for name in AMOUNTS),
            func.sum(_hours.revenue - _hours.cost),
            func.count(),
            func.count(_hours.revenue),
            func.count(_hours.cost),
        ).where(_hours.start >= since, _hours.start < until, _hours.start.not_in(self._unsettled))
        found = connection.execute(query.group_by(_hours.series))
        # A series that began after this query did is left for the next one.
        return [(self._series[series_id], row) for series_id, *row in found if series_id in self._series]

    def unsettled_rows(self, period: Period, connection: Connection) -> list[_SeriesRow]:
        since, until = self._hours_of(period)
        hours = (
            HourValuation(connection, hour).sums(connection)
            for hour in self._unsettled
            if since <= hour < until
        )
        return [(series, _as_row(sums)) for hour in hours for series, sums in hour.items()]


def _as_row(sums: HourOfEarnings) -> list[Any]:
    gain = None if sums.revenue is None or sums.cost is None else sums.revenue - sums.cost
    amounts = [getattr(sums, name) for name in AMOUNTS]
    return [*amounts, gain, 1, sums.revenue is not None, sums.cost is not None]

"""The value of one hour's accepted shares, claimed work and energy, by that hour's samples of the market."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from itertools import groupby, pairwise
from math import isclose
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, func, select

from hashfleet_coordinator.config.fleetfile.coins import PRACTICE
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.prices import HostTariff, Price, host_tariff
from hashfleet_coordinator.database.tables.configuration import revisions
from hashfleet_coordinator.database.tables.earnings import market_samples
from hashfleet_coordinator.database.tables.history import (
    agent_labels,
    shares,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.earnings.samples import PoolSample, Sample, product
from hashfleet_coordinator.history.work_sums import HOUR_S, MINUTE_S
from hashfleet_coordinator.mining.pool_terms import Verdict

JOULES_PER_KWH = 3.6e6


class EarningsSeries(NamedTuple):
    agent: str
    device: str
    coin: str


class AgentRange(NamedTuple):
    """The agents from one name to another, both included, in the database's own order."""

    first_agent: str
    last_agent: str


@dataclass(slots=True)
class HourOfEarnings:
    """One series' sums for one hour. Its fields are the columns of `earnings_hours`, and None is unknown."""

    coins: float | None = 0.0
    revenue: float | None = 0.0
    expected_revenue: float | None = 0.0
    wall_energy_j: float | None = 0.0
    cost: float | None = 0.0
    expected_blocks: float | None = None
    blocks_found: float | None = None

    def add(self, **amounts: float | None) -> None:
        """Add to some of the sums. An unknown part makes its sum unknown."""
        for name, amount in amounts.items():
            so_far = getattr(self, name)
            setattr(self, name, None if so_far is None or amount is None else so_far + amount)

    def add_blocks(self, expected: float = 0.0, found: float = 0.0) -> None:
        self.expected_blocks = (self.expected_blocks or 0.0) + expected
        self.blocks_found = (self.blocks_found or 0.0) + found


AMOUNTS = tuple(each.name for each in fields(HourOfEarnings))
Sums = dict[EarningsSeries, HourOfEarnings]


def _in_range(agent: ColumnElement[str]) -> ColumnElement[bool]:
    """Return a condition whose parameters are the fields of an AgentRange."""
    return agent.between(bindparam("first_agent"), bindparam("last_agent"))


def _of_agents_in_range(table: Table) -> ColumnElement[bool]:
    return table.c.series.in_(select(work_series.c.id).where(_in_range(work_series.c.agent)))


# These queries run for each part of a fleet. They are built once, to save memory.
@cache
def _labels_query(*, has_range: bool) -> Select[Any]:
    query = select(agent_labels)
    return query.where(_in_range(agent_labels.c.agent)) if has_range else query


@cache
def _shares_query(*, has_range: bool) -> Select[Any]:
    """Return a query for the accepted shares, between the times in its parameters `since` and `until`."""
    names = shares.c["agent", "device", "pool", "is_block"]
    query = (
        select(*names, func.sum(shares.c.difficulty), func.count())
        .where(shares.c.verdict.in_([Verdict.ACCEPTED.value, Verdict.SUBMITTED.value]))
        .where(shares.c.time >= bindparam("since"), shares.c.time < bindparam("until"))
        .group_by(*names)
    )
    return query.where(_in_range(shares.c.agent)) if has_range else query


@cache
def _work_query(table: Table, *, has_range: bool) -> Select[Any]:
    """Return a query for each series' sums, between the times in its parameters `first` and `last`."""
    amounts = (
        func.sum(table.c[name]).label(name)
        for name in ("observed_s", "claimed_work", "energy_j", "metered_s")
    )
    in_stretch = table.c.start.between(bindparam("first"), bindparam("last"))
    by_series = select(table.c.series, *amounts).where(in_stretch)
    if has_range:
        by_series = by_series.where(_of_agents_in_range(table))
    summed = by_series.group_by(table.c.series).subquery()
    query = select(*work_series.c["agent", "device", "pool"], *list(summed.c)[1:])
    query = query.join_from(summed, work_series, work_series.c.id == summed.c.series)
    return query.order_by(work_series.c.agent)


@cache
def _observed_query(*, has_range: bool) -> Select[Any]:
    """Return a query for the seconds observed in the hour that starts at its parameter `first`."""
    query = select(func.sum(work_hours.c.observed_s)).where(work_hours.c.start == bindparam("first"))
    return query.where(_of_agents_in_range(work_hours)) if has_range else query


def _unsampled(pool: str) -> PoolSample:
    """Return the value of a pool that is in none of an hour's samples.

    Time with no pool and the built-in practice pool earn nothing. Any other has left the fleet file, and a
    rig that was cut off went on mining there.
    """
    return PoolSample(pool) if pool in ("", PRACTICE) else PoolSample("unknown", None, None, None)


def _prices_of(connection: Connection, revision: int) -> Mapping[str, Price]:
    document = connection.scalar(select(revisions.c.document).where(revisions.c.number == revision))
    return Configuration.model_validate({"prices": json.loads(document or "{}").get("prices", {})}).prices


class _Stretch(NamedTuple):
    """A run of minutes that has one sample and one tariff."""

    sample_index: int
    first_minute: int
    last_minute: int

    def part_of(self, row: Sequence[Any]) -> Sequence[Any]:
        """Scale a whole hour's row from `_work_query` down to this stretch."""
        agent, device, pool, *amounts = row
        fraction = (self.last_minute + MINUTE_S - self.first_minute) / HOUR_S
        return agent, device, pool, *(amount * fraction for amount in amounts)


class HourValuation:
    """One hour's samples and tariffs, which value the whole fleet or a part of it."""

    def __init__(self, connection: Connection, hour: int) -> None:
        time = market_samples.c.time
        found = connection.execute(
            select(market_samples).where(time >= hour, time < hour + HOUR_S).order_by(time)
        )
        self._hour = hour
        self._samples = [
            Sample(row.time, row.revision, {name: PoolSample(**pool) for name, pool in row.pools.items()})
            for row in found
        ]
        numbers = {sample.revision for sample in self._samples}
        self._prices = {number: _prices_of(connection, number) for number in numbers}
        self._values: dict[tuple[int, str], PoolSample] = {}

    def sums(self, connection: Connection, agents: AgentRange | None = None) -> Sums:
        """Value what has been recorded so far, for these agents or for all."""
        if not self._samples:
            return {}
        bounds = agents._asdict() if agents else {}
        sums = self._value_work(connection, bounds)
        self._add_shares(sums, connection, bounds)
        return sums

    def _value(self, index: int, pool: str) -> PoolSample:
        """Return a pool's value in one sample or, if it is unknown there, in the hour's nearest sample."""
        if (index, pool) not in self._values:
            nearest_first = sorted(range(len(self._samples)), key=lambda other: abs(other - index))
            known = [
                self._samples[each].pools[pool] for each in nearest_first if pool in self._samples[each].pools
            ]
            first = known[0] if known else _unsampled(pool)
            complete = (each for each in known if each.is_complete and each.coin == first.coin)
            # Only a job shows that a source is a solo node, and a node that is down has no job. So it counts
            # as solo if any sample of the same revision says so. Other revisions may use its name for a pool.
            revision = self._samples[index].revision
            alike = (each.pools.get(pool) for each in self._samples if each.revision == revision)
            is_solo = any(each and each.is_solo for each in alike)
            self._values[index, pool] = next(complete, first)._replace(is_solo=is_solo)
        return self._values[index, pool]

    def _add_shares(self, sums: Sums, connection: Connection, bounds: Mapping[str, str]) -> None:
        query = _shares_query(has_range=bool(bounds))
        edges = [self._hour, *(sample.time for sample in self._samples[1:]), self._hour + HOUR_S]
        for index, (since, until) in enumerate(pairwise(edges)):
            found = connection.execute(query, {"since": since, "until": until, **bounds})
            for agent, device, pool, is_block, work, count in map(tuple, found):
                value = self._value(index, pool)
                own = sums[EarningsSeries(agent, device, value.coin)]
                is_own_block = value.is_solo and is_block
                coins = value.coins_for(count if is_own_block else value.blocks_in(work))
                own.add(coins=coins, revenue=product(coins, value.price))
                if is_own_block:
                    own.add_blocks(found=count)

    @cached_property
    def _stretches(self) -> list[_Stretch]:
        def conditions(minute: int) -> tuple[int, list[bool]]:
            index = max(sum(each.time < minute + MINUTE_S for each in self._samples) - 1, 0)
            prices = self._prices[self._samples[index].revision].values()
            return index, [price.match.is_open(minute) for price in prices if price.match.when]

        runs = groupby(range(self._hour, self._hour + HOUR_S, MINUTE_S), conditions)
        listed = ((index, list(minutes)) for (index, _), minutes in runs)
        return [_Stretch(index, minutes[0], minutes[-1]) for index, minutes in listed]

    def _value_work(self, connection: Connection, bounds: Mapping[str, str]) -> Sums:
        has_range = bool(bounds)
        labels = {
            row.agent: row.labels for row in connection.execute(_labels_query(has_range=has_range), bounds)
        }
        sums: Sums = defaultdict(HourOfEarnings)
        in_minutes_s, query = 0.0, _work_query(work_minutes, has_range=has_range)
        for stretch in self._stretches:
            rows = connection.execute(
                query, {"first": stretch.first_minute, "last": stretch.last_minute, **bounds}
            )
            in_minutes_s += self._add_stretch(sums, stretch, rows, labels)

        whole_hour = {"first": self._hour, "last": self._hour, **bounds}
        in_hour_s = connection.scalar(_observed_query(has_range=has_range), whole_hour) or 0
        if in_minutes_s < in_hour_s and not isclose(in_minutes_s, in_hour_s):
            # Retention has deleted some or all of the minutes, so the totals are spread evenly over the hour.
            sums.clear()
            totals = connection.execute(_work_query(work_hours, has_range=has_range), whole_hour).all()
            for stretch in self._stretches:
                self._add_stretch(sums, stretch, map(stretch.part_of, totals), labels)
        return sums

    def _add_stretch(
        self,
        sums: Sums,
        stretch: _Stretch,
        rows: Iterable[Sequence[Any]],
        labels: Mapping[str, Mapping[str, str]],
    ) -> float:
        """Add the work of one stretch, and return the seconds for which its devices were observed."""
        prices, observed_s = self._prices[self._samples[stretch.sample_index].revision], 0.0
        for agent, own_rows in groupby(rows, itemgetter(0)):
            tariff = host_tariff(prices, agent, labels.get(agent, {}), stretch.first_minute)
            observed_s += self._add_host(sums, stretch.sample_index, list(own_rows), tariff)
        return observed_s

    def _add_host(self, sums: Sums, index: int, rows: Sequence[Sequence[Any]], tariff: HostTariff) -> float:
        """Add the work of one host, and return the seconds for which its devices were observed."""
        observed: defaultdict[str, float] = defaultdict(float)
        for _, device, _, observed_s, *_ in rows:
            observed[device] += observed_s

        for agent, device, pool, observed_s, claimed_work, energy_j, metered_s in rows:
            value = self._value(index, pool)
            own = sums[EarningsSeries(agent, device, value.coin)]
            if claimed_work:
                blocks = value.blocks_in(claimed_work)
                own.add(expected_revenue=product(value.coins_for(blocks), value.price))
                # Work that has no value must not show a revenue of 0, even before its first share.
                own.add(coins=product(value.coins_for(blocks), 0), revenue=0 if value.is_complete else None)
                if value.is_solo:
                    own.add_blocks(expected=blocks or 0.0)
            if observed_s:
                # The host's uptime is taken from the device that was seen longest, and is divided among its
                # devices.
                times = observed.values()
                host_j = tariff.host_watts * max(times) * observed_s / sum(times)
                _add_energy(own, energy_j + host_j if metered_s else None, tariff)
        return sum(observed.values())


def _add_energy(sums: HourOfEarnings, supplied_j: float | None, tariff: HostTariff) -> None:
    wall_j = product(supplied_j, 1 / tariff.supply_efficiency)
    sums.add(wall_energy_j=wall_j, cost=product(wall_j, tariff.per_kwh, 1 / JOULES_PER_KWH))

"""The record of past earnings.

The leader stores a sample of the market every few minutes. Soon after an hour ends, it values that hour's
accepted shares and energy with those samples, and stores the sums. A later edit of a price therefore never
changes the past, and a query need not read single shares.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, delete, func, select, update

from hashfleet_coordinator.config.fleetfile.coins import PRACTICE
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.prices import HostTariff, Price, host_tariff
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.configuration import revisions
from hashfleet_coordinator.database.tables.earnings import earnings_hours, earnings_series, market_samples
from hashfleet_coordinator.database.tables.history import (
    agent_labels,
    shares,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.earnings.market import CoinValue, Input, Market
from hashfleet_coordinator.history.work_sums import HOUR_S, MINUTE_S
from hashfleet_coordinator.mining.pool_terms import Verdict

_SAMPLE_INTERVAL_S = 300
# An hour waits this long for late verdicts, and for records that other coordinators still hold.
SETTLING_DELAY_S = 900
JOULES_PER_KWH = 3.6e6
# Python keeps much of the memory that it has once needed, so a large fleet's hour is summed in parts.
_AGENTS_PER_PART = 25

# A statement that is built for one use stays in memory, with its values, until the next garbage collection.
# Those that take long lists, or run many times for one hour, therefore take their values as parameters.
_SELECT_SERIES = select(earnings_series).where(earnings_series.c.agent.in_(bindparam("agents")))
_GIVEN_SUMS = (earnings_hours.c.start == bindparam("hour"), earnings_hours.c.series.in_(bindparam("series")))
_SELECT_COINS = select(earnings_hours.c.series, earnings_hours.c.coins).where(*_GIVEN_SUMS)
_DELETE_SUMS = delete(earnings_hours).where(*_GIVEN_SUMS)


class PoolSample(NamedTuple):
    """The value of one pool's work at one time. These names are a stored format."""

    coin: str
    price: float | None = 0.0
    block_reward: float | None = 0.0
    work_per_block: float | None = 1.0
    fee_percent: float = 0.0
    is_solo: bool = False

    @property
    def is_complete(self) -> bool:
        return None not in self

    def coins_for(self, blocks: float | None) -> float | None:
        return _product(blocks, self.block_reward, 1 - self.fee_percent / 100)

    def blocks_in(self, work: float) -> float | None:
        return work / self.work_per_block if self.work_per_block else None


class Sample(NamedTuple):
    time: float
    revision: int
    pools: Mapping[str, PoolSample]


def sample_of(market: Market, configuration: Configuration, revision: int, now: float) -> Sample:
    pools = {}
    for name, value in market.pools.items():
        free = Input(0.0, "")
        coin = market.coins.get(value.coin) or CoinValue(value.coin, free, free, Input(1.0, ""))
        price, reward, work = (known.value if known else None for known in coin.inputs.values())
        fee_percent = configuration.pools[name].fee_percent or 0.0
        pools[name] = PoolSample(value.coin, price, reward, work, fee_percent, value.is_solo)
    return Sample(now, revision, pools)


class EarningsSeries(NamedTuple):
    agent: str
    device: str
    coin: str


class AgentRange(NamedTuple):
    """A half-open range of agents' names, in the database's own order. None leaves an end open."""

    first: str | None = None
    end: str | None = None

    def conditions(self, agent: ColumnElement[str]) -> Iterator[ColumnElement[bool]]:
        if self.first is not None:
            yield agent >= self.first
        if self.end is not None:
            yield agent < self.end


_ALL_AGENTS = AgentRange()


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


def _product(*factors: float | None) -> float | None:
    product = 1.0
    for factor in factors:
        if factor is None:
            return None
        product *= factor
    return product


def hour_of(time: float) -> int:
    return int(time // HOUR_S) * HOUR_S


class Ledger:
    """Writes the samples and the hourly sums. Only the leader calls it."""

    def __init__(self, database: Database, retention_s: float) -> None:
        self._database = database
        self._retention_s = retention_s
        self._last: Sample | None = None

    async def record(self, sample: Sample) -> bool:
        """Store the sample if it is due, and say whether it was."""
        last = self._last
        if last and _outline(last) == _outline(sample) and 0 <= sample.time - last.time < _SAMPLE_INTERVAL_S:
            return False
        pools = {name: pool._asdict() for name, pool in sample.pools.items()}
        insert = self._database.insert(market_samples).on_conflict_do_nothing()
        row = {"time": sample.time, "revision": sample.revision, "pools": pools, "is_settled": False}
        await self._database.run(lambda connection: connection.execute(insert, row))
        self._last = sample
        return True

    async def settle(self, now: float) -> None:
        """Sum each hour that is ready, and delete what is older than the history's hours."""
        for hour in await self._database.read(unsettled_hours):
            if hour + HOUR_S + SETTLING_DELAY_S <= now:
                await self._settle_hour(hour)

    async def _settle_hour(self, hour: int) -> None:
        """Store an hour's sums part by part. Queries ignore them until the hour is marked as settled."""
        extent = await self._database.read(partial(_extent_of, hour=hour))
        for agents in await self._database.read(partial(_parts_of, hour=hour)):
            if sums := await self._database.read(partial(value_hour, hour=hour, agents=agents)):
                await self._database.run(partial(self._store_sums, hour, sums))
            # Free this part before the next one is valued.
            del sums
        await self._database.run(partial(self._mark_settled, hour, extent))

    def _mark_settled(self, hour: int, extent: object, connection: Connection) -> None:
        # If a rig's backlog has added to the hour since it was valued, the next turn must value it again.
        # That holds even if another coordinator has settled it, since our parts may have replaced its own.
        is_whole, time = _extent_of(connection, hour) == extent, market_samples.c.time
        connection.execute(
            update(market_samples).where(time >= hour, time < hour + HOUR_S).values(is_settled=is_whole)
        )
        if not is_whole:
            return
        # At most one day is deleted each time, so a clock that jumps ahead cannot wipe out the whole record.
        oldest = connection.scalar(select(func.min(time))) or 0
        cutoff = hour_of(min(hour - self._retention_s, oldest + 24 * HOUR_S))
        connection.execute(delete(earnings_hours).where(earnings_hours.c.start < cutoff))
        connection.execute(delete(market_samples).where(time < cutoff))

    def _store_sums(
        self, hour: int, sums: Mapping[EarningsSeries, HourOfEarnings], connection: Connection
    ) -> None:
        if hour not in unsettled_hours(connection):
            # Another coordinator has settled the hour since these sums were made.
            return
        agents = {series.agent for series in sums}
        ids = series_ids(connection, agents)
        if new := [series._asdict() for series in sums if series not in ids]:
            connection.execute(self._database.insert(earnings_series).on_conflict_do_nothing(), new)
            ids = series_ids(connection, agents)
        rows = [
            {"start": hour, "series": ids[series], **{name: getattr(each, name) for name in AMOUNTS}}
            for series, each in sums.items()
        ]
        # Retention may have deleted some shares of a reopened hour, so a stored sum is never lowered.
        coins = {row["series"]: row["coins"] or 0 for row in rows}
        stored = connection.execute(_SELECT_COINS, {"hour": hour, "series": list(coins)})
        outdated = [series_id for series_id, old in stored if coins[series_id] >= (old or 0)]
        connection.execute(_DELETE_SUMS, {"hour": hour, "series": outdated})
        connection.execute(self._database.insert(earnings_hours).on_conflict_do_nothing(), rows)


def _outline(sample: Sample) -> object:
    """Return the values whose change forces a new sample at once.

    Market moves wait for the next regular sample.
    """
    pools = [(name, pool.coin, pool.is_complete, pool.is_solo) for name, pool in sample.pools.items()]
    return hour_of(sample.time), sample.revision, pools


def series_ids(connection: Connection, agents: Iterable[str] | None = None) -> dict[EarningsSeries, int]:
    """Return the id of each series of these agents, or of all agents."""
    if agents is None:
        found = connection.execute(select(earnings_series))
    else:
        found = connection.execute(_SELECT_SERIES, {"agents": list(agents)})
    return {EarningsSeries(*names): series_id for series_id, *names in found}


def unsettled_hours(connection: Connection) -> list[int]:
    times = connection.scalars(select(market_samples.c.time).where(market_samples.c.is_settled.is_(False)))
    return sorted(set(map(hour_of, times)))


def reopen_hours(database: Database, connection: Connection, hours: Iterable[int]) -> None:
    """Have hours valued again, because a rig that mined alone has sent in history for them.

    An hour in which no coordinator ran has no sample, so it gets a copy of the last one before it.
    """
    time = market_samples.c.time
    for hour in sorted(hours):
        newest = select(market_samples).where(time < hour + HOUR_S).order_by(time.desc()).limit(1)
        if not (sample := connection.execute(newest).first()):
            continue
        if sample.time >= hour:
            connection.execute(update(market_samples).where(time == sample.time).values(is_settled=False))
        else:
            copy = {"time": hour, "revision": sample.revision, "pools": sample.pools, "is_settled": False}
            connection.execute(database.insert(market_samples).on_conflict_do_nothing(), copy)


def _extent_of(connection: Connection, hour: int) -> object:
    """Return a value that changes when the history gains shares or work for the hour."""
    in_hour = (shares.c.time >= hour, shares.c.time < hour + HOUR_S)
    observed_s = select(func.sum(work_hours.c.observed_s)).where(work_hours.c.start == hour)
    return connection.scalar(select(func.count()).where(*in_hour)), round(connection.scalar(observed_s) or 0)


def _parts_of(connection: Connection, hour: int) -> list[AgentRange]:
    """Divide all possible names into ranges, each of which holds a few of the hour's agents."""
    worked = select(work_hours.c.series).where(work_hours.c.start == hour)
    agent = work_series.c.agent
    names = connection.scalars(select(agent).where(work_series.c.id.in_(worked)).distinct().order_by(agent))
    edges = [None, *islice(names, _AGENTS_PER_PART, None, _AGENTS_PER_PART), None]
    return [AgentRange(first, end) for first, end in pairwise(edges)]


def value_hour(
    connection: Connection, hour: int, agents: AgentRange = _ALL_AGENTS
) -> dict[EarningsSeries, HourOfEarnings]:
    """Value one hour's accepted shares, claimed work and energy, as far as they have been recorded."""
    time = market_samples.c.time
    found = connection.execute(
        select(market_samples).where(time >= hour, time < hour + HOUR_S).order_by(time)
    )
    samples = [
        Sample(row.time, row.revision, {name: PoolSample(**pool) for name, pool in row.pools.items()})
        for row in found
    ]
    if not samples:
        return {}
    valuation = _HourValuation(connection, hour, samples, agents)
    valuation.add_shares()
    valuation.add_work()
    return valuation.sums


def _unsampled(pool: str) -> PoolSample:
    """Return the value of a pool that is in none of an hour's samples.

    Time with no pool and the built-in practice pool earn nothing. Any other has left the fleet file, and a
    rig that was cut off went on mining there.
    """
    return PoolSample(pool) if pool in ("", PRACTICE) else PoolSample("unknown", None, None, None)


class _HourValuation:
    def __init__(
        self, connection: Connection, hour: int, samples: Sequence[Sample], agents: AgentRange
    ) -> None:
        self.sums: defaultdict[EarningsSeries, HourOfEarnings] = defaultdict(HourOfEarnings)
        self._connection = connection
        self._hour = hour
        self._samples = samples
        self._agents = agents
        self._values: dict[tuple[int, str], PoolSample] = {}
        self._prices = {number: self._prices_of(number) for number in {each.revision for each in samples}}

    def _prices_of(self, revision: int) -> Mapping[str, Price]:
        document = self._connection.scalar(select(revisions.c.document).where(revisions.c.number == revision))
        return Configuration.model_validate({"prices": json.loads(document or "{}").get("prices", {})}).prices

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

    def add_shares(self) -> None:
        names = shares.c["agent", "device", "pool", "is_block"]
        query = (
            select(*names, func.sum(shares.c.difficulty), func.count())
            .where(shares.c.verdict.in_([Verdict.ACCEPTED.value, Verdict.SUBMITTED.value]))
            .where(shares.c.time >= bindparam("since"), shares.c.time < bindparam("until"))
            .where(*self._agents.conditions(shares.c.agent))
            .group_by(*names)
        )
        edges = [self._hour, *(sample.time for sample in self._samples[1:]), self._hour + HOUR_S]
        for index, (since, until) in enumerate(pairwise(edges)):
            found = self._connection.execute(query, {"since": since, "until": until})
            for agent, device, pool, is_block, work, count in map(tuple, found):
                value = self._value(index, pool)
                sums = self.sums[EarningsSeries(agent, device, value.coin)]
                is_own_block = value.is_solo and is_block
                coins = value.coins_for(count if is_own_block else value.blocks_in(work))
                sums.add(coins=coins, revenue=_product(coins, value.price))
                if is_own_block:
                    sums.add_blocks(found=count)

    def _stretches(self) -> Iterator[tuple[int, list[int]]]:
        """Yield each run of minutes that has one sample and one tariff, with that sample's index."""

        def conditions(minute: int) -> tuple[int, list[bool]]:
            index = max(sum(each.time < minute + MINUTE_S for each in self._samples) - 1, 0)
            prices = self._prices[self._samples[index].revision].values()
            return index, [price.match.is_open(minute) for price in prices if price.match.when]

        for (index, _), minutes in groupby(range(self._hour, self._hour + HOUR_S, MINUTE_S), conditions):
            yield index, list(minutes)

    def add_work(self) -> None:
        labelled = select(agent_labels).where(*self._agents.conditions(agent_labels.c.agent))
        labels = {row.agent: row.labels for row in self._connection.execute(labelled)}
        start = work_minutes.c.start
        if self._connection.scalar(
            select(start).where(start >= self._hour, start < self._hour + HOUR_S).limit(1)
        ):
            query = self._work_query(work_minutes)
            for index, minutes in self._stretches():
                self._add_stretch(query, index, minutes[0], minutes[-1], labels)
        else:
            # The minutes have been deleted, after a long stop of every coordinator.
            self._add_stretch(self._work_query(work_hours), 0, self._hour, self._hour, labels)

    def _work_query(self, table: Table) -> Select[Any]:
        """Return a query for each series' sums, between the times in its parameters `first` and `last`."""
        amounts = (
            func.sum(table.c[name]).label(name)
            for name in ("observed_s", "claimed_work", "energy_j", "metered_s")
        )
        in_stretch = table.c.start.between(bindparam("first"), bindparam("last"))
        by_series = select(table.c.series, *amounts).where(in_stretch)
        if self._agents != _ALL_AGENTS:
            own_series = select(work_series.c.id).where(*self._agents.conditions(work_series.c.agent))
            by_series = by_series.where(table.c.series.in_(own_series))
        summed = by_series.group_by(table.c.series).subquery()
        query = select(*work_series.c["agent", "device", "pool"], *list(summed.c)[1:])
        query = query.join_from(summed, work_series, work_series.c.id == summed.c.series)
        return query.order_by(work_series.c.agent)

    def _add_stretch(
        self, query: Select[Any], index: int, first: int, last: int, labels: Mapping[str, Mapping[str, str]]
    ) -> None:
        rows = self._connection.execute(query, {"first": first, "last": last})
        prices = self._prices[self._samples[index].revision]
        for agent, own_rows in groupby(rows, itemgetter(0)):
            self._add_host(index, list(own_rows), host_tariff(prices, agent, labels.get(agent, {}), first))

    def _add_host(self, index: int, rows: Sequence[Sequence[Any]], tariff: HostTariff) -> None:
        observed: defaultdict[str, float] = defaultdict(float)
        for _, device, _, observed_s, *_ in rows:
            observed[device] += observed_s

        for agent, device, pool, observed_s, claimed_work, energy_j, metered_s in rows:
            value = self._value(index, pool)
            sums = self.sums[EarningsSeries(agent, device, value.coin)]
            if claimed_work:
                blocks = value.blocks_in(claimed_work)
                sums.add(expected_revenue=_product(value.coins_for(blocks), value.price))
                # Work that has no value must not show a revenue of 0, even before its first share.
                sums.add(coins=_product(value.coins_for(blocks), 0), revenue=0 if value.is_complete else None)
                if value.is_solo:
                    sums.add_blocks(expected=blocks or 0.0)
            if observed_s:
                # The host's uptime is taken from the device that was seen longest, and is divided among its
                # devices.
                times = observed.values()
                host_j = tariff.host_watts * max(times) * observed_s / sum(times)
                _add_energy(sums, energy_j + host_j if metered_s else None, tariff)


def _add_energy(sums: HourOfEarnings, supplied_j: float | None, tariff: HostTariff) -> None:
    wall_j = _product(supplied_j, 1 / tariff.supply_efficiency)
    sums.add(wall_energy_j=wall_j, cost=_product(wall_j, tariff.per_kwh, 1 / JOULES_PER_KWH))

"""The record of past earnings.

The leader stores a sample of the market every few minutes. Soon after an hour ends, it values that hour's
accepted shares and energy with those samples, and stores the sums. A later edit of a price therefore never
changes the past, and a query need not read single shares.
"""

from collections.abc import Iterable
from functools import partial

from sqlalchemy import Connection, bindparam, delete, func, select, union, update

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.earnings import earnings_hours, earnings_series, market_samples
from hashfleet_coordinator.database.tables.history import shares, work_hours, work_series
from hashfleet_coordinator.earnings.hour_valuation import (
    AMOUNTS,
    AgentRange,
    EarningsSeries,
    HourValuation,
    Sums,
)
from hashfleet_coordinator.earnings.samples import Sample
from hashfleet_coordinator.history.work_sums import HOUR_S

_SAMPLE_INTERVAL_S = 300
# An hour waits this long for late verdicts, and for records that other coordinators still hold.
SETTLING_DELAY_S = 900
# Python keeps much of the memory that it has once needed, so a large fleet's hour is summed in parts.
_AGENTS_PER_PART = 25

# A statement that is built for one use stays in memory, with its values, until the next garbage collection.
# Those that take long lists, or run many times for one hour, therefore take their values as parameters.
_SELECT_UNSETTLED = select(market_samples.c.time).where(market_samples.c.is_settled.is_(False))
_SELECT_SERIES = select(earnings_series).where(earnings_series.c.agent.in_(bindparam("agents")))
_GIVEN_SUMS = (earnings_hours.c.start == bindparam("hour"), earnings_hours.c.series.in_(bindparam("series")))
_SELECT_COINS = select(earnings_hours.c.series, earnings_hours.c.coins).where(*_GIVEN_SUMS)
_DELETE_SUMS = delete(earnings_hours).where(*_GIVEN_SUMS)


def hour_of(time: float) -> int:
    return int(time // HOUR_S) * HOUR_S


class Ledger:
    """Writes the samples and the hourly sums. Only the leader calls it."""

    def __init__(self, database: Database, retention_s: float) -> None:
        self._database = database
        self._retention_s = retention_s
        self._insert_series = database.insert(earnings_series).on_conflict_do_nothing()
        self._insert_sums = database.insert(earnings_hours).on_conflict_do_nothing()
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
        valuation = await self._database.read(partial(HourValuation, hour=hour))
        for agents in await self._database.read(partial(_parts_of, hour=hour)):
            if sums := await self._database.read(partial(valuation.sums, agents=agents)):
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

    def _store_sums(self, hour: int, sums: Sums, connection: Connection) -> None:
        if hour not in unsettled_hours(connection):
            # Another coordinator has settled the hour since these sums were made.
            return
        agents = {series.agent for series in sums}
        ids = series_ids(connection, agents)
        if new := [series._asdict() for series in sums if series not in ids]:
            connection.execute(self._insert_series, new)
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
        connection.execute(self._insert_sums, rows)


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
    return sorted(set(map(hour_of, connection.scalars(_SELECT_UNSETTLED))))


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
    """Divide the agents that have work or shares in the hour into small ranges."""
    worked = select(work_hours.c.series).where(work_hours.c.start == hour)
    agents = union(
        select(work_series.c.agent).where(work_series.c.id.in_(worked)),
        select(shares.c.agent).where(shares.c.time >= hour, shares.c.time < hour + HOUR_S),
    )
    names = connection.scalars(agents.order_by("agent"))
    return [AgentRange(part[0], part[-1]) for part in names.partitions(_AGENTS_PER_PART)]

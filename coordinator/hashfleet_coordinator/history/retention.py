"""Keeps the history tidy: deletes old rows, and settles shares that a dead coordinator left pending."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, and_, exists, func, literal, select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.database.tables.history import (
    agent_labels,
    events,
    recorder_runs,
    shares,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.history.work_sums import DAY_S, HOUR_S
from hashfleet_coordinator.mining.pool_terms import Verdict

log = logging.getLogger(__name__)

_INTERVAL_S = 600
_FOLLOWER_INTERVAL_S = 5
# Deleting about this many rows at a time keeps other writes from waiting.
_CHUNK_ROWS = 5000


async def enforce_retention(database: Database, retention: Retention, is_leader: IsLeader) -> None:
    """Delete old rows at intervals, until cancelled."""
    clock_offset = time.time() - time.monotonic()
    while True:
        if not is_leader():
            await asyncio.sleep(_FOLLOWER_INTERVAL_S)
            continue
        try:
            # Cap the time by the monotonic clock, so that a wall clock that jumps ahead cannot expire the
            # whole history.
            await prune(database, retention, min(time.time(), clock_offset + time.monotonic()))
        except DatabaseUnavailable as error:
            log.warning("old history was not deleted this time: %s", error)
        await asyncio.sleep(_INTERVAL_S)


async def prune(database: Database, retention: Retention, now: float) -> None:
    async def delete_before(column: Column[Any], cutoff: float, *only: ColumnElement[bool]) -> None:
        while await database.run(partial(_delete_oldest, column, and_(column < cutoff, *only))):
            pass

    async def cutoff_for(column: Column[float], age_s: float) -> float:
        last_kept = select(column).order_by(column.desc()).offset(retention.rows - 1).limit(1)
        return max(now - age_s, await database.read(lambda connection: connection.scalar(last_kept)) or 0)

    def whole_hours_ago(age_s: float) -> int:
        return int((now - age_s) // HOUR_S) * HOUR_S

    # Minutes are deleted in whole hours, since queries assume that an hour has all its minutes or none.
    await delete_before(work_minutes.c.start, whole_hours_ago(min(retention.minutes_s, retention.hours_s)))
    await delete_before(work_hours.c.start, whole_hours_ago(retention.hours_s))
    await delete_before(
        shares.c.time, await cutoff_for(shares.c.time, retention.shares_s), ~shares.c.is_block
    )
    await delete_before(shares.c.time, now - max(retention.events_s, retention.shares_s))
    await delete_before(events.c.time, await cutoff_for(events.c.time, retention.events_s))
    await delete_before(recorder_runs.c.time, now - 30 * DAY_S)
    await database.run(partial(_delete_unused_series, now - retention.hours_s - DAY_S))


def minutes_kept_from(connection: Connection) -> int:
    """Return the end of the last hour whose minutes have been deleted, or 0 if there is no such hour."""
    last_hour = select(func.max(work_hours.c.start))
    if (oldest := connection.scalar(select(func.min(work_minutes.c.start)))) is not None:
        # The oldest minute can be in mid-hour, and its own hour does not count.
        last_hour = last_hour.where(work_hours.c.start <= oldest - HOUR_S)
    start: int | None = connection.scalar(last_hour)
    return 0 if start is None else start + HOUR_S


def _delete_oldest(column: Column[Any], is_old: ColumnElement[bool], connection: Connection) -> bool:
    """Delete one batch of rows. Return True if more may be left."""
    last = connection.scalar(select(column).where(is_old).order_by(column).offset(_CHUNK_ROWS).limit(1))
    connection.execute(column.table.delete().where(is_old if last is None else is_old & (column <= last)))
    return last is not None


def _delete_unused_series(cutoff: float, connection: Connection) -> None:
    is_unused = work_series.c.last_seen < cutoff
    of_agent = exists().where(work_series.c.agent == agent_labels.c.agent)
    connection.execute(agent_labels.delete().where(of_agent.where(is_unused), ~of_agent.where(~is_unused)))
    connection.execute(work_series.delete().where(is_unused))


# The value is written out in the SQL, or the planner could not use the partial index.
_IS_PENDING = shares.c.verdict == literal(Verdict.PENDING.value, literal_execute=True)


class OrphanSweeper:
    """Marks as unknown the shares that a dead coordinator left pending.

    A coordinator's run counts as dead once it has committed nothing for `timeout_s`. Only this host's clock
    is used, so clocks need not agree.
    """

    def __init__(self, run_id: int, timeout_s: float) -> None:
        self._run_id = run_id
        self._timeout_s = timeout_s
        self._first_seen: dict[tuple[int, int | None], float] = {}

    def start_over(self) -> None:
        """Forget how long each run has been silent, since none can commit during an outage."""
        self._first_seen = {}

    def sweep(self, connection: Connection, now: float) -> None:
        waiting = connection.execute(
            select(shares.c.awaited_by, recorder_runs.c.batch)
            .outerjoin(recorder_runs, recorder_runs.c.id == shares.c.awaited_by)
            .where(_IS_PENDING, shares.c.awaited_by != self._run_id)
            .distinct()
        )
        self._first_seen = {(run, batch): self._first_seen.get((run, batch), now) for run, batch in waiting}
        if dead := [run for (run, _), since in self._first_seen.items() if now - since >= self._timeout_s]:
            connection.execute(
                shares.update()
                .where(_IS_PENDING, shares.c.awaited_by.in_(dead))
                .values(
                    verdict=Verdict.UNKNOWN.value, reason="its coordinator stopped before the pool answered"
                )
            )

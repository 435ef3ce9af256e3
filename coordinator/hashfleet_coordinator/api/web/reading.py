"""Reading the fleet for pages that refresh themselves. However many are open, they share the work."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from cachetools import LRUCache
from fastapi import Request

from hashfleet_coordinator.errors import BadInput, DatabaseUnavailable
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.profit import profit_rows
from hashfleet_coordinator.queries.rows import Row, agent_row
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, Profit
from hashfleet_proto.v1.fleet_pb2 import DeviceView

T = TypeVar("T")

# A page waits this long for new figures. After that it shows the last ones, and gets the new ones next time.
_SUMMARY_PATIENCE_S = 0.05
_RESULT_PATIENCE_S = 0.1
# Rather than show figures that are older than these limits, a page waits.
_OLDEST_SUMMARY_S = 20
_OLDEST_FIRST_SNAPSHOT_S = 70
_OLDEST_RESULT_S = 600
# A query's result is reused for this many times as long as the query took.
_REUSE_FACTOR = 50
_LONGEST_REUSE_S = 300
_MOST_RESULTS = 64
# After this many rigs, the event loop is given back to jobs and shares.
_BATCH = 16


@dataclass(frozen=True, slots=True)
class Rig:
    """One line of the table of rigs."""

    row: Row
    devices: Sequence[DeviceView]
    profit_per_day: float | None
    # Critical problems first.
    problems: Sequence[Problem]
    # Its name, labels and models, in lower case.
    search_text: str

    @property
    def trouble(self) -> int:
        """2 with a critical problem, 1 with only warnings, and otherwise 0."""
        return (2 if self.problems[0].severity is Severity.CRITICAL else 1) if self.problems else 0


@dataclass(frozen=True, slots=True)
class FleetSummary:
    """A snapshot, with the sums that pages show."""

    fleet: FleetSnapshot
    # By name, in order.
    rigs: Mapping[str, Rig]
    profit: Row


async def summarize(fleet: FleetSnapshot) -> FleetSummary:
    problems: defaultdict[str, list[Problem]] = defaultdict(list)
    for problem in fleet.problems:
        for agent in {problem.agent, *(name.partition("/")[0] for name in problem.devices)}:
            problems[agent].append(problem)
    rigs = {}
    for number, view in enumerate(fleet.agents):
        if number % _BATCH == 0:
            await asyncio.sleep(0)
        devices = fleet.devices_by_agent.get(view.name, ())
        earnings = [each.earnings for each in devices if each.HasField("earnings")]
        profit = Profit.of(earnings).profit_per_day if earnings else None
        labels = (f"{key}={value}" for key, value in view.labels.items())
        words = " ".join([view.name, *labels, *{each.info.model for each in devices}]).lower()
        rigs[view.name] = Rig(agent_row(view, devices), devices, profit, problems.get(view.name, ()), words)
    # The snapshot caches each of these figures. They are computed here one at a time, so that no page blocks
    # the event loop for all of them.
    for figure in ("totals", "earning", "problems_by_device"):
        getattr(fleet, figure)
        await asyncio.sleep(0)
    return FleetSummary(fleet, rigs, profit_rows(fleet)[0])


@dataclass(slots=True)
class _Result:
    value: Any = None
    finished_at: float = float("-inf")
    reuse_s: float = 0
    task: "asyncio.Task[None] | None" = None


class SharedReads:
    def __init__(self, queries: FleetQueries) -> None:
        self._queries = queries
        self._summary: FleetSummary | None = None
        self._summarizing: asyncio.Task[None] | None = None
        self._results: LRUCache[Hashable, _Result] = LRUCache(_MOST_RESULTS)

    async def summary(self) -> FleetSummary:
        shown = self._summary.fleet if self._summary else FleetSnapshot()
        is_recent = 0 <= time.time() - shown.taken_at < _OLDEST_SUMMARY_S

        async def renew() -> None:
            fleet = self._queries.latest
            # The first page to open gets the snapshot that is at hand, since a large fleet's takes long.
            if is_recent or fleet is shown or time.time() - fleet.taken_at > _OLDEST_FIRST_SNAPSHOT_S:
                fleet = await self._queries.snapshot()
            if fleet is not shown:
                self._summary = await summarize(fleet)

        if not self._summarizing or self._summarizing.done():
            self._summarizing = asyncio.create_task(renew())
            await _wait_for(self._summarizing, _SUMMARY_PATIENCE_S if is_recent else None)
        elif not is_recent:
            await _wait_for(self._summarizing, None)
        assert self._summary
        return self._summary

    async def result(self, key: Hashable, query: Callable[[], Awaitable[T]]) -> T | None:
        """Return a recent result of a query that may be slow. None while there is none yet."""
        result = self._results.setdefault(key, _Result())

        async def renew() -> None:
            began = time.monotonic()
            # The outage is a problem of its own, which the page shows.
            with suppress(DatabaseUnavailable):
                result.value, result.finished_at = await query(), time.monotonic()
                result.reuse_s = min(_REUSE_FACTOR * (result.finished_at - began), _LONGEST_REUSE_S)

        if time.monotonic() - result.finished_at >= result.reuse_s and (
            not result.task or result.task.done()
        ):
            result.task = asyncio.create_task(renew())
            # A query that was slow last time will be slow again.
            was_slow = result.reuse_s > _REUSE_FACTOR * _RESULT_PATIENCE_S
            await _wait_for(result.task, 0 if was_slow else _RESULT_PATIENCE_S)
        value: T | None = result.value
        return value if time.monotonic() - result.finished_at < _OLDEST_RESULT_S else None


async def _wait_for(task: "asyncio.Task[None]", timeout_s: float | None) -> None:
    """Wait for a task and raise its error. It goes on after the timeout, and if the waiter is cancelled."""
    await asyncio.wait([task], timeout=timeout_s)
    if task.done():
        task.result()


def shared_reads(request: Request) -> SharedReads:
    reads: SharedReads = request.app.state.shared_reads
    return reads


async def fleet_summary(request: Request) -> FleetSummary:
    """Return the fleet for a page, which will say how old its figures are."""
    summary = await shared_reads(request).summary()
    request.state.taken_at = summary.fleet.taken_at
    return summary


async def first_rows(found: AsyncIterator[Row], count: int, skipped: int = 0) -> list[Row]:
    rows: list[Row] = []
    async for row in found:
        if skipped:
            skipped -= 1
            continue
        rows.append(row)
        if len(rows) == count:
            break
    return rows


def position_of(row: Row, key: str) -> str:
    """Return a share's or an event's place in its listing. Rows that are added later do not shift it."""
    return f"{row['time'].isoformat()}_{row[key]}"


async def rows_after(
    position: str, key: str, list_rows: Callable[[HistoryQuery], AsyncIterator[Row]], query: HistoryQuery
) -> AsyncIterator[Row]:
    """Continue a listing after the place that `position_of` returned."""
    typed_time, _, last_key = position.partition("_")
    try:
        last_time = datetime.fromisoformat(typed_time).astimezone(UTC)
        # Rows can share a time, and a row's time is rounded, so the query starts a little later.
        until = (last_time + timedelta(milliseconds=1)).isoformat()
    except (ValueError, OverflowError):
        raise BadInput("after: this must be as the link to the next page gave it") from None
    is_past = False
    async for row in list_rows(replace(query, until=until)):
        if is_past or row["time"] < last_time:
            yield row
        is_past |= str(row[key]) == last_key

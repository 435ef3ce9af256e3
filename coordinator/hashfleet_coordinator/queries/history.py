"""The fleet's past: shares, events and work, as pages of views or as the rows of a listing."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from itertools import islice
from typing import TypeVar

from sqlalchemy import Connection, select

from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import events
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.history import listings
from hashfleet_coordinator.history.curves import WorkCurves, work_curves
from hashfleet_coordinator.history.work_query import sum_work
from hashfleet_coordinator.queries import history_rows as rows
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.rows import Row
from hashfleet_proto.v1 import history_pb2 as pb

T = TypeVar("T")

# The most missing ids that a follower waits for. The ids of a failed transaction never appear.
_MOST_MISSING_IDS = 2000
_LARGEST_ID = 2**63 - 1


async def _paged(found: AsyncIterator[list[T]], wanted: pb.HistoryFilter) -> AsyncIterator[list[T]]:
    """Cut results into pages of a bounded size, and stop at the filter's limit."""
    left = wanted.limit or 2**64
    async for views in found:
        del views[min(left, len(views)) :]
        for first in range(0, len(views), listings.PAGE_ROWS):
            yield views[first : first + listings.PAGE_ROWS]
        left -= len(views)
        if not left:
            return


class HistoryQueries:
    """Answers questions about the past. Listings come newest first."""

    def __init__(self, database: Database, prices: Callable[[], Mapping[str, Price]]) -> None:
        """`prices` returns the electricity prices of the live revision."""
        self._database = database
        self._prices = prices

    def shares(self, request: pb.ListSharesRequest) -> AsyncIterator[list[pb.ShareView]]:
        return _paged(listings.list_shares(self._database, request), request.filter)

    def events(self, request: pb.ListEventsRequest) -> AsyncIterator[list[pb.EventView]]:
        return _paged(listings.list_events(self._database, request), request.filter)

    def share_totals(self, request: pb.SumSharesRequest) -> AsyncIterator[list[pb.ShareTotals]]:
        return _paged(listings.sum_shares(self._database, request), request.shares.filter)

    def event_totals(self, request: pb.SumEventsRequest) -> AsyncIterator[list[pb.EventTotals]]:
        return _paged(listings.sum_events(self._database, request), request.events.filter)

    def work_totals(self, request: pb.SumWorkRequest) -> AsyncIterator[list[pb.WorkTotals]]:
        return _paged(sum_work(self._database, request, self._prices(), time.time()), request.filter)

    def share_rows(self, query: HistoryQuery, verdict: str = "", blocks: bool = False) -> AsyncIterator[Row]:
        """Give the rows of `coordinatorctl shares`."""
        request = query.shares_request(verdict, blocks)
        if query.groups:
            return _rows(self.share_totals(request), query.share_total_row)
        return _rows(self.shares(request.shares), rows.share_row)

    def event_rows(self, query: HistoryQuery, kind: str = "") -> AsyncIterator[Row]:
        """Give the rows of `coordinatorctl events`."""
        request = query.events_request(kind)
        if query.groups:
            return _rows(self.event_totals(request), query.event_total_row)
        return _rows(self.events(request.events), rows.event_row)

    def work_rows(self, query: HistoryQuery) -> AsyncIterator[Row]:
        """Give the rows of `coordinatorctl history`."""
        query = query.grouped_by_default("device")
        return _rows(self.work_totals(query.work_request()), query.work_row)

    async def work_curves(self, span_s: int, step_s: int, agent: str = "", device: str = "") -> WorkCurves:
        """Give rate, power and temperature over the last `span_s`, for the fleet, one agent or one device."""
        return await self._database.read(
            lambda connection: work_curves(connection, time.time(), span_s, step_s, agent, device)
        )

    async def follow_events(self, request: pb.FollowEventsRequest) -> pb.FollowEventsResponse:
        """Return the events stored since the request's cursor, each once, and the next cursor."""
        cursor = request.cursor if request.HasField("cursor") else None
        if cursor and (
            len(cursor.missing_ids) > _MOST_MISSING_IDS
            or max(cursor.last_id, *cursor.missing_ids, 0) > _LARGEST_ID
        ):
            raise BadInput("that cursor did not come from a coordinator")
        wanted = listings.select_events(request.events)

        def read(connection: Connection) -> pb.FollowEventsResponse:
            ids, moved = _advance(connection, cursor)
            found = connection.execute(wanted.where(events.c.id.in_(ids)).order_by(events.c.id)).mappings()
            return pb.FollowEventsResponse(
                events=map(listings.event_view, found), cursor=moved, has_more=len(ids) == listings.PAGE_ROWS
            )

        return await self._database.read(read)


async def _rows(pages: AsyncIterator[list[T]], row_of: Callable[[T], Row]) -> AsyncIterator[Row]:
    async for page in pages:
        for view in page:
            yield row_of(view)


def _advance(connection: Connection, cursor: pb.EventCursor | None) -> tuple[list[int], pb.EventCursor]:
    """Return the ids that have appeared since `cursor`, and the cursor after them.

    On PostgreSQL an id is taken before its row is committed, so a low id can appear after a higher one. The
    cursor therefore remembers the ids that it has passed over, and looks for them again.
    """
    ids = select(events.c.id)
    newest = ids.order_by(events.c.id.desc())
    # A cursor beyond the newest event means that the database was restored or emptied.
    if cursor is None or cursor.last_id > (connection.scalar(newest.limit(1)) or 0):
        recent = set(connection.scalars(newest.limit(_MOST_MISSING_IDS)))
        last_id = max(recent, default=0)
        window = range(max(last_id - _MOST_MISSING_IDS, 0) + 1, last_id)
        return [], pb.EventCursor(
            last_id=last_id, missing_ids=[each for each in window if each not in recent]
        )
    is_new = (events.c.id > cursor.last_id) | events.c.id.in_(list(cursor.missing_ids))
    found = list(connection.scalars(ids.where(is_new).order_by(events.c.id).limit(listings.PAGE_ROWS)))
    seen, last_id = set(found), max([cursor.last_id, *found])
    passed_over = (each for each in range(last_id, cursor.last_id, -1) if each not in seen)
    missing = sorted({*cursor.missing_ids, *islice(passed_over, _MOST_MISSING_IDS)} - seen)
    return found, pb.EventCursor(last_id=last_id, missing_ids=missing[-_MOST_MISSING_IDS:])

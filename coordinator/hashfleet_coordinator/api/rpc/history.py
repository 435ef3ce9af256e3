"""HistoryService: the history's queries, streamed in pages."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.context import ServicerContext
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.history import listings
from hashfleet_coordinator.history.work_query import sum_work
from hashfleet_proto.v1 import history_pb2 as pb
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceServicer

T = TypeVar("T")


async def _paged(found: AsyncIterator[list[T]], wanted: pb.HistoryFilter) -> AsyncIterator[list[T]]:
    left = wanted.limit or 2**64
    async for rows in found:
        del rows[min(left, len(rows)) :]
        for first in range(0, len(rows), listings.PAGE_ROWS):
            yield rows[first : first + listings.PAGE_ROWS]
        left -= len(rows)
        if not left:
            return


class HistoryService(HistoryServiceServicer):
    def __init__(self, database: Database, prices: Callable[[], Mapping[str, Price]]) -> None:
        """`prices` gives those of the live revision."""
        self._database = database
        self._prices = prices

    async def ListShares(
        self, request: pb.ListSharesRequest, context: ServicerContext
    ) -> AsyncIterator[pb.ListSharesResponse]:
        async for page in _paged(listings.list_shares(self._database, request), request.filter):
            yield pb.ListSharesResponse(shares=page)

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.ListEventsResponse]:
        async for page in _paged(listings.list_events(self._database, request), request.filter):
            yield pb.ListEventsResponse(events=page)

    async def SumShares(
        self, request: pb.SumSharesRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumSharesResponse]:
        async for page in _paged(listings.sum_shares(self._database, request), request.shares.filter):
            yield pb.SumSharesResponse(totals=page)

    async def SumEvents(
        self, request: pb.SumEventsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumEventsResponse]:
        async for page in _paged(listings.sum_events(self._database, request), request.events.filter):
            yield pb.SumEventsResponse(totals=page)

    async def SumWork(
        self, request: pb.SumWorkRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumWorkResponse]:
        totals = sum_work(self._database, request, self._prices(), time.time())
        async for page in _paged(totals, request.filter):
            yield pb.SumWorkResponse(totals=page)

"""HistoryService: the fleet's past over gRPC."""

from collections.abc import AsyncIterator

from hashfleet_coordinator.api.rpc.guard import ServicerContext
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_proto.v1 import history_pb2 as pb
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceServicer


class HistoryService(HistoryServiceServicer):
    def __init__(self, history: HistoryQueries) -> None:
        self._history = history

    async def ListShares(
        self, request: pb.ListSharesRequest, context: ServicerContext
    ) -> AsyncIterator[pb.ListSharesResponse]:
        async for page in self._history.shares(request):
            yield pb.ListSharesResponse(shares=page)

    async def ListEvents(
        self, request: pb.ListEventsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.ListEventsResponse]:
        async for page in self._history.events(request):
            yield pb.ListEventsResponse(events=page)

    async def FollowEvents(
        self, request: pb.FollowEventsRequest, context: ServicerContext
    ) -> pb.FollowEventsResponse:
        return await self._history.follow_events(request)

    async def SumShares(
        self, request: pb.SumSharesRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumSharesResponse]:
        async for page in self._history.share_totals(request):
            yield pb.SumSharesResponse(totals=page)

    async def SumEvents(
        self, request: pb.SumEventsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumEventsResponse]:
        async for page in self._history.event_totals(request):
            yield pb.SumEventsResponse(totals=page)

    async def SumWork(
        self, request: pb.SumWorkRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumWorkResponse]:
        async for page in self._history.work_totals(request):
            yield pb.SumWorkResponse(totals=page)

"""EarningsService: past earnings and the comparison of coins over gRPC."""

from collections.abc import AsyncIterator

from hashfleet_coordinator.api.rpc.guard import ServicerContext
from hashfleet_coordinator.history.listings import PAGE_ROWS
from hashfleet_coordinator.queries.earnings import EarningsQueries
from hashfleet_proto.v1 import earnings_pb2 as pb
from hashfleet_proto.v1.earnings_pb2_grpc import EarningsServiceServicer


class EarningsService(EarningsServiceServicer):
    def __init__(self, earnings: EarningsQueries) -> None:
        self._earnings = earnings

    async def SumEarnings(
        self, request: pb.SumEarningsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.SumEarningsResponse]:
        async for totals in self._earnings.totals(request):
            for first in range(0, len(totals), PAGE_ROWS):
                yield pb.SumEarningsResponse(totals=totals[first : first + PAGE_ROWS])

    async def CompareCoins(
        self, request: pb.CompareCoinsRequest, context: ServicerContext
    ) -> pb.CompareCoinsResponse:
        return pb.CompareCoinsResponse(comparisons=await self._earnings.comparisons())

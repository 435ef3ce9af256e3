"""FleetService: the fleet's present state over gRPC."""

from hashfleet_coordinator.api.rpc.guard import ServicerContext, caller_is_peer, caller_name
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceServicer


class FleetService(FleetServiceServicer):
    def __init__(self, queries: FleetQueries, registry: AgentRegistry) -> None:
        self._queries = queries
        self._registry = registry

    async def GetSnapshot(
        self, request: pb.GetSnapshotRequest, context: ServicerContext
    ) -> pb.GetSnapshotResponse:
        return (await self._queries.snapshot()).to_response()

    async def ListProblems(
        self, request: pb.ListProblemsRequest, context: ServicerContext
    ) -> pb.ListProblemsResponse:
        if caller_is_peer():
            return self._queries.report_for_peer()
        problems = (await self._queries.snapshot()).problems
        return pb.ListProblemsResponse(problems=[problem.to_view() for problem in problems])

    async def ListCoordinators(
        self, request: pb.ListCoordinatorsRequest, context: ServicerContext
    ) -> pb.ListCoordinatorsResponse:
        views = await self._queries.coordinators(own_only=caller_is_peer())
        return pb.ListCoordinatorsResponse(coordinators=views)

    async def ListAgents(
        self, request: pb.ListAgentsRequest, context: ServicerContext
    ) -> pb.ListAgentsResponse:
        return pb.ListAgentsResponse(agents=await self._queries.agents(own_only=caller_is_peer()))

    async def ListDevices(
        self, request: pb.ListDevicesRequest, context: ServicerContext
    ) -> pb.ListDevicesResponse:
        views = await self._queries.devices(
            agent=request.agent, with_worker_log=request.with_worker_log, own_only=caller_is_peer()
        )
        return pb.ListDevicesResponse(devices=views)

    async def ListPools(self, request: pb.ListPoolsRequest, context: ServicerContext) -> pb.ListPoolsResponse:
        return pb.ListPoolsResponse(pools=await self._queries.pools(own_only=caller_is_peer()))

    async def ListLeases(
        self, request: pb.ListLeasesRequest, context: ServicerContext
    ) -> pb.ListLeasesResponse:
        return pb.ListLeasesResponse(leases=await self._queries.leases(own_only=caller_is_peer()))

    async def ForgetAgent(
        self, request: pb.ForgetAgentRequest, context: ServicerContext
    ) -> pb.ForgetAgentResponse:
        await self._registry.forget(request.name, caller_name())
        return pb.ForgetAgentResponse()

    async def RemoveAgent(
        self, request: pb.RemoveAgentRequest, context: ServicerContext
    ) -> pb.RemoveAgentResponse:
        await self._registry.remove(request.name, caller_name())
        return pb.RemoveAgentResponse()

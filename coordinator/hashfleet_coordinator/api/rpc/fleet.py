"""FleetService: the live fleet, on this coordinator and its peers."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.api.rpc.guard import caller_is_peer, caller_name
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.context import ServicerContext
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.views import Views
from hashfleet_coordinator.peers import Peers
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_OFFLINE
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceServicer, FleetServiceStub

T = TypeVar("T")

# A listing gives way to jobs and shares after this many agents.
_AGENTS_AT_A_TIME = 8


class FleetService(FleetServiceServicer):
    """The public methods without a context answer for the whole fleet, for callers in this process."""

    def __init__(self, views: Views, roster: AgentRegistry, peers: Peers, problem: Callable[[], str]) -> None:
        self._views = views
        self._roster = roster
        self._peers = peers
        self._problem = problem
        self._started = Timestamp(seconds=int(time.time()))

    async def ListCoordinators(
        self, request: pb.ListCoordinatorsRequest, context: ServicerContext
    ) -> pb.ListCoordinatorsResponse:
        own = pb.CoordinatorView(
            name=self._peers.name, version=VERSION, started=self._started, problem=self._problem()
        )
        answers, problems = await self._ask_peers("ListCoordinators", request, caller_is_peer())
        views = [own, *(view for answer in answers for view in answer.coordinators)]
        views += (pb.CoordinatorView(name=name, problem=problem) for name, problem in problems.items())
        return pb.ListCoordinatorsResponse(coordinators=sorted(views, key=lambda view: view.name))

    async def ListAgents(
        self, request: pb.ListAgentsRequest, context: ServicerContext
    ) -> pb.ListAgentsResponse:
        return pb.ListAgentsResponse(agents=await self.agents(own_only=caller_is_peer()))

    async def agents(self, *, own_only: bool = False) -> list[pb.AgentView]:
        views = await self._for_each_agent(lambda agent: [self._views.agent(agent)])
        answers, _ = await self._ask_peers("ListAgents", pb.ListAgentsRequest(), own_only)
        views += (view for answer in answers for view in answer.agents)
        # An agent that has just moved is known to two coordinators; the later entry wins.
        views.sort(key=lambda view: (view.name, view.connected, view.since.seconds))
        newest = {view.name: view for view in views}
        for name, view in newest.items():
            view.revoked = self._roster.is_revoked(name)
        return list(newest.values())

    async def ListDevices(
        self, request: pb.ListDevicesRequest, context: ServicerContext
    ) -> pb.ListDevicesResponse:
        return pb.ListDevicesResponse(devices=await self._devices(request, caller_is_peer()))

    async def devices(self, *, agent: str = "", with_worker_log: bool = False) -> list[pb.DeviceView]:
        return await self._devices(pb.ListDevicesRequest(agent=agent, with_worker_log=with_worker_log), False)

    async def _devices(self, request: pb.ListDevicesRequest, own_only: bool) -> list[pb.DeviceView]:
        def views_of(agent: Agent) -> Iterable[pb.DeviceView]:
            devices = agent.devices.values() if request.agent in ("", agent.name) else ()
            return (self._views.device(device, with_worker_log=request.with_worker_log) for device in devices)

        views = await self._for_each_agent(views_of)
        answers, _ = await self._ask_peers("ListDevices", request, own_only)
        views += (view for answer in answers for view in answer.devices)
        views.sort(key=lambda view: (view.agent, view.info.address, view.state != DEVICE_STATE_OFFLINE))
        return list({(view.agent, view.info.address): view for view in views}.values())

    async def ListPools(self, request: pb.ListPoolsRequest, context: ServicerContext) -> pb.ListPoolsResponse:
        answers, _ = await self._ask_peers("ListPools", request, caller_is_peer())
        return pb.ListPoolsResponse(
            pools=[*self.own_pools(), *(view for each in answers for view in each.pools)]
        )

    def own_pools(self) -> list[pb.PoolView]:
        return [self._views.pool(pool, time.monotonic()) for pool in self._views.fleet.pools.values()]

    async def ListLeases(
        self, request: pb.ListLeasesRequest, context: ServicerContext
    ) -> pb.ListLeasesResponse:
        views = await self._for_each_agent(
            lambda agent: (view for device in agent.devices.values() for view in self._views.leases(device))
        )
        answers, _ = await self._ask_peers("ListLeases", request, caller_is_peer())
        views += (view for answer in answers for view in answer.leases)
        return pb.ListLeasesResponse(
            leases=sorted(views, key=lambda view: (view.agent, view.address, view.id))
        )

    async def ForgetAgent(
        self, request: pb.ForgetAgentRequest, context: ServicerContext
    ) -> pb.ForgetAgentResponse:
        await self._roster.forget(request.name, caller_name())
        return pb.ForgetAgentResponse()

    async def _for_each_agent(self, views_of: Callable[[Agent], Iterable[T]]) -> list[T]:
        views: list[T] = []
        for number, agent in enumerate(self._views.listed_agents(), 1):
            views += views_of(agent)
            if number % _AGENTS_AT_A_TIME == 0:
                await asyncio.sleep(0)
        return views

    async def _ask_peers(
        self, method: str, request: object, own_only: bool
    ) -> tuple[list[Any], dict[str, str]]:
        if own_only:
            return [], {}
        return await self._peers.ask(
            lambda peer: getattr(FleetServiceStub(peer.channel), method)(request, metadata=peer.metadata)
        )

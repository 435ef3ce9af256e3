"""The gRPC service that agents connect to, with one two-way stream for each agent."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import grpc

from hashfleet_coordinator.api.rpc.guard import ServicerContext, errors_as_status, metadata_text
from hashfleet_coordinator.api.share_hashing import ShareHasher
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.benchmarks.routing import Router
from hashfleet_coordinator.errors import Conflict, CoordinatorError
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.outgoing import take_outgoing
from hashfleet_coordinator.standby.controller import StandbyController, StandbySession
from hashfleet_proto import protocol
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello, Welcome

HELLO_TIMEOUT_S = 20
# An agent is dropped when it sends nothing, or reads nothing, for this long.
STALL_TIMEOUT_S = 45
# Agents of a small fleet report more often, so that its figures are fresher.
_SMALL_FLEET = 20
_SMALL_FLEET_REPORT_INTERVAL_S = 2
REPORT_INTERVAL_S = 10
_STREAM_GONE = (grpc.aio.BaseError, asyncio.InvalidStateError)


@dataclass(slots=True)
class _Channel:
    """The I/O state of one open stream."""

    context: ServicerContext
    standby: StandbySession
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    # Completes with the reason when the coordinator decides to end the stream.
    ended: asyncio.Future[CoordinatorError] = field(default_factory=asyncio.Future)
    heard_at: float = field(default_factory=time.monotonic)
    writing_since: float | None = None


class AgentStreams:
    """The open gRPC streams. This class implements the mining core's `Streams` interface."""

    def __init__(self) -> None:
        self.channels: dict[Agent, _Channel] = {}

    def wake(self, agent: Agent) -> None:
        if channel := self.channels.get(agent):
            channel.wakeup.set()

    def end(self, agent: Agent, error: CoordinatorError) -> None:
        if channel := self.channels.pop(agent, None):
            channel.ended.set_result(error)

    def stalled(self, now: float) -> list[Agent]:
        return [
            agent
            for agent, channel in self.channels.items()
            if now - min(channel.heard_at, channel.writing_since or now) > STALL_TIMEOUT_S
        ]


def _common_protocol(hello: Hello) -> int:
    versions = f"the agent is version {hello.version[:40]} and the coordinator {protocol.VERSION}"
    if hello.newest_protocol < protocol.OLDEST_PROTOCOL:
        raise Conflict(f"{versions}, too far apart to work together; upgrade the agent")
    if hello.oldest_protocol > protocol.NEWEST_PROTOCOL:
        raise Conflict(f"{versions}, too far apart to work together; upgrade the coordinator")
    return min(hello.newest_protocol, protocol.NEWEST_PROTOCOL)


class AgentService:
    def __init__(
        self,
        fleet: Fleet,
        streams: AgentStreams,
        registry: AgentRegistry,
        hasher: ShareHasher,
        router: Router,
        on_hello: Callable[[Agent], None],
        standby: StandbyController,
    ) -> None:
        self._fleet = fleet
        self._streams = streams
        self._registry = registry
        self._hasher = hasher
        self._router = router
        self._on_hello = on_hello
        self._standby = standby

    def add_to(self, server: grpc.aio.Server) -> None:
        # Responses are bytes, because the mining core serialises each job once for all streams.
        connect: grpc.RpcMethodHandler[ConnectRequest, bytes]
        connect = grpc.stream_stream_rpc_method_handler(self._connect, ConnectRequest.FromString)
        handlers = grpc.method_handlers_generic_handler("hashfleet.v1.AgentService", {"Connect": connect})
        server.add_generic_rpc_handlers([handlers])

    async def _connect(self, _requests: object, context: ServicerContext) -> None:
        async with errors_as_status(context):
            keys = (protocol.AGENT_NAME_KEY, protocol.AGENT_SECRET_KEY, protocol.AUTHORIZATION_KEY)
            name, key, authorization = (metadata_text(context, each) for each in keys)
            first = await self._read_hello(context)
            # Send the headers now. Otherwise an abort during the first write sends them again, gRPC refuses
            # that abort, and the agent never learns that its stream has ended.
            try:
                await context.send_initial_metadata(())
            except _STREAM_GONE:
                return
            welcome = Welcome(protocol=_common_protocol(first.hello), version=protocol.VERSION)
            welcome.matches_model_alias = True
            welcome.newly_enrolled = await self._registry.admit(name, key, authorization)
            if earlier := self._fleet.agents.get(name):
                replaced = Conflict(f"agent {name} connected again; two hosts must not share a state folder")
                self._fleet.evict(earlier, replaced, time.monotonic())
            peer_address = unquote(context.peer()).partition(":")[2]
            agent = self._fleet.agent_connected(name, first.hello, peer_address, time.monotonic())
            await self._serve(agent, _Channel(context, StandbySession(self._standby, agent)), first, welcome)

    async def _read_hello(self, context: ServicerContext) -> ConnectRequest:
        try:
            first = await asyncio.wait_for(context.read(), HELLO_TIMEOUT_S)
        except TimeoutError:
            first = None
        if not isinstance(first, ConnectRequest) or not first.HasField("hello"):
            raise CoordinatorError("the stream did not begin with a hello")
        return first

    async def _serve(self, agent: Agent, channel: _Channel, first: ConnectRequest, welcome: Welcome) -> None:
        self._streams.channels[agent] = channel
        self._greeted(agent)
        first.ClearField("hello")
        is_small = len(self._streams.channels) <= _SMALL_FLEET
        welcome.report_interval_s = _SMALL_FLEET_REPORT_INTERVAL_S if is_small else REPORT_INTERVAL_S
        tasks = [
            asyncio.create_task(self._read(agent, channel, first)),
            asyncio.create_task(self._write(agent, channel, welcome)),
        ]
        try:
            awaited: list[asyncio.Future[Any]] = [*tasks, channel.ended]
            done, _ = await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            if channel.ended.done():
                raise channel.ended.result()
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            channel.standby.close()
            if self._streams.channels.get(agent) is channel:
                del self._streams.channels[agent]
                self._fleet.agent_disconnected(agent, "its connection ended", time.monotonic())
            self._router.stream_ended(agent)
            self._registry.note(agent)

    def _greeted(self, agent: Agent) -> None:
        self._registry.note(agent)
        self._on_hello(agent)

    async def _read(self, agent: Agent, channel: _Channel, message: object) -> None:
        while isinstance(message, ConnectRequest) and not channel.ended.done():
            channel.heard_at = time.monotonic()
            self._hasher.add(self._fleet.agent_reported(agent, message, channel.heard_at))
            if message.task_updates:
                self._router.hear(agent, message.task_updates)
            if message.HasField("backlog"):
                channel.standby.receive(message.backlog)
            if message.HasField("hello"):
                self._greeted(agent)
            # Without this, every stream would hold its last report while it waits for the next.
            del message
            message = await channel.context.read()

    async def _write(self, agent: Agent, channel: _Channel, welcome: Welcome) -> None:
        wire = ConnectResponse(welcome=welcome).SerializeToString()
        while not channel.ended.done():
            channel.wakeup.clear()
            if wire := wire + take_outgoing(agent) + channel.standby.take_outgoing():
                channel.writing_since = time.monotonic()
                try:
                    await channel.context.write(wire)
                except _STREAM_GONE:
                    return
                channel.writing_since, wire = None, b""
                self._fleet.message_written(agent, time.monotonic())
            await channel.wakeup.wait()

"""Routes a task to its device's agent, directly or through another coordinator, and returns its updates."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field

import grpc

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.peers import Peer, Peers
from hashfleet_proto.channels import explain_failure
from hashfleet_proto.protocol import (
    LOG_CAPABILITY,
    MAX_TEXT_LENGTH,
    PROFIT_TUNING_CAPABILITY,
    TASKS_CAPABILITY,
)
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_OFFLINE
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView
from hashfleet_proto.v1.tasks_pb2 import GOAL_PROFIT, RelayRequest, Task, TaskUpdate
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceStub

Updates = AsyncGenerator[TaskUpdate, None]

# Beyond this many unread progress updates, the oldest are dropped.
_MOST_UNREAD = 100
_OFFLINE = "its agent is not connected"


class TaskFailed(CoordinatorError):
    def __init__(self, reason: str, *, crashed: bool = False) -> None:
        super().__init__(reason[:MAX_TEXT_LENGTH])
        self.crashed = crashed


@dataclass(slots=True)
class _Inbox:
    updates: deque[TaskUpdate] = field(default_factory=lambda: deque(maxlen=_MOST_UNREAD))
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class Router:
    """Runs tasks on devices, whichever coordinator their agents are connected to."""

    def __init__(self, fleet: Fleet, peers: Peers) -> None:
        self._fleet = fleet
        self._peers = peers
        # Keyed by agent and then by task id, so that no agent can answer for another.
        self._inboxes: dict[str, dict[str, _Inbox]] = {}

    def hear(self, agent: Agent, updates: Iterable[TaskUpdate]) -> None:
        for update in updates:
            if inbox := self._inboxes.get(agent.name, {}).get(update.id):
                inbox.updates.append(update)
                inbox.has_news.set()

    def stream_ended(self, agent: Agent) -> None:
        for inbox in self._inboxes.get(agent.name, {}).values():
            inbox.has_news.set()

    async def run(self, view: DeviceView, task: Task, on_progress: Callable[[str], None]) -> TaskUpdate:
        """Run a task and return its last update, or raise TaskFailed. Cancelling ends it on the agent too."""
        if view.state == DEVICE_STATE_OFFLINE:
            raise TaskFailed(_OFFLINE)
        if not task.algorithm:
            raise TaskFailed("it has no pool, and so no algorithm to measure")
        task.address = view.info.address
        return await self._run(view.agent, view.coordinator, task, on_progress)

    async def ask_agent(
        self, view: AgentView, task: Task, on_progress: Callable[[str], None] = lambda _: None
    ) -> TaskUpdate:
        """Like `run`, for a task that concerns a whole host."""
        return await self._run(view.name, view.coordinator, task, on_progress)

    async def _run(
        self, agent: str, coordinator: str, task: Task, on_progress: Callable[[str], None]
    ) -> TaskUpdate:
        peer = self._peers.alive.get(coordinator)
        updates = self._through(peer, agent, task) if peer else self.on_own_agent(agent, task)
        async with aclosing(updates):
            async for update in updates:
                if update.HasField("failure"):
                    raise TaskFailed(update.failure.reason, crashed=update.failure.crashed)
                if not update.HasField("progress"):
                    return update
                on_progress(update.progress[:MAX_TEXT_LENGTH])
        raise TaskFailed(f"coordinator {coordinator} ended the task with no result")

    async def on_own_agent(self, name: str, task: Task) -> Updates:
        agent = self._fleet.agents.get(name)
        if not agent or not (stream := agent.stream):
            raise TaskFailed(_OFFLINE)
        if task.read_log and LOG_CAPABILITY not in agent.hello.capabilities:
            raise TaskFailed(f"its agent, version {agent.hello.version[:40]}, keeps no log; upgrade it")
        if TASKS_CAPABILITY not in agent.hello.capabilities:
            raise TaskFailed(f"its agent, version {agent.hello.version[:40]}, cannot measure; upgrade it")
        if task.tune.goal == GOAL_PROFIT and PROFIT_TUNING_CAPABILITY not in agent.hello.capabilities:
            raise TaskFailed(
                f"its agent, version {agent.hello.version[:40]}, cannot tune for profit; upgrade it"
            )
        task.id = secrets.token_hex(8)
        inboxes = self._inboxes.setdefault(name, {})
        inboxes[task.id] = inbox = _Inbox()
        self._send(agent, task)
        is_running = True
        try:
            while is_running:
                if inbox.updates:
                    update = inbox.updates.popleft()
                    is_running = update.HasField("progress")
                    yield update
                elif agent.stream is not stream:
                    raise TaskFailed("its agent's connection ended before it had finished")
                else:
                    inbox.has_news.clear()
                    await inbox.has_news.wait()
        finally:
            del inboxes[task.id]
            if not inboxes:
                del self._inboxes[name]
            if is_running:
                self._send(agent, Task(id=task.id, cancel=True))

    def _send(self, agent: Agent, task: Task) -> None:
        if agent.stream:
            self._fleet.send_task(agent, task)

    async def _through(self, peer: Peer, agent: str, task: Task) -> Updates:
        gone = TaskFailed(f"its coordinator, {peer.name}, went away before it had finished")
        call = TaskServiceStub(peer.channel).Relay(
            RelayRequest(agent=agent, task=task), metadata=peer.metadata
        )
        try:
            async for update in call:
                yield update
        except grpc.aio.AioRpcError as error:
            raise TaskFailed(
                f"{gone}: {explain_failure(peer.address, error.code(), error.details())}"
            ) from None
        except asyncio.CancelledError:
            # Closing a departed peer's channel cancels the call, though nobody has cancelled this task.
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise gone from None
        finally:
            call.cancel()

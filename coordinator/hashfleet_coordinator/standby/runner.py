"""The standby: a coordinator for one agent that is cut off, run on that agent's own host.

It is the same mining core, pool clients and policy. It has no database, listener or credentials: a plan is
its configuration, and the rig's backlog is its history.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from random import SystemRandom

from cachetools import LRUCache
from pydantic import ValidationError

from hashfleet_coordinator.api.share_hashing import ShareHasher
from hashfleet_coordinator.config.policy import FleetPolicy, fingerprint
from hashfleet_coordinator.config.state import Snapshot
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.cursors import Cursor, ReservationRequest, reserve
from hashfleet_coordinator.mining.effects import Effects, ReservationListener
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.outgoing import take_outgoing
from hashfleet_coordinator.mining.spaces import NarrowSpace
from hashfleet_coordinator.pools.clients import PoolClients
from hashfleet_coordinator.standby.plans import PlanDocument
from hashfleet_coordinator.standby.recorder import BacklogWriter, StandbyRecorder
from hashfleet_proto.protocol import NEWEST_PROTOCOL, VERSION
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Welcome

_TICK_S = 0.5
_FLUSH_INTERVAL_S = 10
_TRIM_INTERVAL_S = 600
_LAST_ANSWERS_S = 1.0
_REMEMBERED_CURSORS = 4096


class UnsharedCursors:
    """The core's `Cursors` edge with no database. Each narrow space starts at random."""

    def __init__(self) -> None:
        self._cursors: LRUCache[str, Cursor] = LRUCache(_REMEMBERED_CURSORS)

    def reserve(self, space: NarrowSpace, request: ReservationRequest, listener: ReservationListener) -> None:
        asyncio.get_running_loop().call_soon(self._reserve, space, request, listener)

    def _reserve(
        self, space: NarrowSpace, request: ReservationRequest, listener: ReservationListener
    ) -> None:
        if not self._cursors:
            listener.overlap_possible("this rig is mining alone", time.monotonic())
        reservation = reserve(self._cursors.get(request.key), request)
        self._cursors[request.key] = reservation.cursor
        listener.reserved(space, reservation, time.monotonic())


class Standby:
    """Give it a plan with `follow`, and then the agent's requests. `send` takes each serialised response."""

    def __init__(self, agent_name: str, backlog: BacklogWriter, send: Callable[[bytes], None]) -> None:
        self._agent_name = agent_name
        self._send = send
        self._recorder = StandbyRecorder(agent_name, backlog)
        self._pool_clients = PoolClients()
        effects = Effects(
            self, self._pool_clients, UnsharedCursors(), self._recorder, time.time() - time.monotonic()
        )
        self._fleet = Fleet(effects, SystemRandom())
        self._hasher = ShareHasher(self._fleet.shares)
        self._agent: Agent | None = None
        self._snapshot: Snapshot | None = None
        self._fingerprint: object = None
        self._wakeup = asyncio.Event()
        self._cut_off: CoordinatorError | None = None

    def follow(self, document: str) -> None:
        try:
            self._snapshot = PlanDocument.model_validate_json(document).snapshot()
        except ValidationError:
            # Leaving a profile out could lose a heat limit. The error itself might quote a password.
            raise CoordinatorError(
                "the stored plan has settings that this version cannot read; upgrade the agent"
            ) from None
        self._follow_clock()

    def receive(self, request: ConnectRequest) -> None:
        now, answer = time.monotonic(), ConnectResponse()
        if self._agent is None:
            self._agent = self._fleet.agent_connected(self._agent_name, request.hello, "", now)
            # Store the `mined-alone` event now. A rig can find a share and lose power before the first tick.
            self._recorder.flush()
            answer.welcome.CopyFrom(
                Welcome(protocol=NEWEST_PROTOCOL, version=VERSION, matches_model_alias=True)
            )
        else:
            self._hasher.add(self._fleet.agent_reported(self._agent, request, now))
        # Even an empty answer shows the agent that its standby is alive.
        self._send(answer.SerializeToString())

    async def run(self) -> None:
        """Run until cancelled. Raises CoordinatorError if the core cuts the agent off."""
        await asyncio.gather(self._hasher.run(), self._keep_writing(), self._keep_ticking())

    async def finish(self) -> None:
        """Submit the shares in hand, hear the pools' answers, and store the rest. Call this during `run`."""
        self._recorder.flush()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hasher.finish(), _LAST_ANSWERS_S)
        await self._pool_clients.stop(_LAST_ANSWERS_S)
        self._recorder.flush()

    # The core's `Streams` edge

    def wake(self, agent: Agent) -> None:
        self._wakeup.set()

    def end(self, agent: Agent, error: CoordinatorError) -> None:
        self._cut_off = error
        self._wakeup.set()

    async def _keep_writing(self) -> None:
        while await self._wakeup.wait():
            self._wakeup.clear()
            if self._cut_off:
                raise self._cut_off
            if self._agent and (wire := take_outgoing(self._agent)):
                self._send(wire)

    async def _keep_ticking(self) -> None:
        flush_at = trim_at = 0.0
        while True:
            await asyncio.sleep(_TICK_S)
            now = time.monotonic()
            self._fleet.set_unix_offset(time.time() - now)
            self._follow_clock()
            self._fleet.tick(now)
            if now >= trim_at:
                trim_at = now + _TRIM_INTERVAL_S
                self._recorder.trim()
            if now >= flush_at:
                flush_at = now + _FLUSH_INTERVAL_S
                self._recorder.flush()

    def _follow_clock(self) -> None:
        """Configure the core again if the plan has changed, a time window has turned or a pause has ended."""
        snapshot, now = self._snapshot, time.time()
        if snapshot and (current := fingerprint(snapshot, now)) != self._fingerprint:
            self._fingerprint = current
            pools = {name: pool.config(name) for name, pool in snapshot.configuration.pools.items()}
            # A plan always has a pool, so the practice pool that is passed here is never used.
            policy = FleetPolicy(snapshot, next(iter(pools.values())), now)
            changed = self._pool_clients.set_configs(pools)
            self._fleet.configure([pool.spec() for pool in pools.values()], changed, policy, time.monotonic())

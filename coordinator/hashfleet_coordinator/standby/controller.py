"""A coordinator's side of mining alone: it keeps the rigs' plans fresh, and takes in their backlogs."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from sqlalchemy.exc import DataError, IntegrityError

from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.errors import DatabaseUnavailable, OverLimit, listed
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_coordinator.queries.kinds import ProblemKind
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.standby.catch_up import store_batch
from hashfleet_coordinator.standby.plans import PlanMaker
from hashfleet_proto.protocol import MAX_BACKLOG_RECORDS, STANDBY_CAPABILITY
from hashfleet_proto.v1.agent_pb2 import ConnectResponse, Hello
from hashfleet_proto.v1.standby_pb2 import BacklogBatch, StandbyPlan

log = logging.getLogger(__name__)

OLD_LOGIN = ProblemKind(
    "old-login",
    Severity.CRITICAL,
    "Bring each rig back in touch with a coordinator, or switch it off. Until then, what it mines alone goes"
    " to the old login. If a rig is gone for good, run `coordinatorctl agents remove NAME`.",
)

_FOLLOW_INTERVAL_S = 0.5
_RETRY_S = 1.0
# This paces one agent, and leaves the database room for the live history.
_PAUSE_AFTER_BATCH_S = 0.1
_LARGEST_SEQUENCE = 2**63 - 1


class StandbyController:
    def __init__(self, database: Database, fleet: Fleet, live: LiveState) -> None:
        self.fleet = fleet
        self._database = database
        self._live = live
        self._maker: PlanMaker | None = None
        # After a long outage every rig has a backlog, so they take turns.
        self._turn = asyncio.Lock()

    def plan_maker(self) -> PlanMaker:
        """Return the PlanMaker for the live configuration. When it changes, every agent's plan is checked."""
        earlier = self._maker
        if earlier and earlier.snapshot is self._live.snapshot:
            return earlier
        self._maker = PlanMaker(self._live.snapshot)
        if self._maker.logins or (earlier and earlier.logins):
            for agent in self.fleet.agents.values():
                self.fleet.effects.streams.wake(agent)
        return self._maker

    async def run(self) -> None:
        while True:
            self.plan_maker()
            await asyncio.sleep(_FOLLOW_INTERVAL_S)

    async def store(self, agent: str, batch: BacklogBatch) -> None:
        """Return once the batch is in the history, however long the database is down."""
        while True:
            try:
                async with self._turn:
                    records = await self._database.run(partial(store_batch, self._database, agent, batch))
                break
            except DatabaseUnavailable:
                await asyncio.sleep(_RETRY_S)
            except (DataError, IntegrityError) as error:
                # Trying again would fail again, and hold up the rest of the backlog for good.
                log.error(
                    "the history dropped a part of %s's backlog: %s", agent, str(error).partition("\n")[0]
                )
                return
        for record in records:
            if isinstance(record, EventRecord) and record.kind is EventKind.MINED_ALONE:
                log.info("%s", record.message)

    def problems(self) -> Iterator[Problem]:
        """Name the rigs that hold a login which has since been changed or withdrawn."""
        current = self.plan_maker().logins
        agents_by_pool: defaultdict[str, list[str]] = defaultdict(list)
        for agent in self.fleet.agents.values():
            if agent.is_listed:
                for pool, fingerprint in agent.hello.standby_logins.items():
                    if current.get(pool) != fingerprint:
                        agents_by_pool[pool].append(agent.name)
        for pool, agents in agents_by_pool.items():
            change = "has another login" if pool in current else "no longer allows direct_fallback"
            verb = "has" if len(agents) == 1 else "have"
            yield OLD_LOGIN.problem(
                f"{listed(sorted(agents))} {verb} not yet heard that pool {pool} {change}",
                subject=pool,
                agent=agents[0] if len(agents) == 1 else "",
                pool=pool,
            )


class StandbySession:
    """What one agent's stream has been sent of its plan, and the part of its backlog that is being stored."""

    def __init__(self, controller: StandbyController, agent: Agent) -> None:
        self._controller = controller
        self._agent = agent
        # What the last plan was made from.
        self._maker: PlanMaker | None = None
        self._hello: Hello | None = None
        self._plan_digest = hash("")
        self._storing: asyncio.Task[None] | None = None
        self._stored_sequence = 0

    def take_outgoing(self) -> bytes:
        """Return the ConnectResponse that waits to be sent, serialised.

        This runs for every job, so keep it fast.
        """
        maker, hello = self._controller.plan_maker(), self._agent.hello
        if maker is self._maker and hello is self._hello and not self._stored_sequence:
            return b""
        response = ConnectResponse(backlog_stored=self._stored_sequence)
        self._maker, self._hello, self._stored_sequence = maker, hello, 0
        plan = StandbyPlan()
        if STANDBY_CAPABILITY in hello.capabilities:
            plan = maker.plan_for([device.facts for device in self._agent.devices.values()])
        if hash(plan.document) != self._plan_digest:
            self._plan_digest = hash(plan.document)
            response.standby_plan.SetInParent()
            response.standby_plan.MergeFrom(plan)
        return response.SerializeToString()

    def receive(self, batch: BacklogBatch) -> None:
        """Start to store a batch. Raises OverLimit for what no working agent sends."""
        sequences = [record.sequence for record in batch.records]
        if self._storing or not 0 < len(sequences) <= MAX_BACKLOG_RECORDS:
            raise OverLimit(f"a backlog comes one batch at a time, of 1 to {MAX_BACKLOG_RECORDS} records")
        if sequences != sorted(set(sequences)) or sequences[-1] > _LARGEST_SEQUENCE:
            raise OverLimit("a backlog's records must be in order of sequence")
        self._storing = asyncio.create_task(self._store(batch))

    def close(self) -> None:
        if self._storing:
            self._storing.cancel()

    async def _store(self, batch: BacklogBatch) -> None:
        await self._controller.store(self._agent.name, batch)
        await asyncio.sleep(_PAUSE_AFTER_BATCH_S)
        self._storing, self._stored_sequence = None, batch.records[-1].sequence
        self._controller.fleet.effects.streams.wake(self._agent)

"""The core's front: everything that happens to a coordinator is a method here."""

from collections.abc import Iterable, Iterator
from random import Random

from hashfleet_coordinator.errors import CoordinatorError, OverLimit
from hashfleet_coordinator.mining import limits
from hashfleet_coordinator.mining.cursors import Reservation
from hashfleet_coordinator.mining.dispatch import Dispatcher
from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.failover import PoolHealth
from hashfleet_coordinator.mining.jobs import JobRegistry
from hashfleet_coordinator.mining.members import Agent, FleetDevice, Stream
from hashfleet_coordinator.mining.policy import DeviceFacts, Policy
from hashfleet_coordinator.mining.pool_terms import PoolJob, PoolState
from hashfleet_coordinator.mining.pools import Job, Pool, PoolConnection, PoolSpec
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.reports import take_event, take_status
from hashfleet_coordinator.mining.shares import ShareValidator, UnhashedShare
from hashfleet_coordinator.mining.spaces import NO_SPACE, NarrowSpace
from hashfleet_coordinator.mining.spreading import balancing_moves, connections_wanted
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from hashfleet_proto.v1.device_pb2 import DeviceDetail, DeviceStatus

_BALANCE_INTERVAL_S = 5


class Fleet:
    """`configure` comes before any agent connects."""

    def __init__(self, effects: Effects, rng: Random) -> None:
        self.agents: dict[str, Agent] = {}
        self.pools: dict[str, Pool] = {}
        self.effects = effects
        self.jobs = JobRegistry(rng)
        self.shares = ShareValidator(self.jobs, self.pools, effects, self._bad_share)
        self._dispatcher = Dispatcher(self.pools, effects)
        self._outlook: list[object] = []
        self._balanced_at = float("-inf")

    def connected_devices(self) -> Iterator[FleetDevice]:
        return (device for agent in self.agents.values() if agent.stream for device in agent.devices.values())

    # The operator

    def configure(
        self, specs: Iterable[PoolSpec], reconnect: Iterable[str], policy: Policy, now: float
    ) -> None:
        """`reconnect` names the pools whose connections must be made afresh. Their counts are kept."""
        wanted = {spec.name: spec for spec in specs}
        for name in self.pools.keys() - wanted.keys():
            self._resize(self.pools.pop(name), 0, now)
        for name in [*(name for name in wanted if name not in self.pools), *reconnect]:
            health = PoolHealth(wanted[name].failback_after_s, now)
            pool = self.pools.setdefault(name, Pool(wanted[name], health))
            self._resize(pool, 0, now)
            pool.spec, pool.health = wanted[name], health
            self._resize(pool, 1, now)
        self._dispatcher.policy = policy
        for device in self.connected_devices():
            self._dispatcher.consult_policy(device, now)

    def forget(self, name: str, error: CoordinatorError, now: float) -> None:
        if agent := self.agents.get(name):
            self.end_stream(agent, error, now)
            del self.agents[name]
            # Devices point back at their agent, and a cycle would wait for the garbage collector.
            agent.devices = {}

    # Agents

    def remember(self, name: str, hello: Hello, last_heard: float) -> Agent:
        """List an agent that is enrolled but not connected."""
        if name not in self.agents:
            self.agents[name] = Agent(name, last_heard)
            self._describe(self.agents[name], hello, last_heard)
        return self.agents[name]

    def agent_connected(self, name: str, hello: Hello, peer_address: str, now: float) -> Agent:
        """The agent must have no stream. Raises OverLimit when it may not have one."""
        limits.vet_hello(hello)
        agent = self.remember(name, hello, now)
        if now < agent.limits.refused_until:
            raise OverLimit(agent.limits.refusal)
        agent.stream, agent.since, agent.is_listed = Stream(peer_address), now, True
        for device in agent.devices.values():
            device.status, device.detail, device.reported_at = DeviceStatus(), DeviceDetail(), now
            device.directive = None
            device.trend.enter(device.status.state, now)
        self._describe(agent, hello, now)
        message = f"agent {name} joined with {len(agent.devices)} device{'s' * (len(agent.devices) != 1)}"
        self.effects.event(now, EventKind.AGENT_JOINED, message, agent=name)
        return agent

    def agent_reported(self, agent: Agent, message: ConnectRequest, now: float) -> list[UnhashedShare]:
        """Returns the shares to hash; each goes on to `shares.judge`."""
        try:
            agent.limits.check_message(message, len(agent.devices), now)
            if message.HasField("hello"):
                limits.vet_hello(message.hello)
                self._describe(agent, message.hello, now)
            for status in message.statuses:
                if device := agent.devices.get(status.address):
                    take_status(device, status, self.effects, now)
                    self._dispatcher.supply(device, now)
        except OverLimit as error:
            self._cut_off(agent, str(error), now)
            return []
        for event in message.events:
            if event.address in agent.devices:
                take_event(agent.name, event, self.effects, now)
        checks = (self.shares.receive(agent, share, now) for share in message.shares if agent.stream)
        return [check for check in checks if check]

    def agent_disconnected(self, agent: Agent, why: str, now: float) -> None:
        if agent.stream is None:
            return
        agent.stream, agent.since = None, now
        for device in agent.devices.values():
            self._release(device, now)
        self.effects.event(now, EventKind.AGENT_LEFT, f"agent {agent.name} left: {why}", agent=agent.name)

    def end_stream(self, agent: Agent, error: CoordinatorError, now: float) -> None:
        if agent.stream:
            self.effects.streams.end(agent, error)
            self.agent_disconnected(agent, str(error), now)

    def evict(self, agent: Agent, error: CoordinatorError, now: float) -> None:
        """End the agent's stream, because another stream has come under its name."""
        if agent.stream:
            agent.evictions.note(agent.stream.peer_address, now)
            self.end_stream(agent, error, now)

    def _describe(self, agent: Agent, hello: Hello, now: float) -> None:
        earlier, agent.hello, agent.devices = agent.devices, hello, {}
        labels = dict(hello.labels)
        for address, info in {info.address: info for info in hello.devices}.items():
            facts = DeviceFacts(agent.name, info, labels)
            device = earlier.pop(address, None) or FleetDevice(agent, address, facts, reported_at=now)
            agent.devices[address] = device
            device.facts = facts
        for device in earlier.values():
            self._release(device, now)
        if agent.stream:
            agent.stream.desired_changed = True
            self.effects.streams.wake(agent)
            for device in agent.devices.values():
                self._dispatcher.consult_policy(device, now)

    def _release(self, device: FleetDevice, now: float) -> None:
        self._dispatcher.move(device, None, now)
        device.pool = None
        device.leases.finish()

    def _bad_share(self, agent: Agent, fault: str, now: float) -> None:
        if agent.stream and not agent.limits.tolerates_bad_share(now):
            self._cut_off(agent, f"it keeps sending bad shares (of the last, {fault})", now)

    def _cut_off(self, agent: Agent, cause: str, now: float) -> None:
        agent.limits.refusal = f"agent {agent.name} is cut off for {limits.CUT_OFF_S} s because {cause}"
        agent.limits.refused_until = now + limits.CUT_OFF_S
        self.effects.event(now, EventKind.AGENT_CUT_OFF, agent.limits.refusal, agent=agent.name)
        self.end_stream(agent, OverLimit(agent.limits.refusal), now)

    # Pools

    def job_arrived(self, connection: PoolConnection, terms: PoolJob, now: float) -> None:
        earlier = connection.job
        job = self.jobs.add(connection, terms, now)
        connection.state, connection.reason = PoolState.LIVE, ""
        self._dispatcher.keep_reserved(job.space)
        for agent in connection.agents_fastest_first():
            self.effects.streams.wake(agent)
        if not connection.pool.health.is_live:
            connection.pool.health.went_live(now)
            self.effects.event(
                now, EventKind.POOL_UP, f"pool {connection.pool.name} is live", pool=connection.pool.name
            )
        if not earlier or earlier.terms.algorithm is not terms.algorithm:
            self._place_all(now)
        elif earlier.space_id != job.space_id or earlier.terms.target != terms.target:
            for device in connection.devices:
                self._dispatcher.supply(device, now)

    def connection_changed(
        self, connection: PoolConnection, state: PoolState, reason: str, now: float
    ) -> None:
        """The connection is no longer live, or has a new reason not to be."""
        pool, earlier = connection.pool, (connection.pool.state, connection.pool.reason)
        if (connection.state, connection.reason) == (state, reason):
            return
        self.jobs.retire(connection, now, void=True)
        connection.state, connection.reason = state, reason
        if not pool.job and (pool.health.is_live or state is not PoolState.CONNECTING):
            pool.health.went_down(now)
            if (pool.state, pool.reason) != earlier:
                message = f"pool {pool.name} is {state}{f': {reason}' if reason else ''}"
                self.effects.event(now, EventKind.POOL_DOWN, message, pool=pool.name)
        self._place_all(now)

    def reserved(self, space: NarrowSpace, reservation: Reservation, now: float) -> None:
        space.reserved(reservation)
        if reservation.is_contested:
            message = "another coordinator reopened a used-up extranonce space for a header that this one"
            self.effects.event(
                now, EventKind.OVERLAP_POSSIBLE, f"{message} had begun to search; overlap is possible"
            )
        self._resupply(space, now)

    def reservation_failed(self, space: NarrowSpace, now: float) -> None:
        if space.reservation_failed():
            self.overlap_possible("the database is down", now)
        self._resupply(space, now)

    def overlap_possible(self, cause: str, now: float) -> None:
        message = f"{cause}, so narrow extranonce spaces start at random again; overlap is possible"
        self.effects.event(now, EventKind.OVERLAP_POSSIBLE, message)

    def _resupply(self, space: NarrowSpace, now: float) -> None:
        devices: list[FleetDevice] = []
        for connection in (connection for pool in self.pools.values() for connection in pool.connections):
            if connection.job and connection.job.space is space:
                self._withdraw_if_searched(connection, connection.job, now)
                devices += connection.devices
        # A reservation may not be enough for all, so those that have waited longest go first.
        for device in sorted(devices, key=lambda device: device.leases.newest_id):
            self._dispatcher.supply(device, now)
        self._dispatcher.keep_reserved(space)

    def _withdraw_if_searched(self, connection: PoolConnection, job: Job, now: float) -> None:
        """The stored cursor can show, after a job has gone out, that its header has been searched."""
        if job.space_id != NO_SPACE and not job.space.serves(job.space_id, job.digest):
            self.jobs.add(connection, job.terms, now, is_reissue=True)
            for agent in connection.agents_fastest_first():
                self.effects.streams.wake(agent)

    def _resize(self, pool: Pool, connections: int, now: float) -> None:
        while len(pool.connections) < connections:
            pool.connections.append(PoolConnection(pool))
            self.effects.connections.open(pool.connections[-1])
        while len(pool.connections) > connections:
            connection = pool.connections.pop()
            self.jobs.retire(connection, now, void=True)
            self.effects.connections.close(connection)

    def _place_all(self, now: float) -> None:
        for device in self.connected_devices():
            self._dispatcher.place(device, now)

    # The clock

    def tick(self, now: float) -> None:
        """Call about twice a second."""
        self.jobs.forget_old(now)
        if now - self._balanced_at >= _BALANCE_INTERVAL_S:
            self._balanced_at = now
            for pool in self.pools.values():
                self._balance(pool, now)
        outlook: list[object] = [
            (pool.health.is_trusted(now), pool.health.is_awaited(now)) for pool in self.pools.values()
        ]
        if outlook != self._outlook:
            self._outlook = outlook
            self._place_all(now)
        self._dispatcher.report_moves(now)

    def _balance(self, pool: Pool, now: float) -> None:
        if (wanted := connections_wanted(pool)) != len(pool.connections):
            # Live connections first, so that shrinking never takes the pool's last job away.
            pool.connections.sort(key=lambda connection: connection.job is None)
            self._resize(pool, wanted, now)
            self._place_all(now)
        for device, connection in balancing_moves(pool):
            self._dispatcher.move(device, connection, now)
        for connection in pool.connections:
            connection.forget_order()
            # Sorted now, so that the next job does not wait for it.
            connection.agents_fastest_first()

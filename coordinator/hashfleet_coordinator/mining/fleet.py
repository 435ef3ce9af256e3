"""The core's entry point. Everything that happens to a coordinator is a method of `Fleet`."""

from collections.abc import Iterable, Iterator, Mapping
from random import Random

from hashfleet_coordinator.errors import CoordinatorError, OverLimit
from hashfleet_coordinator.mining import limits
from hashfleet_coordinator.mining.connection_planner import ConnectionPlanner
from hashfleet_coordinator.mining.cursors import Reservation
from hashfleet_coordinator.mining.dispatch import Dispatcher
from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.jobs import JobRegistry
from hashfleet_coordinator.mining.members import NO_DETAIL, NO_STATUS, Agent, FleetDevice, StreamState
from hashfleet_coordinator.mining.policy import DeviceFacts, Policy
from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolJob, PoolState
from hashfleet_coordinator.mining.pools import (
    LOGIN_CAUSES,
    OWN_LOGIN_WAIT_S,
    Job,
    Pool,
    PoolConnection,
    PoolSpec,
)
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.reports import take_event, take_status
from hashfleet_coordinator.mining.shares import ShareValidator, UnhashedShare
from hashfleet_coordinator.mining.spaces import NO_SPACE, NarrowSpace
from hashfleet_coordinator.mining.spreading import balancing_moves, connections_needed
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from hashfleet_proto.v1.tasks_pb2 import Task

_BALANCE_INTERVAL_S = 5


class Fleet:
    """One coordinator's agents and pools. Other code may read their state, but changes it only from here."""

    def __init__(self, effects: Effects, rng: Random) -> None:
        self.agents: dict[str, Agent] = {}
        self.pools: dict[str, Pool] = {}
        self.effects = effects
        self.jobs = JobRegistry(rng)
        self.shares = ShareValidator(self.jobs, self.pools, effects, self._bad_share)
        self._dispatcher = Dispatcher(self.pools, effects, self)
        self._planners: dict[str, ConnectionPlanner] = {}
        # The devices that lost their connection in the step that is under way.
        self._displaced: list[FleetDevice] = []
        self._trust: list[tuple[bool, bool]] = []
        self._balanced_at = float("-inf")

    def connected_devices(self) -> Iterator[FleetDevice]:
        return (device for agent in self.agents.values() if agent.stream for device in agent.devices.values())

    # Commands from the operator

    def configure(
        self, specs: Iterable[PoolSpec], reconnect: Iterable[str], policy: Policy, now: float
    ) -> None:
        """Set the pools and the policy.

        `reconnect` names the pools whose settings have changed. They connect afresh, and keep their counts.
        """
        wanted = {spec.name: spec for spec in specs}
        for name in self.pools.keys() - wanted.keys():
            self._planners.pop(name).close_all(now)
            del self.pools[name]
        for name in [*(name for name in wanted if name not in self.pools), *reconnect]:
            if name in self.pools:
                self._planners[name].close_all(now)
                self.pools[name].start_afresh(wanted[name])
            else:
                self.pools[name] = Pool(wanted[name])
            self._planners[name] = ConnectionPlanner(self.pools[name], self.agents, self._open, self._close)
            self._planners[name].plan(now)
        self._dispatcher.policy = policy
        self._displaced.clear()
        for device in self.connected_devices():
            self._dispatcher.consult_policy(device, now)

    def send_task(self, agent: Agent, task: Task) -> None:
        """Queue a measuring task for a connected agent."""
        if agent.stream:
            agent.stream.tasks.append(task)
            self.effects.streams.wake(agent)

    def forget(self, name: str, error: CoordinatorError, now: float) -> None:
        if agent := self.agents.get(name):
            self.end_stream(agent, error, now)
            del self.agents[name]
            # Break the cycle between the agent and its devices, so that they are freed without the garbage
            # collector.
            agent.devices = {}

    # Agents

    def remember(self, name: str, hello: Hello, last_heard: float) -> Agent:
        """List an agent that is enrolled but not connected."""
        if name not in self.agents:
            self.agents[name] = Agent(name, last_heard)
            self._describe(self.agents[name], hello, last_heard)
        return self.agents[name]

    def set_standby_logins(self, agent: Agent, fingerprints: Mapping[str, str]) -> None:
        """Note which logins an agent keeps for mining alone, when that is learnt without its stream."""
        kept = dict(fingerprints)
        agent.hello.ClearField("standby_logins")
        agent.hello.standby_logins.update(kept)

    def set_listed(self, agent: Agent, is_ours: bool) -> None:
        """Set whether this coordinator lists the agent while it is offline.

        A connected agent is always listed.
        """
        agent.is_listed = is_ours or agent.stream is not None

    def agent_connected(self, name: str, hello: Hello, peer_address: str, now: float) -> Agent:
        """Give a stream to an agent that has none. Raise OverLimit if the agent is cut off."""
        limits.vet_hello(hello)
        agent = self.remember(name, hello, now)
        if now < agent.limits.refused_until:
            raise OverLimit(agent.limits.refusal)
        agent.stream, agent.since, agent.is_listed = StreamState(peer_address), now, True
        for device in agent.devices.values():
            device.status, device.detail, device.reported_at = NO_STATUS, NO_DETAIL, now
            device.directive = None
            device.trend.enter(device.status.state, now)
        self._describe(agent, hello, now)
        message = f"agent {name} joined with {len(agent.devices)} device{'s' * (len(agent.devices) != 1)}"
        self.effects.event(now, EventKind.AGENT_JOINED, message, agent=name)
        return agent

    def agent_reported(self, agent: Agent, message: ConnectRequest, now: float) -> list[UnhashedShare]:
        """Take in an agent's message. Return the shares to hash, which then go to `shares.judge`."""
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
        if message.statuses and agent.stream and agent.stream.verdicts:
            self.effects.streams.wake(agent)
        checks = (self.shares.receive(agent, share, now) for share in message.shares if agent.stream)
        return [check for check in checks if check]

    def message_written(self, agent: Agent, now: float) -> None:
        """Note that the message from `take_outgoing` has been written to the agent's stream."""
        if agent.stream and (arrived_at := agent.stream.job_arrived_at) is not None:
            self.effects.timings.job_fan_out.add(now - arrived_at)

    def agent_disconnected(self, agent: Agent, why: str, now: float) -> None:
        if agent.stream is None:
            return
        agent.stream, agent.since = None, now
        for device in agent.devices.values():
            self._dispatcher.release(device, now)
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
        agent.logins.clear()
        labels = dict(hello.labels)
        infos = {info.address: info for info in hello.devices}
        numbers = {address: number for number, address in enumerate(sorted(infos))}
        for address, info in infos.items():
            facts = DeviceFacts(agent.name, info, labels, numbers[address])
            device = earlier.pop(address, None) or FleetDevice(agent, address, facts, reported_at=now)
            agent.devices[address] = device
            device.facts = facts
        for device in earlier.values():
            self._dispatcher.release(device, now)
        if agent.stream:
            agent.stream.desired_changed = True
            self.effects.streams.wake(agent)
            # A pool with worker names cannot log in until it has a rig's name.
            for pool in self.pools.values():
                if not pool.connections:
                    self._plan(pool, now)
            for device in agent.devices.values():
                self._dispatcher.consult_policy(device, now)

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
        self._dispatcher.keep_reserved(job.space)
        for agent in connection.agents_fastest_first():
            self.effects.streams.wake(agent)
        if not earlier:
            self._went_live(connection, now)
        elif earlier.terms.algorithm is not terms.algorithm:
            # The first live connection decides the pool's algorithm, and so which agents can mine the pool.
            self._place(self.connected_devices() if connection.pool.job is job else connection.devices, now)
        elif earlier.space_id != job.space_id or earlier.terms.target != terms.target:
            for device in connection.devices:
                self._dispatcher.supply(device, now)

    def _went_live(self, connection: PoolConnection, now: float) -> None:
        pool, login = connection.pool, connection.login
        connection.state, connection.reason, connection.cause = PoolState.LIVE, "", None
        connection.active_at, login.awaited_until = now, None
        is_first_of_wallet = login.wallet not in pool.live_by_wallet
        pool.note_live(connection)
        self._planners[pool.name].went_live(connection)
        if not pool.health.is_live:
            if pool.health.live_since is None:
                self.effects.event(now, EventKind.POOL_UP, f"pool {pool.name} is live", pool=pool.name)
            pool.health.went_live(now)
            self._place_all(now)
            return
        # The wallet's other rigs may have been waiting for a connection to share.
        logins = pool.logins.values() if is_first_of_wallet else [login]
        self._place(
            (device for each in logins if each.wallet == login.wallet for device in each.devices), now
        )

    def connection_changed(
        self,
        connection: PoolConnection,
        state: PoolState,
        reason: str,
        now: float,
        cause: DisconnectCause = DisconnectCause.FAULT,
    ) -> None:
        """Note that the connection is no longer live, or has a new reason not to be."""
        pool, login, was_live = connection.pool, connection.login, connection.job is not None
        shown_before = pool.state, pool.reason, pool.health.is_awaited(now)
        is_routine = cause is DisconnectCause.RENEWAL or (
            cause is DisconnectCause.HANG_UP and connection.is_idle(now)
        )
        may_be_one_rigs_fault = pool.template.is_per_agent and cause in LOGIN_CAUSES
        self._drop_job(connection, now)
        connection.state = PoolState.CONNECTING if is_routine else state
        connection.reason, connection.cause = reason, cause
        if was_live and not login.is_live:
            login.awaited_until = now + OWN_LOGIN_WAIT_S
        self._planners[pool.name].failed(connection, now)
        if not pool.live_connections:
            if is_routine:
                pool.health.was_interrupted(now)
            elif pool.health.live_since is not None or not may_be_one_rigs_fault:
                pool.health.failed(now)
            if (pool.state, pool.reason, pool.health.is_awaited(now)) != shown_before:
                if not is_routine and (pool.state, pool.reason) != shown_before[:2]:
                    message = f"pool {pool.name} is {pool.state}{pool.reason and f': {pool.reason}'}"
                    self.effects.event(now, EventKind.POOL_DOWN, message, pool=pool.name)
                self._place_all(now)
                return
        self._place((*connection.devices, *login.devices), now)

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
        effect = "a few shares may be rejected as duplicates, and you need do nothing"
        message = f"{cause}, so overlap is possible: {effect}"
        self.effects.event(now, EventKind.OVERLAP_POSSIBLE, message)

    def _resupply(self, space: NarrowSpace, now: float) -> None:
        devices: list[FleetDevice] = []
        for connection in (connection for pool in self.pools.values() for connection in pool.connections):
            if connection.job and connection.job.space is space:
                self._withdraw_if_searched(connection, connection.job, now)
                devices += connection.devices
        # Serve the devices that have waited longest first, since a reservation may not be enough for all.
        for device in sorted(devices, key=lambda device: device.leases.newest_id):
            self._dispatcher.supply(device, now)
        self._dispatcher.keep_reserved(space)

    def _withdraw_if_searched(self, connection: PoolConnection, job: Job, now: float) -> None:
        """Reissue a job with no space, if the stored cursor now shows that its header was searched before."""
        if job.space_id != NO_SPACE and not job.space.serves(job.space_id, job.digest):
            self.jobs.add(connection, job.terms, now, is_reissue=True)
            for agent in connection.agents_fastest_first():
                self.effects.streams.wake(agent)

    def _open(self, connection: PoolConnection) -> None:
        self.effects.connections.open(connection, self)

    def _close(self, connection: PoolConnection, now: float) -> None:
        self._drop_job(connection, now)
        self._displaced += connection.devices
        self.effects.connections.close(connection)

    def _drop_job(self, connection: PoolConnection, now: float) -> None:
        self.jobs.retire(connection, now, void=True)
        connection.pool.note_not_live(connection)

    def _plan(self, pool: Pool, now: float) -> None:
        self._planners[pool.name].plan(now)
        if not pool.live_connections:
            # The planner may have closed the last live connection, to make room for another login.
            pool.health.was_interrupted(now)
        displaced, self._displaced = self._displaced, []
        self._place(displaced, now)

    def _place(self, devices: Iterable[FleetDevice], now: float) -> None:
        # Placing a device changes the collections that `devices` may come from.
        for device in list(devices):
            self._dispatcher.place(device, now)

    def _place_all(self, now: float) -> None:
        """Place every device, and open at once the logins that they now want."""
        self._place(self.connected_devices(), now)
        for pool in self.pools.values():
            self._plan(pool, now)

    # The clock

    def set_unix_offset(self, offset_s: float) -> None:
        """Set what turns the core's monotonic time into Unix time, since the system clock can be changed."""
        self.effects.unix_offset = offset_s

    def tick(self, now: float) -> None:
        """Do what depends only on time. Call this about twice a second."""
        self.jobs.forget_old(now)
        is_balancing = now - self._balanced_at >= _BALANCE_INTERVAL_S
        for pool in self.pools.values():
            for login in list(pool.logins.values()):
                if is_balancing:
                    login.connections_needed = connections_needed(pool, login)
                if login.awaited_until is not None and now >= login.awaited_until:
                    login.awaited_until = None
                    self._place(login.devices, now)
            self._plan(pool, now)
            if is_balancing:
                self._balanced_at = now
                self._balance(pool, now)
        trust = [(pool.health.is_trusted(now), pool.health.is_awaited(now)) for pool in self.pools.values()]
        if trust != self._trust:
            self._trust = trust
            self._place_all(now)
        self._dispatcher.report_moves(now)

    def _balance(self, pool: Pool, now: float) -> None:
        for device, connection in balancing_moves(pool):
            self._dispatcher.move(device, connection, now)
        for connection in pool.connections:
            connection.forget_order()
            # Sort the agents now, so that the next job does not wait for the sorting.
            connection.agents_fastest_first()

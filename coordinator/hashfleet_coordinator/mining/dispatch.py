"""Giving each device its pool, settings, report target and leases."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.failover import choose_pool
from hashfleet_coordinator.mining.leases import OPEN_LEASES, Lease, lease_size
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.outgoing import lease_message
from hashfleet_coordinator.mining.policy import Policy
from hashfleet_coordinator.mining.pools import Job, Pool, PoolConnection
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.spaces import NarrowSpace, Space
from hashfleet_proto.protocol import algorithm_capability

USED_UP = "this pool's extranonce space is used up; waiting for a job with a new header"


def _algorithm_of(pool: Pool) -> str:
    return pool.algorithm.name


class Dispatcher:
    """Each method brings a device up to date, and is harmless when it already is."""

    policy: Policy

    def __init__(self, pools: Mapping[str, Pool], effects: Effects) -> None:
        self._pools = pools
        self._effects = effects
        self._lease_ids = count(1)
        self._moves: Counter[tuple[str, str]] = Counter()

    def consult_policy(self, device: FleetDevice, now: float) -> None:
        device.pool_names = self.policy.pools_for(device.facts)
        self.place(device, now, reconsult=True)

    def place(self, device: FleetDevice, now: float, *, reconsult: bool = False) -> None:
        """Choose the device's pool and connection, and supply it."""
        configured = [self._pools[name] for name in device.pool_names if name in self._pools]
        capabilities = device.agent.hello.capabilities
        minable = [pool for pool in configured if algorithm_capability(_algorithm_of(pool)) in capabilities]
        pool = choose_pool(minable, device.pool, now)
        if pool and device.pool and pool is not device.pool:
            self._moves[device.pool.name, pool.name] += 1
        device.pool = pool

        algorithm = _algorithm_of(pool) if pool else device.algorithm or next(map(_algorithm_of, minable), "")
        if pool:
            device.last_pools[algorithm] = pool.name
        if reconsult or algorithm != device.algorithm:
            device.algorithm = algorithm
            self._direct(device)

        pause_reason = device.directive.pause_reason if device.directive else ""
        if pause_reason or not pool:
            self.move(device, None, now)
            self._explain(device, pause_reason or _why_no_pool(configured, minable))
        elif device.connection in pool.live_connections:
            self.supply(device, now)
        else:
            self.move(device, min(pool.live_connections, key=lambda connection: len(connection.devices)), now)

    def move(self, device: FleetDevice, connection: PoolConnection | None, now: float) -> None:
        if connection is device.connection:
            return
        if device.connection:
            del device.connection.devices[device]
            device.connection.forget_order()
        device.connection = connection
        self._desired_changed(device.agent)
        if connection:
            connection.devices[device] = None
            connection.forget_order()
            self.supply(device, now)

    def supply(self, device: FleetDevice, now: float) -> None:
        """Keep the device's report target fitting its job and rate, and its leases topped up."""
        job, status = device.connection and device.connection.job, device.status
        if not job:
            return
        # Only a worker that has loaded, self-tested and timed the job's algorithm reports it.
        if not status.worker_id or not status.rate or status.algorithm != job.terms.algorithm.name:
            self._explain(device, "")
            return
        if device.targets.update(job.terms.algorithm, status.rate, job.terms.target):
            self._desired_changed(device.agent)
        servable = job.space.serves(job.space_id, job.digest)
        held = device.leases.usable(job.space_id)
        while servable and held < OPEN_LEASES and self._grant(device, job, now):
            held += 1
        self._explain(device, "" if held or (servable and job.space.part_left) else USED_UP)

    def keep_reserved(self, space: Space) -> None:
        if isinstance(space, NarrowSpace) and (request := space.next_request()):
            self._effects.cursors.reserve(space, request)

    def report_moves(self, now: float) -> None:
        """One event for all the devices that changed pool since the last call."""
        for (left, joined), devices in self._moves.items():
            message = f"{devices} device{'s' * (devices > 1)} moved from pool {left} to pool {joined}"
            self._effects.event(now, EventKind.FAILOVER, message, pool=joined)
        self._moves.clear()

    def _grant(self, device: FleetDevice, job: Job, now: float) -> bool:
        extranonces = job.space.take(lease_size(job.terms.algorithm, device.status.rate))
        self.keep_reserved(job.space)
        if not extranonces or not device.agent.stream:
            return False
        width = job.terms.work.extranonce.size
        lease = Lease(next(self._lease_ids), job.space_id, extranonces[0], extranonces[-1], width, now)
        device.leases.add(lease)
        device.agent.stream.leases.append(lease_message(device, lease))
        self._effects.streams.wake(device.agent)
        return True

    def _direct(self, device: FleetDevice) -> None:
        earlier, directive = device.directive, self.policy.directive_for(device.facts, device.algorithm)
        if directive == earlier:
            return
        device.directive = directive
        if not earlier or directive.settings != earlier.settings:
            device.settings_revision = device.agent.desired_revision + 1
        self._desired_changed(device.agent)

    def _explain(self, device: FleetDevice, idle_reason: str) -> None:
        if idle_reason != device.idle_reason:
            device.idle_reason = idle_reason
            self._desired_changed(device.agent)

    def _desired_changed(self, agent: Agent) -> None:
        if agent.stream and not agent.stream.desired_changed:
            agent.stream.desired_changed = True
            self._effects.streams.wake(agent)


def _why_no_pool(configured: list[Pool], minable: list[Pool]) -> str:
    if not configured:
        return "its profile names no pool"
    if not minable:
        return f"this agent cannot mine {_algorithm_of(configured[0])}; upgrade it"
    states = (f"{pool.name} is {pool.state}{f' ({pool.reason})' if pool.reason else ''}" for pool in minable)
    return f"no pool has a job: {'; '.join(states)}"

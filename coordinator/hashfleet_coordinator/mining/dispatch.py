"""The dispatcher, which gives each device its pool, settings, report target and leases."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from hashfleet_coordinator.mining.effects import Effects, ReservationListener
from hashfleet_coordinator.mining.failover import choose_pool
from hashfleet_coordinator.mining.leases import OPEN_LEASES, Lease, lease_size
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.outgoing import lease_message
from hashfleet_coordinator.mining.policy import IdlePolicy, Policy
from hashfleet_coordinator.mining.pools import OWN_LOGIN_WAIT_S, Job, Pool, PoolConnection, PoolLogin
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.spaces import NarrowSpace, Space
from hashfleet_coordinator.mining.spreading import pick_connection
from hashfleet_proto.protocol import algorithm_capability

USED_UP = "this pool's extranonce space is used up; waiting for a job with a new header"


class _Route(NamedTuple):
    """Where a device should mine. With a pool and no connection, the device waits for that pool."""

    pool: Pool | None
    connection: PoolConnection | None
    # The logins to keep open for the device: at this pool, and at preferred pools that it may return to.
    logins: tuple[PoolLogin, ...]


class Dispatcher:
    """Keeps each device's assignment up to date. Every method is idempotent."""

    def __init__(self, pools: Mapping[str, Pool], effects: Effects, listener: ReservationListener) -> None:
        self.policy: Policy = IdlePolicy()
        self._pools = pools
        self._effects = effects
        self._listener = listener
        self._lease_ids = count(1)
        self._moves: Counter[tuple[str, str]] = Counter()

    def consult_policy(self, device: FleetDevice, now: float) -> None:
        device.pool_names = self.policy.pools_for(device.facts)
        self.place(device, now, reconsult=True)

    def place(self, device: FleetDevice, now: float, *, reconsult: bool = False) -> None:
        """Choose the device's pool and connection, and give it a report target and leases."""
        configured = [self._pools[name] for name in device.pool_names if name in self._pools]
        capabilities = device.agent.hello.capabilities
        minable = [pool for pool in configured if algorithm_capability(pool.algorithm.name) in capabilities]
        pool, connection, logins = _find_route(device, minable, now)
        if pool and device.pool and pool is not device.pool:
            self._moves[device.pool.name, pool.name] += 1
        device.pool = pool

        if connection and connection.job:
            algorithm = connection.job.terms.algorithm.name
        elif pool and pool.job:
            algorithm = pool.algorithm.name
        else:
            algorithm = device.algorithm or next((each.algorithm.name for each in minable), "")
        if pool:
            device.last_pools[algorithm] = pool.name
        if reconsult or algorithm != device.algorithm:
            device.algorithm = algorithm
            self._direct(device)

        pause_reason = device.directive.pause_reason if device.directive else ""
        _use_logins(device, () if pause_reason else logins, now)
        if pause_reason or not connection:
            self.move(device, None, now)
            self._explain(device, pause_reason or _why_no_job(device, configured, minable))
        elif connection is device.connection:
            self.supply(device, now)
        else:
            self.move(device, connection, now)

    def release(self, device: FleetDevice, now: float) -> None:
        """Take everything back from a device that has left."""
        self.move(device, None, now)
        _use_logins(device, (), now)
        device.pool = None
        device.leases.finish()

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
        """Fit the device's report target to its job and rate, and top up its leases."""
        job, status = device.connection and device.connection.job, device.status
        if not job:
            return
        # A worker reports an algorithm only after it has loaded, self-tested and timed it.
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
            self._effects.cursors.reserve(space, request, self._listener)

    def report_moves(self, now: float) -> None:
        """Record one event for all the devices that changed pool since the last call."""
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


def _find_route(device: FleetDevice, minable: list[Pool], now: float) -> _Route:
    """Choose the device's pool in failover order, skipping pools that refuse its agent's login."""
    agent = device.agent
    candidates = [pool for pool in minable if not pool.login_of(agent).error]
    logins: tuple[PoolLogin, ...] = ()
    while pool := choose_pool(candidates, device.pool, now):
        login = pool.login_state(pool.login_of(agent))
        logins += (login,)
        if connection := pick_connection(pool, login, device, now):
            return _Route(pool, connection, logins)
        candidates.remove(pool)
        if login.is_awaited(now) or pool.health.is_awaited(now):
            # Mining goes on at the present pool until the better one has taken the login.
            if (present := device.pool) and present in candidates and device.connection:
                present_login = present.login_state(present.login_of(agent))
                if connection := pick_connection(present, present_login, device, now):
                    return _Route(present, connection, (*logins, present_login))
            return _Route(pool, None, logins)
    return _Route(None, None, logins)


def _use_logins(device: FleetDevice, logins: tuple[PoolLogin, ...], now: float) -> None:
    if logins == device.logins:
        return
    for login in device.logins:
        if login not in logins:
            del login.devices[device]
            login.unused_since = now
    for login in logins:
        if not login.devices and not login.is_live:
            login.awaited_until = now + OWN_LOGIN_WAIT_S
        login.devices[device] = None
    device.logins = logins


def _why_no_job(device: FleetDevice, configured: list[Pool], minable: list[Pool]) -> str:
    if not device.pool_names:
        return "its profile names no pool"
    if not configured:
        # A profile can name a missing pool only in a standby, which has just the direct_fallback pools.
        return "no coordinator answers, and none of its pools has direct_fallback"
    if not minable:
        return f"this agent cannot mine {configured[0].algorithm.name}; upgrade it"
    return f"no pool has a job: {'; '.join(_describe_for(device.agent, pool) for pool in minable)}"


def _describe_for(agent: Agent, pool: Pool) -> str:
    """Return the pool's state for this agent's login."""
    login = pool.login_of(agent)
    if login.error:
        return f"{pool.name} cannot be logged in to ({login.error})"
    state, reason = pool.state, pool.reason
    if pool.job and (own := pool.logins.get(login.user)):
        if own.awaited_until is not None and own.cause is None:
            return f"{pool.name} is being logged in to"
        return f"{pool.name} gives this rig no job{own.reason and f' ({own.reason})'}"
    return f"{pool.name} is {state}{reason and f' ({reason})'}"

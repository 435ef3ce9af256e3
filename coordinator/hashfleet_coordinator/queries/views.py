"""This coordinator's own part of the fleet, copied from the mining core into typed views."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.earnings.rewards import reward_in_job
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pools import Pool, PoolConnection
from hashfleet_coordinator.mining.trends import Trend
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.fleet_pb2 import (
    AgentView,
    CoordinatorView,
    DeviceTrend,
    DeviceView,
    LeaseView,
    ListAgentsResponse,
    ListDevicesResponse,
    PoolView,
)

_RECENT_SHARES_S = 1800
_SAMPLE_INTERVAL_S = 60


def device_state(device: FleetDevice) -> device_pb2.DeviceState.ValueType:
    if device.agent.stream is None:
        return device_pb2.DEVICE_STATE_OFFLINE
    return device.status.state or device_pb2.DEVICE_STATE_STARTING


def is_on_backup_pool(device: FleetDevice) -> bool:
    return device.connection is not None and device.pool_names[:1] != (device.connection.pool.name,)


class LocalViews:
    """Builds views one at a time. The fleet may change between two of them.

    A listing's views are parts of one message, whose memory they share. Each view is fetched from that
    message again once it is filled in, because protobuf gives the Python object that filled in its parts a
    block of the C heap. Thousands of such small blocks, replaced with each snapshot, would fragment the heap.
    """

    def __init__(self, fleet: Fleet, coordinator_name: str, is_revoked: Callable[[str], bool]) -> None:
        self._fleet = fleet
        self._name = coordinator_name
        self._is_revoked = is_revoked
        self._started = Timestamp(seconds=int(time.time()))
        self._recent_shares: dict[Pool, _RecentShares] = {}

    def coordinator(self, problem: str) -> CoordinatorView:
        return CoordinatorView(name=self._name, version=VERSION, started=self._started, problem=problem)

    def agents(self, now: float) -> Iterator[AgentView]:
        listing = ListAgentsResponse()
        for agent in self._listed_agents():
            listing.agents.add(
                name=agent.name,
                connected=agent.stream is not None,
                coordinator=self._name,
                version=agent.hello.version,
                build=agent.hello.build if agent.hello.HasField("build") else None,
                peer_address=agent.stream.peer_address if agent.stream else "",
                labels=agent.hello.labels,
                devices=len(agent.devices),
                devices_mining=sum(device.is_mining for device in agent.devices.values()),
                since=self._timestamp(agent.since),
                revoked=self._is_revoked(agent.name),
                rival_address=agent.evictions.rival_address(now),
                worker_name=self._worker_name(agent),
            )
            yield listing.agents[-1]

    def devices(
        self, now: float, only_agent: str = "", *, with_worker_log: bool = False
    ) -> Iterator[DeviceView]:
        """Yield the devices by agent, and then in PCI order."""
        listing = ListDevicesResponse()
        for agent in self._listed_agents():
            if only_agent in ("", agent.name):
                for number, (_, device) in enumerate(sorted(agent.devices.items())):
                    self._add_device(listing, device, number, now, with_worker_log)
                    yield listing.devices[-1]

    def device_batches(self, now: float, least_size: int) -> Iterator[ListDevicesResponse]:
        """Yield what `devices` does, in separate messages. Each holds whole agents."""
        listing = ListDevicesResponse()
        for agent in self._listed_agents():
            for number, (_, device) in enumerate(sorted(agent.devices.items())):
                self._add_device(listing, device, number, now, with_worker_log=False)
            if len(listing.devices) >= least_size:
                yield listing
                listing = ListDevicesResponse()
        if listing.devices:
            yield listing

    def pools(self, now: float) -> list[PoolView]:
        pools = self._fleet.pools.values()
        self._recent_shares = {pool: self._recent_shares.get(pool) or _RecentShares(now) for pool in pools}
        return [self._pool(pool, now) for pool in pools]

    def leases(self) -> Iterator[LeaseView]:
        for agent in self._listed_agents():
            held = [
                (device, lease) for device in agent.devices.values() for lease in device.leases.unfinished()
            ]
            for device, lease in held:
                first, last = lease.bounds
                yield LeaseView(
                    id=lease.id,
                    agent=agent.name,
                    address=device.address,
                    coordinator=self._name,
                    space=lease.space_id,
                    first=first,
                    last=last,
                    granted=self._timestamp(lease.granted_at),
                )

    def _listed_agents(self) -> list[Agent]:
        agents = self._fleet.agents
        return [agents[name] for name in sorted(agents) if agents[name].is_listed]

    def _worker_name(self, agent: Agent) -> str:
        """Return the agent's worker name at a pool that it mines, or else at the first that it would mine."""
        pools = self._fleet.pools
        mined = (device.pool for device in agent.devices.values() if device.pool)
        listed = (pools[name] for each in agent.devices.values() for name in each.pool_names if name in pools)
        pool = next(mined, None) or next(listed, None)
        return pool.worker_name_of(agent) if pool else ""

    def _add_device(
        self,
        listing: ListDevicesResponse,
        device: FleetDevice,
        number: int,
        now: float,
        with_worker_log: bool,
    ) -> None:
        status, state = device.status, device_state(device)
        algorithm = ALGORITHMS.get(status.algorithm if device.is_mining else device.algorithm)
        view = listing.devices.add(
            agent=device.agent.name,
            info=device.facts.info,
            state=state,
            reason=(state == device_pb2.DEVICE_STATE_WAITING and device.idle_reason) or status.reason,
            pool=device.connection.pool.name if device.connection else "",
            backend=status.backend,
            claimed_rate=device.rate,
            shares=device.shares,
            wrong_results=sum(totals.wrong_results for totals in device.totals.values()),
            approximate_results=sum(totals.approximate_results for totals in device.totals.values()),
            restarts=device.restarts,
            revision=device.directive.revision if device.directive else 0,
            labels=device.facts.labels,
            on_backup_pool=is_on_backup_pool(device),
            coordinator=self._name,
            number=number,
            first_pool=device.pool_names[0] if device.pool_names else "",
        )
        detail = device.detail
        view.detail.MergeFromString(detail.summary_wire + (detail.log_wire if with_worker_log else b""))
        if algorithm:
            view.algorithm, view.unit = algorithm.name, algorithm.unit
        if device.agent.stream is None:
            view.reason = "its agent is not connected"
            return
        view.host_share = status.host_share
        view.telemetry.MergeFromString(status.telemetry_wire)
        view.settings_current = detail.applied_revision >= device.settings_revision
        if (totals := device.totals.get(view.algorithm)) and (estimate := totals.verified_rate.estimate()):
            view.verified_rate, view.verified_rate_error = estimate
        _describe_trend(device.trend, view.trend, now)

    def _pool(self, pool: Pool, now: float) -> PoolView:
        job, algorithm = pool.job, pool.algorithm
        view = PoolView(
            name=pool.name,
            coordinator=self._name,
            url=pool.spec.url,
            login=pool.spec.login,
            algorithm=algorithm.name,
            unit=algorithm.unit,
            state=pool.state,
            reason=pool.reason,
            connections=len(pool.live_connections),
            devices=sum(len(connection.devices) for connection in pool.connections),
            rate=sum(connection.rate for connection in pool.connections),
            shares=pool.shares,
            submit_latency_s=pool.last_submit_latency_s,
            practice=pool.spec.is_practice,
            blocks_submitted=pool.blocks_submitted,
            best_share_difficulty=pool.best_share_difficulty,
            recent_shares=self._recent_shares[pool].update(pool.shares, now),
            unpaid_rate=0 if pool.spec.is_practice else sum(map(_unpaid_rate, pool.connections)),
            on_probation=pool.health.is_live and not pool.health.is_trusted(now),
        )
        if job:
            view.solo = job.terms.solo
            view.job_age_s = now - job.arrived_at
            view.difficulty = algorithm.work_at(job.terms.target)
            if job.terms.block_target is not None:
                view.work_per_block = algorithm.work_at(job.terms.block_target)
                if view.rate:
                    view.expected_block_time_s = view.work_per_block / view.rate
            if reward := reward_in_job(algorithm.name, job.terms.work.header):
                view.block_reward = reward
        return view

    def _timestamp(self, monotonic_s: float) -> Timestamp:
        return Timestamp(seconds=int(monotonic_s + self._fleet.effects.unix_offset))


def _describe_trend(trend: Trend, view: DeviceTrend, now: float) -> None:
    view.state_age_s = max(now - trend.state_since, 0)
    view.retrying_after = trend.retrying_after
    view.recent_wrong_results = trend.wrong_results(now)
    view.keeps_overheating = trend.keeps_overheating(now)
    view.position_rate = trend.position_rate()
    view.recent_rate, view.usual_rate = trend.rates()


def _unpaid_rate(connection: PoolConnection) -> float:
    """Return the part of a connection's rate whose shares never reach the pool.

    A device reports only hits at its report target, which is capped at about 10 hits a second. The connection
    then submits no faster than the pool allows.
    """
    if not connection.job:
        return 0.0
    terms, total, paid = connection.job.terms, 0.0, 0.0
    for device in connection.devices:
        rate, report = device.rate, device.targets.current
        is_capped = report and report.algorithm is terms.algorithm and report.target < terms.target
        total += rate
        paid += rate * (report.target / terms.target) if report and is_capped else rate
    if terms.submits_per_s:
        paid = min(paid, terms.submits_per_s * terms.algorithm.work_at(terms.target))
    return total - paid


class _RecentShares:
    """Turns a pool's running counts of shares into counts for about the last 30 minutes."""

    def __init__(self, now: float) -> None:
        self._samples = deque([(now, Counter[str]())])

    def update(self, counts: Counter[str], now: float) -> Counter[str]:
        samples = self._samples
        if now - samples[-1][0] >= _SAMPLE_INTERVAL_S:
            samples.append((now, counts.copy()))
        while len(samples) > 1 and now - samples[1][0] >= _RECENT_SHARES_S:
            samples.popleft()
        return counts - samples[0][1]

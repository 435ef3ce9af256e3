"""The fleet as `coordinatorctl` sees it."""

from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pools import Pool
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView, LeaseView, PoolView


def device_state(device: FleetDevice) -> device_pb2.DeviceState.ValueType:
    if device.agent.stream is None:
        return device_pb2.DEVICE_STATE_OFFLINE
    return device.status.state or device_pb2.DEVICE_STATE_STARTING


def is_on_backup_pool(device: FleetDevice) -> bool:
    return device.connection is not None and device.pool_names[:1] != (device.connection.pool.name,)


@dataclass(frozen=True, slots=True)
class Views:
    fleet: Fleet
    coordinator: str

    def listed_agents(self) -> list[Agent]:
        return [agent for agent in self.fleet.agents.values() if agent.is_listed]

    def agent(self, agent: Agent) -> AgentView:
        return AgentView(
            name=agent.name,
            connected=agent.stream is not None,
            coordinator=self.coordinator,
            version=agent.hello.version,
            peer_address=agent.stream.peer_address if agent.stream else "",
            labels=agent.hello.labels,
            devices=len(agent.devices),
            devices_mining=sum(device.is_mining for device in agent.devices.values()),
            since=self._timestamp(agent.since),
        )

    def device(self, device: FleetDevice, *, with_worker_log: bool = False) -> DeviceView:
        status, state = device.status, device_state(device)
        algorithm = ALGORITHMS.get(status.algorithm if device.is_mining else device.algorithm)
        view = DeviceView(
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
            detail=device.detail,
            labels=device.facts.labels,
            on_backup_pool=is_on_backup_pool(device),
            coordinator=self.coordinator,
        )
        if not with_worker_log:
            view.detail.ClearField("worker_log")
        if algorithm:
            view.algorithm, view.unit = algorithm.name, algorithm.unit
        if device.agent.stream is None:
            view.reason = "its agent is not connected"
            return view
        view.host_share = status.host_share
        view.telemetry.CopyFrom(status.telemetry)
        view.settings_current = device.detail.applied_revision >= device.settings_revision
        if (totals := device.totals.get(view.algorithm)) and (estimate := totals.verified_rate.estimate()):
            view.verified_rate, view.verified_rate_error = estimate
        return view

    def leases(self, device: FleetDevice) -> Iterator[LeaseView]:
        for lease in device.leases.unfinished():
            first, last = lease.bounds
            yield LeaseView(
                id=lease.id,
                agent=device.agent.name,
                address=device.address,
                coordinator=self.coordinator,
                space=lease.space_id,
                first=first,
                last=last,
                granted=self._timestamp(lease.granted_at),
            )

    def pool(self, pool: Pool, now: float) -> PoolView:
        job, algorithm = pool.job, pool.algorithm
        view = PoolView(
            name=pool.name,
            coordinator=self.coordinator,
            url=pool.spec.url,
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
        )
        if job:
            view.solo = job.terms.solo
            view.job_age_s = now - job.arrived_at
            view.difficulty = algorithm.work_at(job.terms.target)
            if view.rate and job.terms.block_target is not None:
                view.expected_block_time_s = algorithm.work_at(job.terms.block_target) / view.rate
        return view

    def _timestamp(self, at: float) -> Timestamp:
        return Timestamp(seconds=int(at + self.fleet.effects.unix_offset))

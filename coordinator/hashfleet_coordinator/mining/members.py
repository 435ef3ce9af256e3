"""The core's state for each agent and device."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from hashfleet_coordinator.mining.leases import DeviceLeases
from hashfleet_coordinator.mining.limits import AgentLimits
from hashfleet_coordinator.mining.logins import Login
from hashfleet_coordinator.mining.policy import DeviceFacts, Directive
from hashfleet_coordinator.mining.proofs import ReportTargets, VerifiedRate
from hashfleet_coordinator.mining.trends import Evictions, Trend
from hashfleet_proto.v1 import agent_pb2
from hashfleet_proto.v1.device_pb2 import (
    DEVICE_STATE_MINING,
    DEVICE_STATE_UNSPECIFIED,
    DeviceDetail,
    DeviceState,
    DeviceStatus,
    Telemetry,
)
from hashfleet_proto.v1.tasks_pb2 import Task

if TYPE_CHECKING:
    from hashfleet_coordinator.mining.pools import Pool, PoolConnection, PoolLogin


@dataclass(slots=True)
class Totals:
    """One device's work on one algorithm, since the coordinator started."""

    claimed: int = 0
    verified: float = 0.0
    superseded: int = 0
    mining_s: float = 0.0
    positions: int = 0
    proof_shares: int = 0
    wrong_results: int = 0
    approximate_results: int = 0
    hits_lost: int = 0
    rows_dropped: int = 0
    verified_rate: VerifiedRate = field(default_factory=VerifiedRate)


class StoredStatus(NamedTuple):
    """The lasting part of a device's latest `DeviceStatus`.

    It is copied out because any part of a parsed report keeps that whole report in memory, shares and all.
    """

    state: DeviceState.ValueType = DEVICE_STATE_UNSPECIFIED
    reason: str = ""
    worker_id: int = 0
    algorithm: str = ""
    backend: str = ""
    rate: float = 0.0
    host_share: float = 0.0
    finished_lease: int = 0
    telemetry_wire: bytes = b""

    @classmethod
    def of(cls, status: DeviceStatus) -> Self:
        return cls(
            status.state,
            status.reason,
            status.worker_id,
            status.algorithm,
            status.backend,
            status.rate,
            status.host_share,
            status.finished_lease,
            status.telemetry.SerializeToString(),
        )

    @property
    def telemetry(self) -> Telemetry:
        return Telemetry.FromString(self.telemetry_wire)


class StoredDetail(NamedTuple):
    """A device's latest `DeviceDetail`, copied out of its report as `StoredStatus` is."""

    applied_revision: int = 0
    refused_settings: int = 0
    # The detail in two parts, since most listings leave out the worker log and the race.
    summary_wire: bytes = b""
    log_wire: bytes = b""

    @classmethod
    def of(cls, detail: DeviceDetail) -> Self:
        log = DeviceDetail(
            worker_log=detail.worker_log, race=detail.race if detail.HasField("race") else None
        )
        summary = DeviceDetail()
        summary.CopyFrom(detail)
        summary.ClearField("worker_log")
        summary.ClearField("race")
        refused = sum(bool(setting.refusal) for setting in detail.settings)
        return cls(detail.applied_revision, refused, summary.SerializeToString(), log.SerializeToString())


NO_STATUS = StoredStatus()
NO_DETAIL = StoredDetail()


@dataclass(slots=True, eq=False)
class FleetDevice:
    """One device of the fleet: what its agent reported, what was decided for it, and its counts."""

    agent: Agent
    # A copy of the address in `facts`. Reading it from there would create a new string for each history
    # record.
    address: str
    facts: DeviceFacts

    # What the agent reported.
    status: StoredStatus = NO_STATUS
    detail: StoredDetail = NO_DETAIL
    reported_at: float = 0.0
    trend: Trend = field(default_factory=Trend)

    # The coordinator's decisions. A paused device has the pool that it would mine, and no connection.
    pool_names: tuple[str, ...] = ()
    pool: Pool | None = None
    connection: PoolConnection | None = None
    # Its agent's logins at the pool that it mines, and at earlier pools that it would rather mine.
    logins: tuple[PoolLogin, ...] = ()
    algorithm: str = ""
    # The last pool for each algorithm. Work that is reported after a move is booked to that pool.
    last_pools: dict[str, str] = field(default_factory=dict)
    directive: Directive | None = None
    # The revision of the desired state that first carried the present settings.
    settings_revision: int = 0
    idle_reason: str = ""
    leases: DeviceLeases = field(default_factory=DeviceLeases)
    targets: ReportTargets = field(default_factory=ReportTargets)

    totals: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    shares: Counter[str] = field(default_factory=Counter)
    restarts: int = 0
    energy_j: float | None = None
    # Verified work and share counts that are not yet in the history, by algorithm.
    unrecorded: dict[str, tuple[float, int]] = field(default_factory=dict)

    @property
    def is_mining(self) -> bool:
        return self.agent.stream is not None and self.status.state == DEVICE_STATE_MINING

    @property
    def rate(self) -> float:
        return self.status.rate if self.is_mining else 0.0

    def credit(self, algorithm: str, work: float) -> None:
        totals = self.totals[algorithm]
        totals.verified += work
        totals.proof_shares += 1
        totals.verified_rate.credit(work)
        earlier_work, earlier_shares = self.unrecorded.get(algorithm, (0.0, 0))
        self.unrecorded[algorithm] = (earlier_work + work, earlier_shares + 1)


@dataclass(slots=True)
class StreamState:
    """What has been sent on an agent's current stream, and what remains to be sent."""

    peer_address: str
    desired_changed: bool = True
    connections: tuple[PoolConnection, ...] = ()
    # The sequence number of the last job sent, by pool connection.
    sent_jobs: dict[int, int] = field(default_factory=dict)
    # When the job that is being written arrived from its pool, for timing its delivery. It is None for a
    # pool connection's first job on this stream, which may have arrived long before the agent did.
    job_arrived_at: float | None = None
    leases: list[agent_pb2.Lease] = field(default_factory=list)
    acknowledgements: list[int] = field(default_factory=list)
    verdicts: list[agent_pb2.ShareVerdict] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Agent:
    """An enrolled agent, whether or not it is connected."""

    name: str
    # When the agent connected or, if it is offline, when it was last heard from.
    since: float
    hello: agent_pb2.Hello = field(default_factory=agent_pb2.Hello)
    devices: dict[str, FleetDevice] = field(default_factory=dict)
    stream: StreamState | None = None
    # False for an offline agent that another coordinator now lists.
    is_listed: bool = True
    desired_revision: int = 0
    # A cache of each login template, filled in with this agent's name and labels.
    logins: dict[str, Login] = field(default_factory=dict)
    limits: AgentLimits = field(default_factory=AgentLimits)
    evictions: Evictions = field(default_factory=Evictions)
    # Maps the id of each recent pool share to whether it is in the database yet. The oldest comes first.
    pool_shares: dict[int, bool] = field(default_factory=dict)

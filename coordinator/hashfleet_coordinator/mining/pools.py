"""What the core knows of each pool, its connections and their jobs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from hashfleet_coordinator.mining.failover import PoolHealth
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pool_terms import PoolJob, PoolState
from hashfleet_coordinator.mining.records import DurationHistogram
from hashfleet_coordinator.mining.spaces import Space
from hashfleet_kernels.algorithm import Algorithm


@dataclass(frozen=True, slots=True)
class PoolSpec:
    """The part of a pool's configuration that the core needs. It holds no credential."""

    name: str
    url: str
    algorithm: Algorithm
    failback_after_s: float = 60
    max_connections: int = 1
    is_practice: bool = False


@dataclass(slots=True, eq=False)
class Job:
    connection: PoolConnection
    connection_id: int
    sequence: int
    terms: PoolJob
    space: Space
    space_id: int
    digest: str
    arrived_at: float
    # A ConnectResponse that holds just this job, serialised once for all agents.
    wire: bytes = b""
    superseded_at: float | None = None
    # Its shares are stale: a clean job has followed it, or its connection is gone.
    is_void: bool = False


@dataclass(slots=True, eq=False)
class PoolConnection:
    """One place for a connection to a pool. It is live while it has a job."""

    pool: Pool
    state: PoolState = PoolState.CONNECTING
    reason: str = ""
    job: Job | None = None
    # Not a set, whose order would differ from run to run.
    devices: dict[FleetDevice, None] = field(default_factory=dict)
    _fastest_first: list[Agent] | None = None

    @property
    def rate(self) -> float:
        return sum(device.rate for device in self.devices)

    def agents_fastest_first(self) -> list[Agent]:
        if self._fastest_first is None:
            rates: dict[Agent, float] = {}
            for device in self.devices:
                rates[device.agent] = rates.get(device.agent, 0.0) + device.status.rate
            self._fastest_first = sorted(rates, key=rates.__getitem__, reverse=True)
        return self._fastest_first

    def forget_order(self) -> None:
        self._fastest_first = None


@dataclass(slots=True, eq=False)
class Pool:
    spec: PoolSpec
    health: PoolHealth
    connections: list[PoolConnection] = field(default_factory=list)
    shares: Counter[str] = field(default_factory=Counter)
    blocks_submitted: int = 0
    best_share_difficulty: float = 0.0
    last_submit_latency_s: float | None = None
    submit_latency: DurationHistogram = field(default_factory=DurationHistogram)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def live_connections(self) -> list[PoolConnection]:
        return [connection for connection in self.connections if connection.job]

    @property
    def job(self) -> Job | None:
        return next((connection.job for connection in self.connections if connection.job), None)

    @property
    def algorithm(self) -> Algorithm:
        return job.terms.algorithm if (job := self.job) else self.spec.algorithm

    @property
    def state(self) -> PoolState:
        if self.job:
            return PoolState.LIVE
        # Only a coordinator that is stopping has no connection.
        return self.connections[0].state if self.connections else PoolState.DOWN

    @property
    def reason(self) -> str:
        return "" if self.job or not self.connections else self.connections[0].reason

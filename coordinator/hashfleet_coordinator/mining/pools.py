"""The core's state for each pool: its logins, their connections, and each connection's job."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from hashfleet_coordinator.mining.failover import PoolHealth
from hashfleet_coordinator.mining.logins import Login, LoginTemplate
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolJob, PoolState
from hashfleet_coordinator.mining.records import DurationHistogram
from hashfleet_coordinator.mining.spaces import Space
from hashfleet_kernels.algorithm import Algorithm

# A rig waits this long for its own login, before it shares another rig's connection or uses the next pool.
OWN_LOGIN_WAIT_S = 2
# s-nomp closes a connection after 600 s without a share, which can happen to a slow card that is mining.
_IDLE_AFTER_S = 300
# With these causes the pool may simply have no room for another connection.
NO_ROOM_CAUSES = (DisconnectCause.TURNED_AWAY, DisconnectCause.UNREACHABLE)
# With these causes the pool may be working, and object only to this login.
LOGIN_CAUSES = (DisconnectCause.TURNED_AWAY, DisconnectCause.LOGIN_FAILED)


@dataclass(frozen=True, slots=True)
class PoolSpec:
    """The part of a pool's configuration that the core needs. It holds no secret."""

    name: str
    url: str
    algorithm: Algorithm
    failback_after_s: float = 60
    # The cap on the whole pool's connections. None leaves only the cap for each login.
    max_connections: int | None = 1
    is_practice: bool = False
    # The `user` that is paid, with its placeholders. Empty for a node and for practice.
    login: str = ""
    # Characters that such a pool may drop from a worker name, so that two names become one.
    dropped_from_names: str = ""


@dataclass(slots=True, eq=False)
class Job:
    """A pool's job, with the keys and the extranonce space that the coordinator gave it."""

    connection: PoolConnection
    # Agents know a job by these two. The id changes each time that the connection is made again.
    connection_id: int
    sequence: int
    terms: PoolJob
    space: Space
    space_id: int
    digest: str
    arrived_at: float
    # A serialised ConnectResponse with only this job. The same bytes are sent to every agent.
    wire: bytes = b""
    superseded_at: float | None = None
    # True when its shares are stale, because a clean job followed it or its connection is gone.
    is_void: bool = False


@dataclass(slots=True, eq=False)
class PoolConnection:
    """One connection to a pool, which a client keeps making again. It is live while it has a job."""

    pool: Pool
    login: PoolLogin
    state: PoolState = PoolState.CONNECTING
    reason: str = ""
    # Why the last attempt ended. None while the connection is live, and before its first failure.
    cause: DisconnectCause | None = None
    job: Job | None = None
    # When it last went live or submitted a share.
    active_at: float = -inf
    # A dict serves as a set here and below, because a set's order would differ from run to run.
    devices: dict[FleetDevice, None] = field(default_factory=dict)
    _fastest_first: list[Agent] | None = None

    @property
    def rate(self) -> float:
        return sum(device.rate for device in self.devices)

    @property
    def expected_rate(self) -> float:
        """The rate, including that of devices which have been timed but do not mine yet."""
        return sum(each.status.rate for each in self.devices if each.status.algorithm == each.algorithm)

    def is_idle(self, now: float) -> bool:
        """Whether a pool would be right to close this connection as unused."""
        return now - self.active_at >= _IDLE_AFTER_S or not any(each.is_mining for each in self.devices)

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
class PoolLogin:
    """One distinct login at a pool, with its connections. A pool credits each connection to one worker."""

    user: str
    wallet: str
    connections: list[PoolConnection] = field(default_factory=list)
    # The devices that mine under this login, or would if it were live.
    devices: dict[FleetDevice, None] = field(default_factory=dict)
    # More than one when a single connection's submit limit is too low for the devices.
    connections_needed: int = 1
    # When its devices stop waiting for it to go live. None when they are not waiting.
    awaited_until: float | None = None
    unused_since: float = -inf
    turned_away_at: float = -inf
    # Set once this login has displaced another wallet at a full pool, so that a bad login cannot do so
    # repeatedly.
    has_displaced_another: bool = False

    @property
    def is_live(self) -> bool:
        return any(connection.job for connection in self.connections)

    @property
    def cause(self) -> DisconnectCause | None:
        return self.connections[0].cause if self.connections else None

    @property
    def reason(self) -> str:
        return self.connections[0].reason if self.connections else "the pool admits no more connections"

    @property
    def may_share(self) -> bool:
        """Whether the login lacks a connection only because the pool is full or its turn has not come.

        A rig that the pool refused must not share a connection, since its shares could get another rig
        refused too.
        """
        return self.cause is None or self.cause in NO_ROOM_CAUSES

    @property
    def is_refused(self) -> bool:
        return self.cause is DisconnectCause.LOGIN_FAILED

    def is_awaited(self, now: float) -> bool:
        """Whether a device should wait for this login, which is not live, to connect."""
        if self.cause in LOGIN_CAUSES:
            return False
        return not self.devices or (self.awaited_until is not None and now < self.awaited_until)


class Pool:
    """A pool or a node, with its connections and its counts since the coordinator started."""

    def __init__(self, spec: PoolSpec) -> None:
        self.connections: list[PoolConnection] = []
        self.live_connections: dict[PoolConnection, None] = {}
        self.live_by_wallet: dict[str, dict[PoolConnection, None]] = {}
        self.shares: Counter[str] = Counter()
        self.blocks_submitted = 0
        self.best_share_difficulty = 0.0
        self.last_submit_latency_s: float | None = None
        self.submit_latency = DurationHistogram()
        self.start_afresh(spec)

    def start_afresh(self, spec: PoolSpec) -> None:
        """Take new settings, and forget all but the counts. The pool must have no connection."""
        self.spec = spec
        self.template = LoginTemplate(spec.login)
        self.health = PoolHealth(spec.failback_after_s)
        self.logins: dict[str, PoolLogin] = {}
        # The number of connections that the pool was found to admit. None until it turns some away.
        self.observed_limit: int | None = None

    def login_of(self, agent: Agent) -> Login:
        """Return what the agent logs in as here, whether or not it has a connection."""
        login = agent.logins.get(self.spec.login)
        if login is None:
            login = agent.logins[self.spec.login] = self.template.fill(agent.name, agent.hello.labels)
        return login

    def worker_name_of(self, agent: Agent) -> str:
        return self.login_of(agent).worker_name

    def login_state(self, login: Login) -> PoolLogin:
        """Return the state of that login, which is added if it is new."""
        if login.user not in self.logins:
            self.logins[login.user] = PoolLogin(login.user, login.wallet)
        return self.logins[login.user]

    def note_live(self, connection: PoolConnection) -> None:
        self.live_connections[connection] = None
        self.live_by_wallet.setdefault(connection.login.wallet, {})[connection] = None

    def note_not_live(self, connection: PoolConnection) -> None:
        if connection in self.live_connections:
            wallet = connection.login.wallet
            del self.live_connections[connection], self.live_by_wallet[wallet][connection]
            if not self.live_by_wallet[wallet]:
                del self.live_by_wallet[wallet]

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def job(self) -> Job | None:
        return next((connection.job for connection in self.live_connections), None)

    @property
    def algorithm(self) -> Algorithm:
        return job.terms.algorithm if (job := self.job) else self.spec.algorithm

    @property
    def state(self) -> PoolState:
        if self.live_connections:
            return PoolState.LIVE
        if self.connections:
            return self.connections[0].state
        return PoolState.CONNECTING if self.template.is_per_agent else PoolState.DOWN

    @property
    def reason(self) -> str:
        if self.live_connections:
            return ""
        if self.connections:
            return self.connections[0].reason
        return "it logs in when the first rig connects" if self.template.is_per_agent else ""

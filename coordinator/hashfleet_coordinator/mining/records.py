"""What the core records: rows for the history, with times in Unix seconds, and latency histograms."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from hashfleet_coordinator.mining.pool_terms import Verdict


@dataclass(frozen=True, slots=True)
class ShareRecord:
    """The history record of a pool share. Its key is `hash`, and only a pending record can be updated."""

    # Big-endian, as is `target`.
    hash: bytes
    time: float
    agent: str
    # The address within the agent.
    device: str
    pool: str
    algorithm: str
    verdict: Verdict
    reason: str = ""
    pool_job_id: str = ""
    # When the share's job is no longer known, this is empty and `difficulty` is 0.
    target: bytes = b""
    # The hashes or solutions that a share at that target stands for.
    difficulty: float = 0.0
    is_block: bool = False
    latency_s: float | None = None


# Every status makes one, and a named tuple is several times quicker to make than a frozen dataclass.
class WorkRecord(NamedTuple):
    """What one device did since its previous record. The history sums these by the minute."""

    time: float
    agent: str
    device: str
    # The pool and the algorithm are empty while the device has no pool.
    pool: str
    algorithm: str
    # The time that this record covers, and the part of it spent mining.
    observed_s: float = 0.0
    mining_s: float = 0.0
    claimed_work: float = 0.0
    verified_work: float = 0.0
    proof_shares: int = 0
    wrong_results: int = 0
    energy_j: float | None = None
    temperature_c: float | None = None


class EventKind(StrEnum):
    COORDINATOR_STARTED = "coordinator-started"
    AGENT_JOINED = "agent-joined"
    AGENT_LEFT = "agent-left"
    AGENT_CUT_OFF = "agent-cut-off"
    AGENT_FORGOTTEN = "agent-forgotten"
    MINED_ALONE = "mined-alone"
    AGENT_REMOVED = "agent-removed"
    WORKER_CRASHED = "worker-crashed"
    WORKER_HUNG = "worker-hung"
    QUARANTINED = "quarantined"
    DEVICE_MISSING = "device-missing"
    XID = "xid"
    OVERHEATED = "overheated"
    SETTINGS_REAPPLIED = "settings-reapplied"
    POOL_UP = "pool-up"
    POOL_DOWN = "pool-down"
    FAILOVER = "failover"
    BLOCK = "block"
    OVERLAP_POSSIBLE = "overlap-possible"
    PROFILE_CHANGED = "profile-changed"
    CONFIG_CLASH = "config-clash"
    LOGIN_CHANGED = "login-changed"
    CANARY = "canary"
    PAUSED = "paused"
    RESUMED = "resumed"
    PROFIT_MOVED = "profit-moved"
    PROFIT_PAUSED = "profit-paused"
    PROFIT_RESUMED = "profit-resumed"
    RESTARTED = "restarted"
    TOKEN_CREATED = "token-created"
    REVOKED = "revoked"
    MEASURED = "measured"
    ARCHIVE_CHANGED = "archive-changed"
    UPGRADED = "upgraded"
    UPGRADE_FAILED = "upgrade-failed"


@dataclass(frozen=True, slots=True)
class EventRecord:
    time: float
    kind: EventKind
    message: str
    agent: str = ""
    device: str = ""
    pool: str = ""
    # The name of the token behind an operator's change.
    actor: str = ""


# The buckets are finest around 25 ms, where a job switch and a fan-out usually fall.
_BOUNDS_MS = (1, 2.5, 5, 10, 15, 20, 25, 30, 40, 50, 75, 100, 150, 250, 500, 1000, 2500, 5000, 10_000, inf)
BOUNDS_S = tuple(bound_ms / 1000 for bound_ms in _BOUNDS_MS)


@dataclass(slots=True)
class DurationHistogram:
    """Durations, counted into the buckets of BOUNDS_S."""

    # A bucket counts the durations above the previous bound and up to its own.
    counts: list[int] = field(default_factory=lambda: [0] * len(BOUNDS_S))
    total_s: float = 0.0

    def add(self, duration_s: float) -> None:
        # Ignore an invalid duration from an agent, since one NaN would ruin the total permanently.
        if 0 <= duration_s < inf:
            self.counts[bisect_left(BOUNDS_S, duration_s)] += 1
            self.total_s += duration_s


@dataclass(slots=True)
class LatencyHistograms:
    """How quickly jobs reach agents and devices."""

    # From a job's arrival until it is written to an agent's stream, once for each agent.
    job_fan_out: DurationHistogram = field(default_factory=DurationHistogram)
    # From a job's arrival at an agent until a device hashes it, by algorithm.
    job_switch: defaultdict[str, DurationHistogram] = field(
        default_factory=lambda: defaultdict(DurationHistogram)
    )

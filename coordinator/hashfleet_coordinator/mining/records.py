"""What the coordinator hands to its history. Times are Unix seconds."""

from dataclasses import dataclass
from enum import StrEnum

from hashfleet_coordinator.mining.pool_terms import Verdict


@dataclass(frozen=True, slots=True)
class ShareRecord:
    """A pool share. Its row is keyed by `hash`; a later record changes it only while it is pending."""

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
    # Empty, and the difficulty 0, when the share's job is no longer known.
    target: bytes = b""
    # The hashes or solutions that a share at that target stands for.
    difficulty: float = 0.0
    is_block: bool = False
    latency_s: float | None = None


@dataclass(frozen=True, slots=True)
class WorkRecord:
    """What one device did since its previous record. The history sums these by the minute."""

    time: float
    agent: str
    device: str
    # Both empty while the device has no pool.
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
    CANARY = "canary"
    PAUSED = "paused"
    RESUMED = "resumed"
    RESTARTED = "restarted"
    TOKEN_CREATED = "token-created"
    REVOKED = "revoked"
    MEASURED = "measured"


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

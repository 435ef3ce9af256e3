"""The values that pass between the core and a pool's client, whatever the dialect."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.work import Proof, Work


class PoolState(StrEnum):
    """The state of a pool, or of one connection to it."""

    CONNECTING = "connecting"
    # Logged in, with a job that is young enough.
    LIVE = "live"
    NOT_SYNCED = "not-synced"
    NO_PEERS = "no-peers"
    DOWN = "down"
    # The login was refused, the certificate is wrong, or many shares were rejected. It is retried slowly.
    REFUSED = "refused"


class DisconnectCause(Enum):
    """Why a connection has no job. The core decides from this whether the pool has failed."""

    # The pool closed a connection that had a job. Pools do that to idle connections.
    HANG_UP = auto()
    # The pool redirected the connection or forgot its login, and a new connection is on its way.
    RENEWAL = auto()
    # No connection could be made.
    UNREACHABLE = auto()
    # The pool closed the connection before it said anything, or said that it has too many.
    TURNED_AWAY = auto()
    # The pool refused this login, or hung up on it. Another login may work.
    LOGIN_FAILED = auto()
    # Anything else, such as a missed deadline, an old job or a broken protocol.
    FAULT = auto()


class Verdict(StrEnum):
    """What became of a pool share."""

    PENDING = "pending"
    ACCEPTED = "accepted"
    # Sent to a node that never answers.
    SUBMITTED = "submitted"
    REJECTED = "rejected"
    # Sent to a pool that should have answered and did not.
    UNANSWERED = "unanswered"
    STALE = "stale"
    DUPLICATE = "duplicate"
    INVALID = "invalid"
    # The share came from an earlier coordinator run, so its result is not known.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class PoolJob:
    """A job as a pool gave it."""

    pool_job_id: str
    algorithm: Algorithm
    work: Work
    # A hash equal to the target meets it. That holds for every target in Hashfleet.
    target: int
    # None when the pool does not tell the network's target.
    block_target: int | None
    # When true, shares of this connection's earlier jobs are now stale, and are not submitted.
    clean: bool
    max_age_s: float
    # When true, every share is a block.
    solo: bool = False
    # The submits a second that one connection takes. None for no limit.
    submits_per_s: float | None = None
    # Any other data that the dialect needs to submit a share of this job.
    context: object = None
    # The pool's own bytes, which `work`'s header already holds. Each value has its own narrow space.
    pool_extranonce: bytes = b""


@dataclass(frozen=True, slots=True)
class Submission:
    """A verified share, on its way to the pool that gave its job."""

    job: PoolJob
    # The proof's header holds the extranonce, nonce and time of the share.
    proof: Proof
    hash: int

    @property
    def is_block(self) -> bool:
        return self.job.block_target is not None and self.hash <= self.job.block_target


@dataclass(frozen=True, slots=True)
class Answer:
    """The result of submitting a share."""

    verdict: Verdict
    # The pool's own words, where it gave any.
    reason: str = ""
    # From sending to the reply. None when there was no reply.
    latency_s: float | None = None

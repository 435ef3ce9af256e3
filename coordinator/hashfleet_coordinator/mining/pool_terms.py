"""What passes between the core and a pool's client, whatever the dialect."""

from dataclasses import dataclass
from enum import StrEnum

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.work import Proof, Work


class PoolState(StrEnum):
    CONNECTING = "connecting"
    # Logged in, with a job that is young enough.
    LIVE = "live"
    NOT_SYNCED = "not-synced"
    NO_PEERS = "no-peers"
    DOWN = "down"
    # A refused login, a wrong pin or a run of rejects. Retried slowly.
    REFUSED = "refused"


class Verdict(StrEnum):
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
    # From an earlier coordinator run.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class PoolJob:
    pool_job_id: str
    algorithm: Algorithm
    work: Work
    # Inclusive, as every target is.
    target: int
    # None when the pool does not tell the network's target.
    block_target: int | None
    # Shares of this connection's earlier jobs are now stale, and are not submitted.
    clean: bool
    max_age_s: float
    # Every share is a block.
    solo: bool = False
    # The submits a second that one connection takes. None for no limit.
    max_submit_rate: float | None = None
    # Whatever else the dialect needs in order to submit a share of this job.
    context: object = None
    # Already in `work`'s header. A narrow space keeps one cursor for each of these.
    pool_extranonce: bytes = b""


@dataclass(frozen=True, slots=True)
class Submission:
    """A verified share, on its way to the pool that gave its job."""

    job: PoolJob
    # Its header holds the extranonce, nonce and time that the share was found with.
    proof: Proof
    hash: int

    @property
    def is_block(self) -> bool:
        return self.job.block_target is not None and self.hash <= self.job.block_target


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    # The pool's own words, where it gave any.
    reason: str = ""
    # From sending to the reply. None when there was no reply.
    latency_s: float | None = None

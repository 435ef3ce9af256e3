"""What is remembered about a pool from one connection to the next."""

from collections.abc import Iterable
from dataclasses import dataclass

from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_kernels.algorithm import Algorithm


@dataclass(frozen=True, slots=True)
class JobAge:
    """What identifies a job, and when the pool first sent it on any connection.

    A pool whose node is stuck goes on sending its last job. Mining that job earns nothing, so neither a
    repeat nor a new connection may make it young again.
    """

    pool_job_id: str
    # Both headers leave out the pool's extranonce, which differs from one connection to the next.
    header: bytes
    header_without_time: bytes
    # On the event loop's clock.
    first_seen: float

    @classmethod
    def of(cls, job: PoolJob, known: Iterable["JobAge | None"], now: float) -> "JobAge":
        """Return the age of a job that has just arrived, and that may repeat one of the `known` jobs."""
        work = job.work
        header = without_time = _without(work.header, job.pool_extranonce)
        if work.time.size:
            without_time = _without(work.time.write(work.header, bytes(work.time.size)), job.pool_extranonce)
        for earlier in known:
            # Some pools number jobs afresh on each connection, and a node renews the time in each reply.
            if earlier and (
                earlier.header == header
                or (earlier.pool_job_id == job.pool_job_id and earlier.header_without_time == without_time)
            ):
                now = min(now, earlier.first_seen)
        return cls(job.pool_job_id, header, without_time, now)


@dataclass(slots=True)
class PoolMemory:
    """What has been learnt about one pool. All its connections share this, and it outlasts them."""

    # Set by the first job. The URL and the algorithm are then known to be right, which narrows the advice.
    has_worked: bool = False
    newest_job: JobAge | None = None
    # The Equihash set and personalization that the pool last named.
    named_algorithm: Algorithm | None = None
    named_personalization: bytes = b""
    open_clients: int = 0


def _without(header: bytes, pool_extranonce: bytes) -> bytes:
    if not pool_extranonce:
        return header
    before, _, after = header.rpartition(pool_extranonce)
    return before + after

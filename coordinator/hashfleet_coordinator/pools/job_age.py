"""The age of a job, counted from when the pool first sent it on any connection.

A pool whose node is stuck goes on sending its last job. Mining that job earns nothing, so neither a repeat
nor a new connection may make it young again.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from hashfleet_coordinator.mining.pool_terms import PoolJob


@dataclass(frozen=True, slots=True)
class JobAge:
    """What identifies a job, and when it was first seen on the event loop's clock."""

    pool_job_id: str
    # Both headers leave out the pool's extranonce, which differs from one connection to the next.
    header: bytes
    header_without_time: bytes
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


def _without(header: bytes, pool_extranonce: bytes) -> bytes:
    if not pool_extranonce:
        return header
    before, _, after = header.rpartition(pool_extranonce)
    return before + after

"""The registry of jobs: each connection's current job, and the recent ones that a share may still name."""

from collections import deque
from itertools import count
from random import Random

from hashfleet_coordinator.mining.outgoing import job_wire
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_coordinator.mining.pools import Job, PoolConnection
from hashfleet_coordinator.mining.spaces import Spaces, header_digest
from hashfleet_proto.v1.agent_pb2 import JobKey

# Keep replaced jobs for late shares. Proof shares arrive up to a report interval late, and pool shares may be
# resent after a reconnect.
KEPT_AFTER_SUPERSEDED_S = 120
_MOST_SUPERSEDED = 20_000


class JobRegistry:
    """Numbers the jobs of one coordinator run, and finds a job by the key that a share carries."""

    def __init__(self, rng: Random) -> None:
        self.run = rng.getrandbits(64)
        self._spaces = Spaces(rng)
        self._connection_ids = count(1)
        self._jobs: dict[tuple[int, int], Job] = {}
        self._superseded: deque[Job] = deque()

    def find(self, key: JobKey) -> Job | None:
        return self._jobs.get((key.connection, key.sequence)) if key.run == self.run else None

    def add(self, connection: PoolConnection, terms: PoolJob, now: float, *, is_reissue: bool = False) -> Job:
        """Make this the connection's job. A connection that had no job gets a new id."""
        earlier = connection.job
        connection_id, sequence = (
            (earlier.connection_id, earlier.sequence + 1) if earlier else (next(self._connection_ids), 1)
        )
        self.retire(connection, now, void=terms.clean and not is_reissue)
        space, digest = self._spaces.for_job(terms), header_digest(terms.work)
        job = connection.job = Job(
            connection, connection_id, sequence, terms, space, space.admit(digest), digest, now
        )
        job.wire = job_wire(self.run, job)
        self._jobs[connection_id, sequence] = job
        return job

    def retire(self, connection: PoolConnection, now: float, *, void: bool) -> None:
        """Take the connection's job away. With `void`, shares of it and of all earlier jobs are stale."""
        job, connection.job = connection.job, None
        if not job:
            return
        job.superseded_at = now
        self._superseded.append(job)
        while void and job and not job.is_void:
            job.is_void = True
            job = self._jobs.get((job.connection_id, job.sequence - 1))
        self.forget_old(now)

    def forget_old(self, now: float) -> None:
        while self._superseded and (
            now - (self._superseded[0].superseded_at or 0) > KEPT_AFTER_SUPERSEDED_S
            or len(self._superseded) > _MOST_SUPERSEDED
        ):
            job = self._superseded.popleft()
            del self._jobs[job.connection_id, job.sequence]

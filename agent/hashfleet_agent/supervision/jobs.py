"""The jobs and leases that a coordinator sends, converted to a worker's messages."""

import math

from hashfleet_agent.worker.messages import Job, JobKey, Lease
from hashfleet_kernels.work import Span, Work
from hashfleet_proto.v1 import agent_pb2


class Dispatch:
    """The coordinator's orders that all devices share: a revision, and each pool connection's newest job."""

    def __init__(self) -> None:
        self.revision = 0
        # Why the agent is not connected to a coordinator. Empty while it is connected.
        self.link_trouble = "connecting to a coordinator"
        self._jobs: dict[int, Job] = {}

    def end_stream(self, reason: str) -> None:
        self.revision, self.link_trouble = 0, reason
        self._jobs.clear()

    def newest(self, connection: int) -> Job | None:
        return self._jobs.get(connection)

    def post(self, job: agent_pb2.Job, now: float) -> None:
        key = JobKey(job.key.run, job.key.connection, job.key.sequence)
        earlier = self._jobs.get(key.connection)
        extranonce, nonce, time = (Span(it.offset, it.size) for it in (job.extranonce, job.nonce, job.time))
        self._jobs[key.connection] = Job(
            key=key,
            pool=job.pool,
            algorithm=job.algorithm,
            work=Work(job.header, extranonce, nonce, time, job.personalization),
            target=int.from_bytes(job.target),
            space=job.space,
            arrived_at=now,
            expires_at=now + (job.max_age_s or math.inf),
            clean_sequence=key.sequence if job.clean or not earlier else earlier.clean_sequence,
        )

    def prune(self, assigned: set[int], now: float) -> None:
        """Forget expired jobs, except those of assigned connections, whose devices must say why they wait."""
        self._jobs = {
            connection: job
            for connection, job in self._jobs.items()
            if connection in assigned or now < job.expires_at
        }


def read_lease(lease: agent_pb2.Lease) -> Lease:
    return Lease(lease.id, lease.space, int.from_bytes(lease.first), int.from_bytes(lease.last) + 1)

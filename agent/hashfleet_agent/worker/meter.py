"""Counting a worker's work, and measuring what job changes cost it."""

from hashfleet_agent.worker.messages import Job, JobKey, Tally
from hashfleet_kernels.search.plan import LaunchResult

_JOBS_KEPT = 64


class Meter:
    """Adds a worker's launches up in `tally`."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._job: Job | None = None
        self._superseded_at: dict[JobKey, float] = {}
        self._last_hashed: JobKey | None = None
        # The next two fields are None while the device is idle.
        self._mining_since: float | None = None
        self._counted_until: float | None = None

    @property
    def is_mining(self) -> bool:
        return self._mining_since is not None

    def note_job(self, job: Job | None, now: float) -> None:
        old, self._job = self._job, job
        if job:
            self._superseded_at.pop(job.key, None)
        if old and (job is None or job.key != old.key):
            self._superseded_at[old.key] = job.arrived_at if job and job.arrived_at > old.arrived_at else now
            if len(self._superseded_at) > _JOBS_KEPT:
                del self._superseded_at[next(iter(self._superseded_at))]

    def note_mining(self, now: float) -> None:
        if self._mining_since is None:
            self._mining_since = self._counted_until = now

    def note_idle(self) -> None:
        self._mining_since = self._counted_until = None

    def note_launch(self, job: Job, result: LaunchResult, ended_at: float, stopping_s: float = 0.0) -> None:
        """Count a launch. Its end is seen a little late, so a job change's costs are estimates."""
        assert self._mining_since is not None
        assert self._counted_until is not None
        tally = self.tally
        tally.work += result.work_done
        tally.positions += result.positions_done
        tally.hits_lost += result.hits_lost
        tally.rows_dropped += result.rows_dropped
        # Time is counted together with the work done in it, so a rate is right however long launches are.
        tally.mining_s += ended_at - self._counted_until
        self._counted_until = ended_at
        # A launch that was stopped early does no work while its remaining slices are skipped.
        searching_s, searched_until = result.device_s - stopping_s, ended_at - stopping_s
        if (late_s := searched_until - self._superseded_at.get(job.key, ended_at)) > 0:
            tally.superseded_work += round(result.work_done * late_s / max(searching_s, late_s))
        if not result.positions_done:
            return
        # A job that arrived while the device was idle is no job switch.
        if job.key != self._last_hashed and job.arrived_at >= self._mining_since:
            tally.job_switch_s.append(max(ended_at - result.device_s - job.arrived_at, 0.0))
        self._last_hashed = job.key

    def take(self) -> Tally:
        tally, self.tally = self.tally, Tally()
        return tally

"""One attempt at a pool, in any dialect: its deadlines, its jobs and the verdicts on its shares."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Protocol

from hashfleet_coordinator.mining.pool_terms import (
    Answer,
    DisconnectCause,
    PoolJob,
    PoolState,
    Submission,
    Verdict,
)
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import (
    DialectConnection,
    PoolFailure,
    PoolTimeouts,
    Refusal,
    Throttled,
)
from hashfleet_coordinator.pools.memory import JobAge, PoolMemory
from hashfleet_coordinator.pools.redaction import redact
from hashfleet_coordinator.pools.submit_queue import QueuedShare, SubmitQueue
from hashfleet_coordinator.pools.urls import PoolUrl
from hashfleet_coordinator.pools.wire.sockets import explain, silence_advice

log = logging.getLogger(__name__)

# Stop after this many rejections in a row. dcrpool rejects 2.6% of good shares, so chance causes such a run
# only once in 10^15 shares.
REJECTS_TO_STOP = 10
UNANSWERED_TO_STOP = 5
CONNECTION_GONE = "the connection that gave its job is gone"

_MOST_IN_FLIGHT = 64
_MOST_ATTEMPTS = 3
_MOST_NOTES = 20


class PoolListener(Protocol):
    """The receiver of one client's news."""

    def job_arrived(self, job: PoolJob) -> None:
        """The connection is live, and this is its newest job."""

    def state_changed(self, state: PoolState, reason: str, cause: DisconnectCause) -> None:
        """The connection is not live, and all its jobs are void."""

    def fleet_rate(self) -> float:
        """Return the rate of the devices that mine this connection's jobs."""


class JobExpired(PoolFailure):
    def __init__(self, max_age_s: float) -> None:
        super().__init__(f"the pool has had no new job for {max_age_s:g} s; check it, or raise max_job_age")


@dataclass(slots=True)
class ClientMemory:
    """What one session leaves for the next session of the same client."""

    newest_job: JobAge | None = None
    # Set from the report that the pool's job is too old, until the pool sends a new job.
    expiry: JobExpired | None = None
    rejects_in_a_row: int = 0


@dataclass(frozen=True, slots=True)
class _Origin:
    """The `context` that the listener's copy of a job carries, to show which session announced the job."""

    # A reference to the session itself would keep it in memory for as long as its old jobs.
    connection_key: object
    job: PoolJob


class PoolSession:
    """Runs one connection from its start to its failure."""

    def __init__(
        self,
        config: PoolConfig,
        user: str,
        url: PoolUrl,
        timeouts: PoolTimeouts,
        listener: PoolListener,
        memory: PoolMemory,
        carried: ClientMemory,
    ) -> None:
        self.config = config
        self.user = user
        self.url = url
        self.timeouts = timeouts
        self.memory = memory
        self._listener = listener
        self._carried = carried
        self._loop = asyncio.get_running_loop()
        self._key = object()
        self._ended: asyncio.Future[PoolFailure] = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._watchdog: asyncio.TimerHandle | None = None
        self._queue = SubmitQueue()
        self._free_slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._in_flight: dict[int, QueuedShare] = {}
        self._unanswered = 0
        self._notes: dict[str, set[str]] = {}
        self._live_since: float | None = None
        self._got_expired_job = False
        self.newest_job: PoolJob | None = None

    @property
    def live_s(self) -> float:
        return 0 if self._live_since is None else self._loop.time() - self._live_since

    @property
    def has_had_job(self) -> bool:
        return self.newest_job is not None

    async def run(self) -> PoolFailure:
        """Serve until the connection fails. Every share has a verdict by the time this returns."""
        limit_s = self.timeouts.handshake_s
        no_connection = f"gave up after {limit_s:g} s of waiting for the connection; {silence_advice(self)}"
        self._fail_in(limit_s, PoolFailure(no_connection, cause=DisconnectCause.UNREACHABLE))
        self._start(self._serve())
        try:
            failure = await self._ended
            # Report the outdated job as the cause, however this connection ended.
            return (self._got_expired_job and self._carried.expiry) or failure
        finally:
            if self._watchdog:
                self._watchdog.cancel()
            for task in self._tasks:
                task.cancel()
            self._queue.drop_all(CONNECTION_GONE)
            for share in self._in_flight.values():
                share.resolve(Answer(Verdict.UNANSWERED, "the connection ended before the pool answered"))

    async def wait_closed(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def submit(self, submission: Submission, answer: asyncio.Future[Answer]) -> None:
        origin = submission.job.context
        if isinstance(origin, _Origin) and origin.connection_key is self._key and not self._ended.done():
            self._queue.put(QueuedShare(replace(submission, job=origin.job), answer))
        else:
            answer.set_result(Answer(Verdict.STALE, CONNECTION_GONE))

    def awaiting(self, step: str, advice: str = "", cause: DisconnectCause = DisconnectCause.FAULT) -> None:
        if self.newest_job or self._got_expired_job:
            # A job arrived before the handshake finished, so the job's age now sets the deadline.
            return
        limit_s = self.timeouts.handshake_s
        reason = f"gave up after {limit_s:g} s of waiting for {step}{advice and '; '}{advice}"
        self._fail_in(limit_s, PoolFailure(reason, cause=cause))

    def announce(self, job: PoolJob) -> None:
        if self._ended.done() or not self._check_age(job):
            return
        previous = self.newest_job
        if previous and job.clean and (previous.pool_job_id, previous.work) == (job.pool_job_id, job.work):
            job = replace(job, clean=False)
        if job.clean:
            self._queue.drop_all("a newer job came while it waited to be sent")
        self.newest_job, self.memory.has_worked = job, True
        self._live_since = self._live_since or self._loop.time()
        submits_per_s = self.config.max_submit_rate or job.submits_per_s
        self._queue.limit_rate(submits_per_s)
        shown_id = redact(job.pool_job_id, self.config)
        self._listener.job_arrived(
            replace(job, pool_job_id=shown_id, submits_per_s=submits_per_s, context=_Origin(self._key, job))
        )

    def _check_age(self, job: PoolJob) -> bool:
        """Set the deadline for the next new job. Return False if this job is already too old."""
        now, carried = self._loop.time(), self._carried
        age = JobAge.of(job, (carried.newest_job, self.memory.newest_job), now)
        carried.newest_job = self.memory.newest_job = age
        if (left_s := age.first_seen + job.max_age_s - now) > 0:
            carried.expiry, self._got_expired_job = None, False
            self._fail_in(left_s, JobExpired(job.max_age_s))
            return True
        if not carried.expiry:
            self.fail(JobExpired(job.max_age_s))
        elif not self._got_expired_job:
            # The pool is known to be down, so stay connected to hear of its next job at once.
            self._got_expired_job = True
            self._fail_in(job.max_age_s, carried.expiry)
        return False

    def fail(self, failure: PoolFailure) -> None:
        if not self._ended.done():
            self._ended.set_result(failure)

    def note(self, topic: str, text: str) -> None:
        text, noted = redact(text, self.config), self._notes.setdefault(topic, set())
        if text not in noted and len(noted) < _MOST_NOTES:
            noted.add(text)
            log.info("pool %s: %s: %s", self.config.name, topic, text)

    def fleet_rate(self) -> float:
        return self._listener.fleet_rate()

    def _fail_in(self, delay_s: float, failure: PoolFailure) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = self._loop.call_later(delay_s, self.fail, failure)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() or (error := task.exception()) is None:
            return
        if isinstance(error, PoolFailure):
            self.fail(error)
        elif isinstance(error, OSError):
            self.fail(explain(error, self))
        elif isinstance(error, ValueError):
            self.fail(PoolFailure(f"the pool broke the protocol: {error}; check the URL and the algorithm"))
        else:
            log.error("pool %s: internal error", self.config.name, exc_info=error)
            self.fail(PoolFailure(f"internal error ({type(error).__name__}); the log has the details"))

    async def _serve(self) -> None:
        module = import_module(f"{__package__}.dialects.{self.config.dialect.module}")
        connect: Callable[[PoolSession], DialectConnection] = module.CONNECTION
        connection = connect(self)
        self._start(self._send_shares(connection))
        await connection.serve()

    async def _send_shares(self, connection: DialectConnection) -> None:
        while await self._free_slots.acquire():
            share = await self._queue.take()
            self._in_flight[id(share)] = share
            self._start(self._send(connection, share))

    async def _send(self, connection: DialectConnection, share: QueuedShare) -> None:
        share.attempts += 1
        sent_at = self._loop.time()
        try:
            async with asyncio.timeout(self.timeouts.answer_s) as deadline:
                answer = await connection.send_share(share.submission)
        except Throttled as throttled:
            answer = Answer(Verdict.REJECTED, str(throttled))
            if share.attempts < _MOST_ATTEMPTS:
                self._finish_sending(share)
                self._queue.put_back(share)
                return
        except TimeoutError:
            if not deadline.expired():
                raise
            answer = Answer(Verdict.UNANSWERED, f"no answer within {self.timeouts.answer_s:g} s")
        replied = answer.verdict in (Verdict.ACCEPTED, Verdict.REJECTED, Verdict.STALE)
        latency_s = self._loop.time() - sent_at if replied else None
        self._finish_sending(share)
        share.resolve(Answer(answer.verdict, redact(answer.reason, self.config), latency_s))
        self._count(answer)

    def _finish_sending(self, share: QueuedShare) -> None:
        del self._in_flight[id(share)]
        self._free_slots.release()

    def _count(self, answer: Answer) -> None:
        self._unanswered = self._unanswered + 1 if answer.verdict is Verdict.UNANSWERED else 0
        if answer.verdict is Verdict.ACCEPTED:
            self._carried.rejects_in_a_row = 0
        elif answer.verdict is Verdict.REJECTED:
            self._carried.rejects_in_a_row += 1
        if self._carried.rejects_in_a_row >= REJECTS_TO_STOP:
            advice = "check the algorithm, the personalization and the network"
            self.fail(Refusal(f"{REJECTS_TO_STOP} shares in a row were rejected ({advice}): {answer.reason}"))
        elif self._unanswered >= UNANSWERED_TO_STOP:
            self.fail(PoolFailure(f"{UNANSWERED_TO_STOP} shares in a row were not answered"))

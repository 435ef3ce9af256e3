"""The life of one connection, whatever its dialect: deadlines, job ages and verdicts."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Protocol

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, PoolState, Submission, Verdict
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import Connection, PoolFailure, Refusal, Throttled, Timeouts
from hashfleet_coordinator.pools.redaction import redact
from hashfleet_coordinator.pools.submit_queue import QueuedShare, SubmitQueue
from hashfleet_coordinator.pools.urls import PoolUrl
from hashfleet_coordinator.pools.wire.sockets import explain
from hashfleet_kernels.work import Span

log = logging.getLogger(__name__)

# dcrpool rejects 2.6% of good shares, which gives a run this long once in 10^15 shares.
REJECTS_TO_STOP = 10
UNANSWERED_TO_STOP = 5
CONNECTION_GONE = "the connection that gave its job is gone"
# In every algorithm these bytes come from the chain, and hold no extranonce or time.
CHAIN_BYTES = Span(0, 32)

_MOST_IN_FLIGHT = 64
_MOST_ATTEMPTS = 3
_MOST_NOTES = 20

JobIdentity = tuple[str, bytes]


class PoolListener(Protocol):
    def job_arrived(self, job: PoolJob) -> None:
        """The connection is live, and this is its newest job."""

    def state_changed(self, state: PoolState, reason: str) -> None:
        """The connection is not live, and all its jobs are void."""

    def fleet_rate(self) -> float:
        """The work a second now done on this connection's jobs."""


class JobExpired(PoolFailure):
    def __init__(self, identity: JobIdentity, max_age_s: float) -> None:
        super().__init__(f"the pool has had no new job for {max_age_s:g} s; check it, or raise max_job_age")
        self.identity = identity


@dataclass(frozen=True, slots=True)
class _Origin:
    """The context of a job as the listener has it."""

    # Not the session itself, which an old job would keep alive.
    connection_key: object
    job: PoolJob


class PoolSession:
    def __init__(
        self,
        config: PoolConfig,
        url: PoolUrl,
        timing: Timeouts,
        listener: PoolListener,
        expired: JobExpired | None,
    ) -> None:
        self.config = config
        self.url = url
        self.timing = timing
        self._listener = listener
        self._expired = expired
        self._loop = asyncio.get_running_loop()
        self._key = object()
        self._ended: asyncio.Future[PoolFailure] = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._watchdog: asyncio.TimerHandle | None = None
        self._queue = SubmitQueue()
        self._free_slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._in_flight: dict[int, QueuedShare] = {}
        self._rejects = self._unanswered = 0
        self._notes: dict[str, set[str]] = {}
        self._live_since: float | None = None
        self.newest_job: PoolJob | None = None

    @property
    def live_s(self) -> float:
        return 0 if self._live_since is None else self._loop.time() - self._live_since

    async def run(self) -> PoolFailure:
        """Serve until the connection fails. Every share has its answer when this returns."""
        self.awaiting("the connection")
        self._start(self._serve())
        try:
            return await self._ended
        finally:
            if self._watchdog:
                self._watchdog.cancel()
            for task in self._tasks:
                task.cancel()
            self._queue.drop_all(CONNECTION_GONE)
            for ticket in self._in_flight.values():
                ticket.resolve(Answer(Verdict.UNANSWERED, "the connection ended before the pool answered"))

    async def wait_closed(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def submit(self, submission: Submission, answer: asyncio.Future[Answer]) -> None:
        origin = submission.job.context
        if isinstance(origin, _Origin) and origin.connection_key is self._key and not self._ended.done():
            self._queue.put(QueuedShare(replace(submission, job=origin.job), answer))
        else:
            answer.set_result(Answer(Verdict.STALE, CONNECTION_GONE))

    def awaiting(self, step: str) -> None:
        if self.newest_job:
            # The job overtook a reply, and its age is the deadline now.
            return
        limit_s = self.timing.handshake_s
        self._fail_in(limit_s, PoolFailure(f"gave up after {limit_s:g} s of waiting for {step}"))

    def announce(self, job: PoolJob) -> None:
        if self._ended.done():
            return
        identity, previous = _identity(job), self.newest_job
        if previous is None and self._expired and self._expired.identity == identity:
            # Connecting again does not make a stuck pool's job young.
            self._fail_in(job.max_age_s, self._expired)
            return
        if previous is None or _identity(previous) != identity:
            self._fail_in(job.max_age_s, JobExpired(identity, job.max_age_s))
        elif previous.work == job.work:
            job = replace(job, clean=False)
        if job.clean:
            self._queue.drop_all("a newer job came while it waited to be sent")
        self.newest_job = job
        self._live_since = self._live_since or self._loop.time()
        self._queue.pace.rate = rate = self.config.max_submit_rate or job.max_submit_rate
        shown_id = redact(job.pool_job_id, self.config)
        self._listener.job_arrived(
            replace(job, pool_job_id=shown_id, max_submit_rate=rate, context=_Origin(self._key, job))
        )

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
            self.fail(explain(error))
        elif isinstance(error, ValueError):
            self.fail(PoolFailure(f"the pool broke the protocol: {error}; check the URL and the algorithm"))
        else:
            log.error("pool %s: internal error", self.config.name, exc_info=error)
            self.fail(PoolFailure(f"internal error ({type(error).__name__}); the log has the details"))

    async def _serve(self) -> None:
        module = import_module(f"{__package__}.dialects.{self.config.dialect.module}")
        connect: Callable[[PoolSession], Connection] = module.CONNECTION
        connection = connect(self)
        self._start(self._send_shares(connection))
        await connection.serve()

    async def _send_shares(self, connection: Connection) -> None:
        while await self._free_slots.acquire():
            ticket = await self._queue.take()
            self._in_flight[id(ticket)] = ticket
            self._start(self._send(connection, ticket))

    async def _send(self, connection: Connection, ticket: QueuedShare) -> None:
        ticket.attempts += 1
        sent_at = self._loop.time()
        try:
            async with asyncio.timeout(self.timing.answer_s) as deadline:
                answer = await connection.send_share(ticket.submission)
        except Throttled as throttled:
            answer = Answer(Verdict.REJECTED, str(throttled))
            if ticket.attempts < _MOST_ATTEMPTS:
                self._land(ticket)
                self._queue.put_back(ticket)
                return
        except TimeoutError:
            if not deadline.expired():
                raise
            answer = Answer(Verdict.UNANSWERED, f"no answer within {self.timing.answer_s:g} s")
        replied = answer.verdict in (Verdict.ACCEPTED, Verdict.REJECTED, Verdict.STALE)
        latency_s = self._loop.time() - sent_at if replied else None
        self._land(ticket)
        ticket.resolve(Answer(answer.verdict, redact(answer.reason, self.config), latency_s))
        self._count(answer)

    def _land(self, ticket: QueuedShare) -> None:
        del self._in_flight[id(ticket)]
        self._free_slots.release()

    def _count(self, answer: Answer) -> None:
        self._unanswered = self._unanswered + 1 if answer.verdict is Verdict.UNANSWERED else 0
        if answer.verdict is Verdict.ACCEPTED:
            self._rejects = 0
        elif answer.verdict is Verdict.REJECTED:
            self._rejects += 1
        if self._rejects >= REJECTS_TO_STOP:
            advice = "check the algorithm, the personalization and the network"
            self.fail(Refusal(f"{REJECTS_TO_STOP} shares in a row were rejected ({advice}): {answer.reason}"))
        elif self._unanswered >= UNANSWERED_TO_STOP:
            self.fail(PoolFailure(f"{UNANSWERED_TO_STOP} shares in a row were not answered"))


def _identity(job: PoolJob) -> JobIdentity:
    return job.pool_job_id, CHAIN_BYTES.read(job.work.header)

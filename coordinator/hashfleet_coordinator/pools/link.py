"""Keeping one connection to a pool up, for as long as it is wanted."""

import asyncio
import logging
import random
from typing import NoReturn

from hashfleet_coordinator.mining.pool_terms import Answer, PoolState, Submission, Verdict
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import PoolFailure, Redirect, Timing
from hashfleet_coordinator.pools.redaction import redact
from hashfleet_coordinator.pools.session import CONNECTION_GONE, JobExpired, PoolListener, PoolSession

__all__ = ["PoolLink", "PoolListener", "Timing"]

log = logging.getLogger(__name__)

_DEFAULT_TIMING = Timing()


class Backoff:
    """Pauses that double, jittered so that a fleet's connections do not all return at once."""

    def __init__(self, shortest_s: float, longest_s: float) -> None:
        self._shortest_s = self._next_s = shortest_s
        self._longest_s = longest_s

    def pause_s(self, live_s: float) -> float:
        """A connection that was live for longer than the longest pause starts the doubling afresh."""
        pause_s = self._shortest_s if live_s > self._longest_s else self._next_s
        self._next_s = min(2 * pause_s, self._longest_s)
        return pause_s * random.uniform(0.5, 1)


class PoolLink:
    def __init__(self, config: PoolConfig, listener: PoolListener, timing: Timing = _DEFAULT_TIMING) -> None:
        self.config = config
        self._listener = listener
        self._timing = timing
        self._session: PoolSession | None = None
        self._reported: tuple[PoolState, str] | None = None

    async def run(self) -> NoReturn:
        """Only cancelling ends this. While it tries again, the last failure stays the reported state."""
        after_drop, after_refusal = Backoff(*self._timing.retry_s), Backoff(*self._timing.refused_retry_s)
        url, expired = self.config.url, None
        self._report(PoolState.CONNECTING, "")
        while True:
            self._session = session = PoolSession(self.config, url, self._timing, self._listener, expired)
            failure = await self._serve(session)
            if isinstance(failure, JobExpired):
                expired = failure
            elif session.newest_job:
                expired = None
            backoff = after_refusal if failure.state is PoolState.REFUSED else after_drop
            url, pause_s = self.config.url, backoff.pause_s(session.live_s)
            if isinstance(failure, Redirect):
                url, pause_s = failure.url, max(pause_s, failure.wait_s)
            await asyncio.sleep(pause_s)

    def submit(self, submission: Submission) -> asyncio.Future[Answer]:
        """Never blocks, and the future always gets a result."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if self._session:
            self._session.submit(submission, answer)
        else:
            answer.set_result(Answer(Verdict.STALE, CONNECTION_GONE))
        return answer

    async def _serve(self, session: PoolSession) -> PoolFailure:
        try:
            failure = await session.run()
            if session.newest_job:
                self._reported = None
            self._report(failure.state, redact(str(failure), self.config))
            return failure
        finally:
            await session.wait_closed()

    def _report(self, state: PoolState, reason: str) -> None:
        if self._reported == (state, reason):
            return
        self._reported = state, reason
        try:
            self._listener.state_changed(state, reason)
        except Exception:
            log.exception("pool %s: internal error", self.config.name)

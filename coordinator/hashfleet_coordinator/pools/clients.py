"""Keeping one connection to a pool up, for as long as it is wanted."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.policy import Policy
from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, PoolState, Submission, Verdict
from hashfleet_coordinator.mining.pools import PoolConnection, PoolSpec
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import PoolFailure, Redirect, Timeouts
from hashfleet_coordinator.pools.redaction import redact
from hashfleet_coordinator.pools.session import CONNECTION_GONE, JobExpired, PoolListener, PoolSession

log = logging.getLogger(__name__)

_DEFAULT_TIMING = Timeouts()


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


class PoolClient:
    def __init__(
        self, config: PoolConfig, listener: PoolListener, timing: Timeouts = _DEFAULT_TIMING
    ) -> None:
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


@dataclass(slots=True)
class _Listener:
    fleet: Fleet
    connection: PoolConnection
    # A cancelled client still reports its own end.
    is_open: bool = True

    def job_arrived(self, job: PoolJob) -> None:
        if self.is_open:
            self.fleet.job_arrived(self.connection, job, time.monotonic())

    def state_changed(self, state: PoolState, reason: str) -> None:
        if self.is_open:
            self.fleet.connection_changed(self.connection, state, reason, time.monotonic())

    def fleet_rate(self) -> float:
        # A device that has been timed counts before it mines, so the first job already suits it.
        return sum(
            device.status.rate
            for device in self.connection.devices
            if device.status.algorithm == device.algorithm
        )


class _Client(NamedTuple):
    client: PoolClient
    listener: _Listener
    task: asyncio.Task[None]


def _spec(config: PoolConfig) -> PoolSpec:
    return PoolSpec(
        name=config.name,
        url=config.display_url,
        algorithm=config.algorithm,
        failback_after_s=config.failback_after_s,
        max_connections=config.max_connections,
        is_practice=config.is_practice,
    )


class PoolClients:
    """The only holder of pool credentials."""

    fleet: Fleet

    def __init__(self) -> None:
        self._configs: Mapping[str, PoolConfig] = {}
        self._running: dict[PoolConnection, _Client] = {}
        self._unanswered: set[asyncio.Future[Answer]] = set()

    def configure(self, configs: Mapping[str, PoolConfig], policy: Policy) -> None:
        changed = [name for name, earlier in self._configs.items() if configs.get(name, earlier) != earlier]
        self._configs = configs
        self.fleet.configure(map(_spec, configs.values()), changed, policy, time.monotonic())

    def open(self, connection: PoolConnection) -> None:
        listener = _Listener(self.fleet, connection)
        client = PoolClient(self._configs[connection.pool.name], listener)
        self._running[connection] = _Client(client, listener, asyncio.create_task(client.run()))

    def close(self, connection: PoolConnection) -> None:
        if client := self._running.pop(connection, None):
            client.listener.is_open = False
            client.task.cancel()

    def submit(
        self, connection: PoolConnection, submission: Submission, on_answer: Callable[[Answer], None]
    ) -> None:
        if connection not in self._running:
            asyncio.get_running_loop().call_soon(
                on_answer, Answer(Verdict.STALE, "the coordinator was stopping")
            )
            return
        answer = self._running[connection].client.submit(submission)
        self._unanswered.add(answer)
        answer.add_done_callback(lambda _: on_answer(answer.result()))
        answer.add_done_callback(self._unanswered.discard)

    async def stop(self, grace_s: float) -> None:
        """Give the shares in flight a moment, then hang up."""
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=grace_s)
        tasks = [client.task for client in self._running.values()]
        for connection in list(self._running):
            self.close(connection)
        if tasks:
            await asyncio.wait(tasks, timeout=grace_s)

"""Pool clients: each keeps one connection to a pool up, for as long as the core wants it."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from hashfleet_coordinator.mining.effects import ConnectionListener
from hashfleet_coordinator.mining.pool_terms import (
    Answer,
    DisconnectCause,
    PoolJob,
    PoolState,
    Submission,
    Verdict,
)
from hashfleet_coordinator.mining.pools import PoolConnection
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import PoolFailure, PoolTimeouts, Redirect
from hashfleet_coordinator.pools.memory import PoolMemory
from hashfleet_coordinator.pools.redaction import redact
from hashfleet_coordinator.pools.session import (
    CONNECTION_GONE,
    ClientMemory,
    JobExpired,
    PoolListener,
    PoolSession,
)
from hashfleet_proto.pacing import Backoff, TokenBucket, jittered_s

log = logging.getLogger(__name__)

# The limit on new connections to one pool, so that a large fleet's restart does not look like an attack.
LOGIN_BURST = 10
LOGINS_PER_S = 20
# A client comes straight back after a hang-up or a redirect, unless the pool does that more often than this.
_QUICK_RETURNS = 10
_QUICK_RETURNS_PER_S = 0.5
_DEFAULT_TIMEOUTS = PoolTimeouts()


@dataclass(slots=True)
class ClientGroup:
    """What all the clients of one pool share."""

    config: PoolConfig
    timeouts: PoolTimeouts = _DEFAULT_TIMEOUTS
    memory: PoolMemory = field(default_factory=PoolMemory)
    _logins: TokenBucket = field(default_factory=lambda: TokenBucket(LOGIN_BURST, LOGINS_PER_S))
    _queue: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def wait_for_login_turn(self) -> None:
        clock = asyncio.get_running_loop().time
        async with self._queue:
            while not self._logins.spend(1, clock()):
                await asyncio.sleep(self._logins.wait_s(clock()))


class PoolClient:
    """Connects as one user, and connects again after each failure. `user` defaults to the configured one."""

    def __init__(self, group: ClientGroup, listener: PoolListener, user: str = "") -> None:
        self._group = group
        self._listener = listener
        self._user = user or group.config.user
        self._session: PoolSession | None = None
        self._carried = ClientMemory()
        self._reported: tuple[PoolState, str, DisconnectCause] | None = None
        self._after_drop = Backoff(*group.timeouts.retry_s)
        self._after_refusal = Backoff(*group.timeouts.refused_retry_s)
        self._quick_returns = TokenBucket(_QUICK_RETURNS, _QUICK_RETURNS_PER_S)

    async def run(self) -> NoReturn:
        """Run until cancelled. While the client tries again, its last failure stays the reported state."""
        group = self._group
        url = group.config.url
        group.memory.open_clients += 1
        try:
            while True:
                await group.wait_for_login_turn()
                self._session = session = PoolSession(
                    group.config, self._user, url, group.timeouts, self._listener, group.memory, self._carried
                )
                try:
                    failure = await session.run()
                    pause_s = self._handle_failure(session, failure)
                finally:
                    await session.wait_closed()
                url = failure.url if isinstance(failure, Redirect) else group.config.url
                await asyncio.sleep(pause_s)
        finally:
            group.memory.open_clients -= 1

    def submit(self, submission: Submission) -> asyncio.Future[Answer]:
        """Queue a share without blocking. The future always gets a result."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        if self._session:
            self._session.submit(submission, answer)
        else:
            answer.set_result(Answer(Verdict.STALE, CONNECTION_GONE))
        return answer

    def _handle_failure(self, session: PoolSession, failure: PoolFailure) -> float:
        """Report how a session ended, and return the pause before the next."""
        cause, had_job = failure.cause, session.has_had_job
        is_routine = cause is DisconnectCause.RENEWAL or (cause is DisconnectCause.HANG_UP and had_job)
        is_quick = is_routine and self._quick_returns.spend(1, asyncio.get_running_loop().time())
        if cause in (DisconnectCause.RENEWAL, DisconnectCause.HANG_UP) and not is_quick:
            # A pool that does nothing but redirect, or forget logins, must lose its devices.
            cause = DisconnectCause.HANG_UP if had_job else DisconnectCause.FAULT
        if failure.cause is not DisconnectCause.RENEWAL:
            # Count rejections across reconnects, so that a pool that forgets the login at every share is
            # abandoned.
            self._carried.rejects_in_a_row = 0
        if isinstance(failure, JobExpired):
            self._carried.expiry = failure
        if had_job:
            self._reported = None
        self._report(failure.state, redact(str(failure), self._group.config), cause)

        backoff = self._after_refusal if failure.state is PoolState.REFUSED else self._after_drop
        if is_quick or session.live_s > backoff.longest_s:
            backoff.reset()
        pause_s = 0 if cause is DisconnectCause.RENEWAL else jittered_s(backoff.next_delay_s())
        return max(pause_s, failure.wait_s if isinstance(failure, Redirect) else 0)

    def _report(self, state: PoolState, reason: str, cause: DisconnectCause) -> None:
        if self._reported == (state, reason, cause):
            return
        self._reported = state, reason, cause
        try:
            self._listener.state_changed(state, reason, cause)
        except Exception:
            log.exception("pool %s: internal error", self._group.config.name)


@dataclass(slots=True)
class _Relay:
    """Passes one client's news to the core."""

    core: ConnectionListener
    connection: PoolConnection
    # A cancelled client can still report, after the core has forgotten its connection.
    is_open: bool = True

    def job_arrived(self, job: PoolJob) -> None:
        if self.is_open:
            self.core.job_arrived(self.connection, job, time.monotonic())

    def state_changed(self, state: PoolState, reason: str, cause: DisconnectCause) -> None:
        if self.is_open:
            self.core.connection_changed(self.connection, state, reason, time.monotonic(), cause)

    def fleet_rate(self) -> float:
        return self.connection.expected_rate


class _Running(NamedTuple):
    client: PoolClient
    relay: _Relay
    task: asyncio.Task[None]


class PoolClients:
    """The core's `PoolConnections` edge: a client for each connection. Only this holds the pools' secrets."""

    def __init__(self) -> None:
        self._groups: dict[str, ClientGroup] = {}
        self._running: dict[PoolConnection, _Running] = {}
        self._unanswered: set[asyncio.Future[Answer]] = set()

    def set_configs(self, configs: Mapping[str, PoolConfig]) -> list[str]:
        """Use these settings for connections that open from now on. Return the pools that have changed."""
        earlier = self._groups
        changed = [name for name in configs if name in earlier and earlier[name].config != configs[name]]
        self._groups = {
            name: earlier[name] if name in earlier and name not in changed else ClientGroup(config)
            for name, config in configs.items()
        }
        return changed

    def open(self, connection: PoolConnection, listener: ConnectionListener) -> None:
        relay = _Relay(listener, connection)
        client = PoolClient(self._groups[connection.pool.name], relay, connection.login.user)
        self._running[connection] = _Running(client, relay, asyncio.create_task(client.run()))

    def close(self, connection: PoolConnection) -> None:
        if running := self._running.pop(connection, None):
            running.relay.is_open = False
            running.task.cancel()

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
        """Wait up to `grace_s` for the verdicts on sent shares, then disconnect."""
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=grace_s)
        tasks = [running.task for running in self._running.values()]
        for connection in list(self._running):
            self.close(connection)
        if tasks:
            await asyncio.wait(tasks, timeout=grace_s)

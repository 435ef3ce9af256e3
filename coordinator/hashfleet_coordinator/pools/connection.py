"""The interface between a dialect and the session that runs it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NoReturn, Protocol

from hashfleet_coordinator.mining.pool_terms import Answer, DisconnectCause, PoolJob, PoolState, Submission
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.memory import PoolMemory
from hashfleet_coordinator.pools.urls import PoolUrl
from hashfleet_proto.protocol import VERSION

USER_AGENT = f"hashfleet/{VERSION}"


@dataclass(frozen=True, slots=True)
class PoolTimeouts:
    """Every wait that a pool client makes, in seconds."""

    # The limit for each step before the first job. dcrd can take 5.5 s to give work.
    handshake_s: float = 15
    # A connection is pinged after this much silence, and is dead if it then stays silent for `pong_s`.
    ping_after_s: float = 2
    pong_s: float = 3
    # The limit for the verdict on a share.
    answer_s: float = 15
    poll_s: float = 1
    # The shortest and the longest pause before connecting again.
    retry_s: tuple[float, float] = (0.5, 10)
    refused_retry_s: tuple[float, float] = (60, 600)
    practice_job_s: float = 8

    @property
    def silence_s(self) -> float:
        return self.ping_after_s + self.pong_s


class PoolFailure(Exception):
    """An error that ends a connection. Its reason may quote the pool, since the client redacts it."""

    def __init__(
        self, reason: str, state: PoolState = PoolState.DOWN, cause: DisconnectCause = DisconnectCause.FAULT
    ) -> None:
        super().__init__(reason)
        self.state = state
        self.cause = cause


class Refusal(PoolFailure):
    """A failure that a quick retry would not mend, and that could get the address banned."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, PoolState.REFUSED, DisconnectCause.LOGIN_FAILED)


class Redirect(PoolFailure):
    """The pool's request to connect again, to `url`, after `wait_s`."""

    def __init__(self, url: PoolUrl, wait_s: float) -> None:
        reason = f"the pool asked for a new connection to {url}"
        super().__init__(reason, PoolState.CONNECTING, DisconnectCause.RENEWAL)
        self.url = url
        self.wait_s = wait_s


class Throttled(Exception):
    """The pool's rate limit turned a share away unexamined, so the share may be sent again."""


class Session(Protocol):
    """What a dialect may ask of the session that runs it."""

    config: PoolConfig
    # The configured `user`, with its placeholders filled in for this connection.
    user: str
    # After a redirect, this differs from the configured URL.
    url: PoolUrl
    timeouts: PoolTimeouts
    memory: PoolMemory

    @property
    def has_had_job(self) -> bool: ...

    def awaiting(self, step: str, advice: str = "", cause: DisconnectCause = DisconnectCause.FAULT) -> None:
        """Start the deadline of a handshake step. `step` completes the words "waiting for"."""

    def announce(self, job: PoolJob) -> None: ...

    def fail(self, failure: PoolFailure) -> None:
        """End the connection from a callback, where raising would not end it."""

    def note(self, topic: str, text: str) -> None:
        """Log something that the pool said or did. Each topic has its own limit on lines."""

    def fleet_rate(self) -> float: ...


class DialectConnection(ABC):
    """One network connection in one dialect. It is never reused."""

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    async def serve(self) -> NoReturn:
        """Connect, log in and announce jobs. A ValueError means that the pool broke the protocol."""

    @abstractmethod
    async def send_share(self, submission: Submission) -> Answer:
        """Send a share of a job that this connection announced. The caller limits the wait."""

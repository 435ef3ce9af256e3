"""What a dialect implements, and what it may ask of the session that runs it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NoReturn, Protocol

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, PoolState, Submission
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.urls import PoolUrl
from hashfleet_proto.protocol import VERSION

USER_AGENT = f"hashfleet/{VERSION}"


@dataclass(frozen=True, slots=True)
class Timeouts:
    """Every wait that a client makes, in seconds."""

    # For each step before the first job. dcrd can take 5.5 s to give work.
    handshake_s: float = 15
    # A connection is pinged after this much quiet, and is dead if it then stays quiet for `pong_s`.
    ping_after_s: float = 2
    pong_s: float = 3
    # For the verdict on a share.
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
    """Ends a connection. The reason may quote the pool, since the client redacts it."""

    def __init__(self, reason: str, state: PoolState = PoolState.DOWN) -> None:
        super().__init__(reason)
        self.state = state


class Refusal(PoolFailure):
    """Trying again soon will not help, and may get the address banned."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, PoolState.REFUSED)


class Redirect(PoolFailure):
    def __init__(self, url: PoolUrl, wait_s: float) -> None:
        super().__init__(f"the pool asked for a new connection to {url}", PoolState.CONNECTING)
        self.url = url
        self.wait_s = wait_s


class Throttled(Exception):
    """The pool's rate limit turned a share away unexamined, so it may be sent again."""


class Session(Protocol):
    config: PoolConfig
    # Differs from the configured one after a redirect.
    url: PoolUrl
    timing: Timeouts

    def awaiting(self, step: str) -> None:
        """Start the deadline of a handshake step, named so as to follow "waiting for"."""

    def announce(self, job: PoolJob) -> None: ...

    def fail(self, failure: PoolFailure) -> None:
        """End the connection, from where raising would not do so."""

    def note(self, topic: str, text: str) -> None:
        """Log something that the pool said or did. The limit is by topic, so chatter hides nothing else."""

    def fleet_rate(self) -> float: ...


class Connection(ABC):
    """One connection in one dialect. It is never reused."""

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    async def serve(self) -> NoReturn:
        """Connect, log in and announce jobs. A ValueError means that the pool broke the protocol."""

    @abstractmethod
    async def send_share(self, submission: Submission) -> Answer:
        """Send a share of a job that this connection announced. The caller bounds the wait."""

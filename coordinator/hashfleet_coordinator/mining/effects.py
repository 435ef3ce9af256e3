"""The interfaces through which the mining core asks for I/O. Their implementations are called edges.

No call blocks or calls back into the core before it returns. An edge reports later, to the listener that came
with the request.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.cursors import Reservation, ReservationRequest
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.pool_terms import Answer, DisconnectCause, PoolJob, PoolState, Submission
from hashfleet_coordinator.mining.pools import PoolConnection
from hashfleet_coordinator.mining.records import (
    EventKind,
    EventRecord,
    LatencyHistograms,
    ShareRecord,
    WorkRecord,
)
from hashfleet_coordinator.mining.spaces import NarrowSpace
from hashfleet_proto.protocol import MAX_TEXT_LENGTH


class Streams(Protocol):
    """The agents' gRPC streams."""

    def wake(self, agent: Agent) -> None:
        """Tell the agent's stream that `take_outgoing` has a message for it."""

    def end(self, agent: Agent, error: CoordinatorError) -> None: ...


class ConnectionListener(Protocol):
    def job_arrived(self, connection: PoolConnection, terms: PoolJob, now: float) -> None: ...

    def connection_changed(
        self, connection: PoolConnection, state: PoolState, reason: str, now: float, cause: DisconnectCause
    ) -> None: ...


class PoolConnections(Protocol):
    """The network connections to pools."""

    def open(self, connection: PoolConnection, listener: ConnectionListener) -> None: ...

    def close(self, connection: PoolConnection) -> None: ...

    def submit(
        self, connection: PoolConnection, submission: Submission, on_answer: Callable[[Answer], None]
    ) -> None: ...


class ReservationListener(Protocol):
    def reserved(self, space: NarrowSpace, reservation: Reservation, now: float) -> None: ...

    def reservation_failed(self, space: NarrowSpace, now: float) -> None: ...

    def overlap_possible(self, cause: str, now: float) -> None: ...


class Cursors(Protocol):
    """The stored cursors of narrow extranonce spaces."""

    def reserve(
        self, space: NarrowSpace, request: ReservationRequest, listener: ReservationListener
    ) -> None: ...


class History(Protocol):
    def share(self, record: ShareRecord, on_commit: Callable[[], None] | None = None) -> bool:
        """Return False if there is no room for the record just now."""

    def work(self, record: WorkRecord) -> None: ...

    def event(self, record: EventRecord) -> None: ...


@dataclass(slots=True)
class Effects:
    """All the edges of one core."""

    streams: Streams
    connections: PoolConnections
    cursors: Cursors
    history: History
    # The core's `now` is a monotonic clock. Adding this offset gives the Unix time that records carry.
    unix_offset: float = 0.0
    timings: LatencyHistograms = field(default_factory=LatencyHistograms)

    def event(self, now: float, kind: EventKind, message: str, **subject: str) -> None:
        self.history.event(EventRecord(now + self.unix_offset, kind, message[:MAX_TEXT_LENGTH], **subject))

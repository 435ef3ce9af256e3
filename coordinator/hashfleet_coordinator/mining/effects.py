"""What the core asks of the edges. No call blocks, and none calls back into the core before it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.cursors import ReservationRequest
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.pool_terms import Answer, Submission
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
    def wake(self, agent: Agent) -> None:
        """`outgoing` has something for this agent."""

    def end(self, agent: Agent, error: CoordinatorError) -> None: ...


class PoolConnections(Protocol):
    def open(self, connection: PoolConnection) -> None: ...

    def close(self, connection: PoolConnection) -> None: ...

    def submit(
        self, connection: PoolConnection, submission: Submission, on_answer: Callable[[Answer], None]
    ) -> None: ...


class Cursors(Protocol):
    def reserve(self, space: NarrowSpace, request: ReservationRequest) -> None:
        """Answered by `Fleet.reserved` or `Fleet.reservation_failed`."""


class History(Protocol):
    def share(self, record: ShareRecord, on_commit: Callable[[], None] | None = None) -> bool:
        """Return False if there is no room for the record just now."""

    def work(self, record: WorkRecord) -> None: ...

    def event(self, record: EventRecord) -> None: ...


@dataclass(slots=True)
class Effects:
    streams: Streams
    connections: PoolConnections
    cursors: Cursors
    history: History
    # The core's `now` never jumps. Adding this gives the Unix time that records carry.
    unix_offset: float = 0.0
    timings: LatencyHistograms = field(default_factory=LatencyHistograms)

    def event(self, now: float, kind: EventKind, message: str, **subject: str) -> None:
        self.history.event(EventRecord(now + self.unix_offset, kind, message[:MAX_TEXT_LENGTH], **subject))

"""Queues history records in memory, so that no caller waits, and commits them in batches."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import storable_time
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.history.retention import OrphanSweeper
from hashfleet_coordinator.history.work_sums import (
    MINUTE_S,
    PackedMinute,
    Series,
    WorkSums,
    pack_figures,
    storable_amount,
    unpack_figures,
)
from hashfleet_coordinator.history.writing import AgentLabels, BatchWriter, Record
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind, EventRecord, ShareRecord, WorkRecord

log = logging.getLogger(__name__)
_event_log = logging.getLogger("hashfleet_coordinator")

# The most shares, events and minutes of work in one batch.
# Fewer minutes fit, because each is written to both `work_minutes` and `work_hours`.
_BATCH_LIMITS = (500, 500, 250)
# With up to this many series, the current minute is written every few seconds. With more, only when it ends.
_EAGER_SERIES = 200


@dataclass(frozen=True, slots=True)
class RecorderLimits:
    """Each queue has its own bound, so that a flood of events or work records cannot push out shares."""

    shares: int = 100_000
    events: int = 20_000
    minutes_of_work: int = 150_000
    # The least time between commits, while there is no backlog.
    commit_interval_s: float = 0.1
    retry_interval_s: float = 1.0
    eager_interval_s: float = 3.0
    heartbeat_s: float = 10.0
    dead_after_s: float = 60.0
    # A flush gives up when no batch has been committed for this long.
    flush_timeout_s: float = 2.0


class _Entry(NamedTuple):
    record: Record
    queued_at: float
    on_commit: Callable[[], object] | None = None


class _Batch(NamedTuple):
    number: int
    entries: list[_Entry]


class _ClosedMinutes:
    """The queue of finished minutes of work. It makes each entry only when that is taken.

    A large fleet's minute ends all at once, and its entries would take megabytes.
    """

    def __init__(self) -> None:
        # Each minute's start, its figures by series, and when it was queued. Each has at least one series.
        self._minutes: deque[tuple[int, dict[Series, bytes], float]] = deque()

    def __len__(self) -> int:
        return sum(len(by_series) for _, by_series, _ in self._minutes)

    @property
    def oldest_queued_at(self) -> float:
        return self._minutes[0][2] if self._minutes else inf

    def add(self, start: int, by_series: dict[Series, bytes]) -> None:
        if by_series:
            self._minutes.append((start, by_series, time.monotonic()))

    def popleft(self) -> _Entry:
        start, by_series, queued_at = self._minutes[0]
        entry = _Entry(PackedMinute(start, *by_series.popitem()), queued_at)
        if not by_series:
            self._minutes.popleft()
        return entry


class Recorder:
    """The history's write queue. Call every method on the event loop."""

    def __init__(self, database: Database, limits: RecorderLimits | None = None) -> None:
        # Records lost to a full queue, or refused by the database.
        self.dropped = 0
        # Why records cannot be written now. Empty when writing works.
        self.problem = ""
        self._database = database
        self._limits = limits = limits or RecorderLimits()
        run_id = secrets.randbits(63)
        self._writer = BatchWriter(database, run_id)
        self._sweeper = OrphanSweeper(run_id, limits.dead_after_s if database.is_shared else 0)
        self._shares: deque[_Entry] = deque()
        self._events: deque[_Entry] = deque(maxlen=limits.events)
        self._minutes = _ClosedMinutes()
        self._queues: tuple[deque[_Entry] | _ClosedMinutes, ...] = (self._shares, self._events, self._minutes)
        # The figures of a `PackedMinute`, by its start and its series.
        self._open_minutes: dict[int, dict[Series, bytes]] = {}
        # A batch keeps its number until it commits, so the database can skip a retry that it already has.
        self._batches: deque[_Batch] = deque()
        self._batch_number = 0
        self._committing = asyncio.Lock()
        self._committed_at = 0.0
        self._is_overflowing = False
        # The hashes of the shares that were queued as pending and have no verdict yet.
        self._awaiting_verdict: set[bytes] = set()

    def share(self, record: ShareRecord, on_commit: Callable[[], object] | None = None) -> bool:
        """Queue a share's row. If the queue is full, return False and never call `on_commit`."""
        # Always admit the verdict for a queued pending row, or that row would stay pending for ever.
        if record.verdict is not Verdict.PENDING and record.hash in self._awaiting_verdict:
            self._awaiting_verdict.remove(record.hash)
        elif len(self._shares) >= self._limits.shares:
            self._note_dropped()
            return False
        elif record.verdict is Verdict.PENDING:
            self._awaiting_verdict.add(record.hash)
        self._shares.append(_Entry(record, time.monotonic(), on_commit))
        return True

    def event(self, record: EventRecord) -> None:
        self._enqueue_event(record)

    def labels(self, agent: str, labels: Mapping[str, str]) -> None:
        """Store an agent's latest labels, which choose its electricity prices even after it is forgotten."""
        self._enqueue_event(AgentLabels(agent, dict(labels)))

    def work(self, record: WorkRecord) -> None:
        moment = storable_time(record.time)
        series = Series(record.agent, record.device, record.pool, record.algorithm)
        start = int(moment // MINUTE_S) * MINUTE_S
        if figures := self._open_minutes.get(start, {}).get(series):
            began, sums = unpack_figures(figures)
        else:
            if self._open_sums >= self._limits.minutes_of_work:
                self._close_minutes()
            began = storable_time(moment - storable_amount(record.observed_s))
            sums = WorkSums()
        sums.add_record(record)
        self._open_minutes.setdefault(start, {})[series] = pack_figures(began, sums)

    @property
    def _open_sums(self) -> int:
        return sum(map(len, self._open_minutes.values()))

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues)) + sum(len(batch.entries) for batch in self._batches)

    @property
    def lag_s(self) -> float:
        """How long the oldest queued record has waited."""
        waiting = [queue[0] for queue in (self._shares, self._events) if queue]
        waiting += [entry for batch in self._batches for entry in batch.entries]
        now = time.monotonic()
        return now - min(now, self._minutes.oldest_queued_at, *(entry.queued_at for entry in waiting))

    async def run(self) -> None:
        """Write until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_committing())
            tasks.create_task(self._keep_closing_minutes())
            tasks.create_task(self._keep_heartbeat())

    async def flush(self) -> None:
        """Write everything now, however long that takes. If the database stalls, give up and log the loss."""
        self._close_minutes()
        self._committed_at = time.monotonic()
        writing = asyncio.create_task(self._commit_all())
        try:
            while not writing.done():
                left_s = self._committed_at + self._limits.flush_timeout_s - time.monotonic()
                if left_s <= 0:
                    break
                await asyncio.wait([writing], timeout=left_s)
        finally:
            if not writing.cancel():
                writing.result()
        if self.queued:
            cause = self.problem or "the database does not answer"
            log.warning("%d history records are not written: %s", self.queued, cause)

    def _enqueue_event(self, record: EventRecord | AgentLabels) -> None:
        if len(self._events) == self._events.maxlen:
            self._note_dropped()
        else:
            self._events.append(_Entry(record, time.monotonic()))

    def _note_dropped(self) -> None:
        self.dropped += 1
        if not self._is_overflowing:
            self._is_overflowing = True
            log.error("the history's queue is full, so new records are dropped until the database catches up")

    def _close_minutes(self) -> None:
        for start, by_series in self._open_minutes.items():
            room = max(self._limits.minutes_of_work - len(self._minutes), 0)
            while len(by_series) > room:
                by_series.popitem()
                self._note_dropped()
            self._minutes.add(start, by_series)
        self._open_minutes = {}

    async def _keep_closing_minutes(self) -> None:
        while True:
            to_next_minute_s = MINUTE_S - time.time() % MINUTE_S
            await asyncio.sleep(min(to_next_minute_s, self._limits.eager_interval_s))
            is_eager = self._open_sums <= _EAGER_SERIES and not self.problem
            oldest_start = next(iter(self._open_minutes), 0)
            if is_eager or not 0 <= time.time() - oldest_start < MINUTE_S:
                self._close_minutes()

    async def _keep_heartbeat(self) -> None:
        while True:
            if not self._batches:
                self._add_batch([])
            try:
                await self._database.run(lambda connection: self._sweeper.sweep(connection, time.monotonic()))
            except DatabaseUnavailable:
                self._sweeper.start_over()
            await asyncio.sleep(self._limits.heartbeat_s)

    async def _keep_committing(self) -> None:
        while True:
            await self._commit_all()
            await asyncio.sleep(
                self._limits.retry_interval_s if self.problem else self._limits.commit_interval_s
            )

    def _add_batch(self, entries: list[_Entry]) -> None:
        self._batch_number += 1
        self._batches.append(_Batch(self._batch_number, entries))

    async def _commit_all(self) -> None:
        """Commit everything that is queued now. On failure, store the reason in `problem`."""
        async with self._committing:
            wanted = self.queued
            while self._batches or (wanted > 0 and any(self._queues)):
                if not self._batches:
                    self._add_batch(
                        [
                            queue.popleft()
                            for queue, most in zip(self._queues, _BATCH_LIMITS, strict=True)
                            for _ in range(min(len(queue), most))
                        ]
                    )
                try:
                    wanted -= await self._commit_first_batch()
                except DatabaseUnavailable as error:
                    if not self.problem:
                        log.warning("%s; the history is queued meanwhile", error)
                    self.problem = str(error)
                    return
            self._is_overflowing = False

    async def _commit_first_batch(self) -> int:
        number, entries = self._batches[0]
        write = partial(self._writer.write, number=number, records=[entry.record for entry in entries])
        try:
            self._writer.remember(await self._database.run(write))
        except DatabaseUnavailable:
            raise
        except Exception as error:
            self._isolate_refused_record(error)
            return 0
        self._batches.popleft()
        self._committed_at = time.monotonic()
        if self.problem:
            log.info("the database can be written again")
            self.problem = ""
        for entry in entries:
            if entry.on_commit:
                _call(entry.on_commit)
        return len(entries)

    def _isolate_refused_record(self, error: Exception) -> None:
        """Split the first batch in two or, if it is a single record, drop that record."""
        entries, *later = (batch.entries for batch in self._batches)
        self._batches.clear()
        if len(entries) > 1:
            middle = len(entries) // 2
            later = [entries[:middle], entries[middle:], *later]
        else:
            self.dropped += len(entries)
            log.error("the history dropped a record that cannot be stored: %s", str(error).partition("\n")[0])
        for part in later:
            self._add_batch(part)


def _call(on_commit: Callable[[], object]) -> None:
    try:
        on_commit()
    except Exception:
        log.exception("a share's acknowledgement failed")


_WARNINGS = {
    EventKind.AGENT_CUT_OFF,
    EventKind.WORKER_CRASHED,
    EventKind.WORKER_HUNG,
    EventKind.QUARANTINED,
    EventKind.DEVICE_MISSING,
    EventKind.XID,
    EventKind.OVERHEATED,
    EventKind.POOL_DOWN,
    EventKind.OVERLAP_POSSIBLE,
    EventKind.CONFIG_CLASH,
    EventKind.LOGIN_CHANGED,
    EventKind.UPGRADE_FAILED,
}


class Journal(Recorder):
    """A recorder that also writes each event to the log."""

    def event(self, record: EventRecord) -> None:
        _event_log.log(logging.WARNING if record.kind in _WARNINGS else logging.INFO, "%s", record.message)
        super().event(record)

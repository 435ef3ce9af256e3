"""Runs the notifications on the leader: it feeds the decisions, and carries out what they say."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.config.fleetfile.notifications import NotificationTarget
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.errors import DatabaseUnavailable, NotFound
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.notifications import delivery, messages
from hashfleet_coordinator.notifications.decisions import Observation, TargetState, start_of
from hashfleet_coordinator.notifications.store import NotificationState, StateStore
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_coordinator.queries.kinds import ProblemKind
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.profit import ProfitQuery
from hashfleet_coordinator.queries.snapshot import Earning, FleetSnapshot
from hashfleet_proto.v1.earnings_pb2 import EarningsTotals, SumEarningsRequest
from hashfleet_proto.v1.history_pb2 import EventCursor, FollowEventsRequest, ListEventsRequest

log = logging.getLogger(__name__)

HEARTBEAT_FAILED = ProblemKind(
    "heartbeat-failed",
    Severity.WARNING,
    "Check the target's heartbeat_url, then run `coordinatorctl notify test`. Until it works, the outside"
    " service takes this coordinator for dead.",
)

_STEP_S = 0.5
_BLOCKS_STEP_S = 2
_SUMMARY_STEP_S = 10
_HEARTBEAT_S = 60
_HEARTBEAT_FAILURES_TO_PROBLEM = 2
# A large fleet's snapshot can be a minute old. A much older one means that the coordinator is stuck.
_FRESH_SNAPSHOT_S = 180
# How long a coordinator that is stopping waits for the messages that are on their way.
_STOP_GRACE_S = 10


@dataclass(slots=True)
class _Heartbeat:
    # By the monotonic clock.
    called_at: float = float("-inf")
    failures: int = 0
    last_failure: str = ""


class TargetReport(NamedTuple):
    """The result of trying one URL."""

    name: str
    # "message" or "heartbeat".
    kind: str
    # Empty if it worked.
    failure: str
    took_s: float


class Notifier:
    """Sends the fleet's messages and heartbeats. With no target it does nothing."""

    def __init__(
        self,
        database: Database,
        targets: Callable[[], Mapping[str, NotificationTarget]],
        fleet: Callable[[], FleetSnapshot],
        history: HistoryQueries,
        earnings: Callable[[SumEarningsRequest], AsyncIterator[list[EarningsTotals]]],
        is_leader: IsLeader,
    ) -> None:
        """`fleet` returns the newest snapshot, without waiting."""
        self._store = StateStore(database)
        self._targets = targets
        self._fleet = fleet
        self._history = history
        self._earnings = earnings
        self._is_leader = is_leader
        # None while another coordinator leads.
        self._watching_since: float | None = None
        self._observed: FleetSnapshot | None = None
        self._has_led = self._is_stopping = False
        # The sends and heartbeats that are on their way, by kind and target.
        self._calls: dict[tuple[str, str], asyncio.Task[None]] = {}
        # By target and URL.
        self._heartbeats: dict[tuple[str, str], _Heartbeat] = {}
        self._testing = asyncio.Lock()

    def problems(self) -> Iterator[Problem]:
        if not self._is_in_charge():
            return
        for name, state in self._states().items():
            yield from state.problems(name)
        for (name, _), heartbeat in self._heartbeats.items():
            if heartbeat.failures >= _HEARTBEAT_FAILURES_TO_PROBLEM:
                message = f"the heartbeat does not reach notification target {name}: {heartbeat.last_failure}"
                yield HEARTBEAT_FAILED.problem(message, subject=name)

    async def run(self) -> None:
        """Run until cancelled. The steps are apart so that a slow query in one cannot delay the others."""
        steps = (
            (self._follow_problems, _STEP_S),
            (self._start_heartbeats, _STEP_S),
            (self._follow_blocks, _BLOCKS_STEP_S),
            (self._summarize, _SUMMARY_STEP_S),
        )
        try:
            await asyncio.gather(*(self._repeat(step, interval_s) for step, interval_s in steps))
        finally:
            for call in self._calls.values():
                call.cancel()

    async def finish(self) -> None:
        """Start no new send, and wait for those on their way, so that a restart does not repeat them."""
        self._is_stopping = True
        if sends := [call for (kind, _), call in self._calls.items() if kind == "message"]:
            await asyncio.wait(sends, timeout=_STOP_GRACE_S)

    async def test(self, name: str = "") -> list[TargetReport]:
        """Try each URL of one target, or of all, from this coordinator. Raises NotFound."""
        if not (targets := self._targets()):
            raise NotFound(
                "there is no target; add `notifications` to the fleet file (docs/notifications.md)"
            )
        if name and name not in targets:
            raise NotFound(f"{shown(name)} is not a notification target; {nearest(name, targets)}")

        async def report(name: str, kind: str, call: Awaitable[str]) -> TargetReport:
            started = time.monotonic()
            return TargetReport(name, kind, await call, time.monotonic() - started)

        # Tests take turns, which bounds the number of processes.
        async with self._testing:
            tries = []
            for each, target in ({name: targets[name]} if name else targets).items():
                if target.url:
                    tries.append(report(each, "message", delivery.send(target.url, *messages.for_test(each))))
                if target.heartbeat_url:
                    tries.append(report(each, "heartbeat", delivery.call_heartbeat(target.heartbeat_url)))
            return await asyncio.gather(*tries)

    def _is_in_charge(self) -> bool:
        """Only the leader sends. While no coordinator can reach the database, the last leader continues."""
        if self._is_leader():
            return True
        views = self._fleet().coordinators
        return self._has_led and all(each.problem and each.HasField("started") for each in views)

    def _states(self) -> Mapping[str, TargetState]:
        return self._store.state.targets if self._store.state else {}

    async def _repeat(self, step: Callable[[], Awaitable[None]], interval_s: float) -> None:
        while True:
            if not self._is_stopping:
                await _guarded(step())
            await asyncio.sleep(interval_s)

    def _start(self, kind: str, name: str, call: Coroutine[None, None, None]) -> None:
        task = self._calls[kind, name] = asyncio.create_task(_guarded(call))
        task.add_done_callback(lambda _: self._calls.pop((kind, name)))

    async def _follow_problems(self) -> None:
        if not self._is_in_charge():
            self._watching_since = None
            if self._has_led:
                # Store what was sent during a database outage. Once that succeeds, another coordinator can
                # take over.
                await self._store.change(lambda _: None)
                self._has_led = not self._store.is_reachable
            return
        self._has_led, self._watching_since = True, self._watching_since or time.time()
        targets = {name: target for name, target in self._targets().items() if target.url}
        if not targets and self._store.state and not self._states():
            return
        fleet = self._fleet()
        if (fleet is not self._observed and fleet.taken_at) or self._states().keys() != targets.keys():
            seen = Observation(fleet, self._watching_since)
            await self._store.change(lambda state: _observe(state, targets, seen))
            self._observed = fleet
        for name, state in self._states().items():
            is_free = ("message", name) not in self._calls and not self._is_stopping
            if is_free and name in targets and state.can_send(time.time()):
                self._start("message", name, self._send(name, targets[name].url or ""))

    async def _send(self, name: str, url: str) -> None:
        def claim(state: NotificationState) -> tuple[int, messages.Message] | None:
            return state.targets[name].claim(time.time()) if name in state.targets else None

        if not (claimed := await self._store.change(claim)):
            return
        number, message = claimed
        failure = await delivery.send(url, *message)

        def record(state: NotificationState) -> None:
            if name in state.targets:
                state.targets[name].note_outcome(number, failure, time.time())

        # This is stored even if another coordinator has begun to lead, so that it does not send a repeat.
        await self._store.change(record)
        if failure:
            log.warning("a message for notification target %s will be tried again: %s", name, failure)
        else:
            log.info("sent to notification target %s: %s", name, message.title)

    async def _follow_blocks(self) -> None:
        has_more = True
        while has_more and self._watching_since and self._store.state and self._states():
            has_more = await self._read_blocks(self._store.state.cursor)

    async def _read_blocks(self, cursor: tuple[int, list[int]] | None) -> bool:
        """Pass on the blocks in the next page of events. Return whether there is another page."""
        request = FollowEventsRequest(
            events=ListEventsRequest(kind=EventKind.BLOCK),
            cursor=EventCursor(last_id=cursor[0], missing_ids=cursor[1]) if cursor else None,
        )
        page = await self._history.follow_events(request)
        moved = (page.cursor.last_id, list(page.cursor.missing_ids))

        def note(state: NotificationState) -> None:
            if state.cursor == cursor and state.targets:
                state.cursor = moved
                for target in state.targets.values():
                    target.note_blocks(f"Pool {event.pool}: {event.message}" for event in page.events)

        if moved != cursor:
            await self._store.change(note)
        return page.has_more

    async def _summarize(self) -> None:
        for name, target in self._targets().items() if self._watching_since else ():
            await self._summarize_for(name, target)

    async def _summarize_for(self, name: str, target: NotificationTarget) -> None:
        now, state = time.time(), self._states().get(name)
        if not (state and (days := state.days_to_summarize(target, now))):
            return
        # Just after a start, the summary would say that no device is mining.
        if Observation(self._fleet(), self._watching_since or now).is_settling:
            return
        since, until = (start_of(day, target).isoformat() for day in days)
        request = ProfitQuery.parse(since=since, until=until).past_request()
        totals = [each async for page in self._earnings(request) for each in page]
        summary = messages.daily_summary(*days, totals[0] if totals else None, self._fleet())

        def queue(state: NotificationState) -> None:
            if name in state.targets:
                state.targets[name].queue_summary(target, summary, now)

        await self._store.change(queue)

    async def _start_heartbeats(self) -> None:
        urls = [(name, each.heartbeat_url) for name, each in self._targets().items() if each.heartbeat_url]
        self._heartbeats = {key: self._heartbeats.get(key, _Heartbeat()) for key in urls}
        fleet, now = self._fleet(), time.monotonic()
        if not (urls and self._is_in_charge() and time.time() - fleet.taken_at < _FRESH_SNAPSHOT_S):
            return
        for (name, url), heartbeat in self._heartbeats.items():
            is_due = now - heartbeat.called_at >= _HEARTBEAT_S and ("heartbeat", name) not in self._calls
            if is_due and fleet.earning is Earning.YES:
                heartbeat.called_at = now
                self._start("heartbeat", name, _beat(heartbeat, url))


def _observe(state: NotificationState, targets: Mapping[str, NotificationTarget], seen: Observation) -> None:
    state.targets = {name: state.targets.get(name) or TargetState() for name in targets}
    if not targets:
        state.cursor = None
    for name, target in targets.items():
        state.targets[name].note_url(hashlib.sha256(str(target.url).encode()).hexdigest()[:8])
        # The first snapshot is taken a moment after the start.
        if seen.fleet.taken_at:
            state.targets[name].observe(name, target, seen)


async def _beat(heartbeat: _Heartbeat, url: str) -> None:
    heartbeat.last_failure = await delivery.call_heartbeat(url)
    heartbeat.failures = heartbeat.failures + 1 if heartbeat.last_failure else 0


async def _guarded(step: Awaitable[None]) -> None:
    """Run a step. Mining must go on, whatever is wrong with a message about it."""
    try:
        # The recorder reports an outage.
        with suppress(DatabaseUnavailable):
            await step
    except Exception:
        log.exception("a step of the notifications failed")

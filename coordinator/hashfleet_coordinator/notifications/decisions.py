"""Decides which messages each target gets, and when. It does no I/O, and times are Unix seconds.

A target has at most one outgoing message. Whatever happens while that message waits is gathered into the
next, so a target that was down for a day gets a few messages and misses no problem.

`TargetState` is stored as JSON, so its field names are a stored format. A new field needs a default.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from functools import cached_property
from zoneinfo import ZoneInfo

from pydantic import BaseModel, PrivateAttr

from hashfleet_coordinator.config.fleetfile.notifications import NotificationTarget
from hashfleet_coordinator.notifications import messages
from hashfleet_coordinator.notifications.messages import Message, ProblemChange, ProblemText
from hashfleet_coordinator.queries.kinds import AGENT_DOWN, ProblemKind
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.pacing import TokenBucket, doubled_s

NOTIFICATION_FAILED = ProblemKind(
    "notification-failed",
    Severity.WARNING,
    "Check the target's url, then run `coordinatorctl notify test`. Its messages are kept and tried again.",
)

# After a start or a change of leader, agents and pools need this long to connect again.
SETTLING_S = 60
# A send has ended by this time after it began, even if its coordinator has crashed.
CLAIM_S = 35
# Even with `after: 0`, a change waits this long for others with the same cause.
_SHORTEST_WAIT_S = 3
# A change that is ready to send waits at most this long, so that changes just behind it can share its
# message.
_GATHER_BEGUN_S = 30
_GATHER_ENDED_S = 120
# A problem counts as ended once it has been absent for the target's `after` or for this long, whichever is
# shorter.
_USUAL_QUIET_S = 60
# A problem that returns within `_REMEMBERED_S` of its end must stay away this long, doubled at each return.
_FLAPPING_QUIET_S = 600
_REMEMBERED_S = 7200
# A target gets this many messages about problems at once, and then one in each interval. Likewise for blocks.
_BURST = 5
_INTERVAL_S = 300
_FIRST_RETRY_S = 5
_LONGEST_RETRY_S = 300
_FAILURES_TO_PROBLEM = 2
_MOST_AGENTS_KEPT = 8
_MOST_BLOCKS_LISTED = 5


@dataclass(frozen=True)
class Observation:
    """A snapshot of the fleet, with the facts that tell whether an absent problem has really ended."""

    fleet: FleetSnapshot
    # When this coordinator started, or began to lead.
    watching_since: float

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {problem.id: problem for problem in self.fleet.problems}

    @cached_property
    def _connected(self) -> dict[str, bool]:
        return {agent.name: agent.connected for agent in self.fleet.agents}

    @cached_property
    def is_settling(self) -> bool:
        starts = (each.started.seconds for each in self.fleet.coordinators)
        return self.fleet.taken_at < max([self.watching_since, *starts]) + SETTLING_S

    def may_be_reconnecting(self, problem: Problem) -> bool:
        """Tell whether an agent may be away only because its coordinator was."""
        is_from_before = problem.kind == AGENT_DOWN.name and (problem.since or 0) <= self.watching_since
        return is_from_before and self.fleet.taken_at < self.watching_since + SETTLING_S

    def could_see(self, alert: "Alert") -> bool:
        """Tell whether the alert's problem would be in the snapshot if it were still there."""
        connected = [self._connected.get(name) for name in alert.agents]
        if any(connected):
            return alert.text.kind == AGENT_DOWN.name or not self.is_settling
        # An agent that is not listed was forgotten, unless its coordinator has failed to answer.
        all_answer = all(each.HasField("started") for each in self.fleet.coordinators)
        return not self.is_settling and False not in connected and (all_answer or not connected)


class AlertStage(StrEnum):
    # The problem has not yet lasted for `after`.
    WAITING = "waiting"
    # The problem will be in the next message, even if it ends before then.
    DUE = "due"
    ANNOUNCED = "announced"


class Alert(BaseModel):
    """One problem, as one target knows it."""

    stage: AlertStage = AlertStage.WAITING
    text: ProblemText
    # Some of the rigs that have the problem. While they are offline, nobody can tell whether it has ended.
    agents: tuple[str, ...]
    since: float
    noticed_at: float
    # When it left the fleet's problems. None while it is there.
    cleared_at: float | None = None
    # How often it has come back soon after its end was sent.
    returns: int = 0

    def due_at(self, after_s: float) -> float:
        return max(self.since + after_s, self.noticed_at + _SHORTEST_WAIT_S)

    def quiet_s(self, after_s: float) -> float:
        """Return how long the problem must stay away to count as ended."""
        if self.returns and self.stage is not AlertStage.WAITING:
            return float(min(_FLAPPING_QUIET_S << min(self.returns - 1, 10), _REMEMBERED_S))
        return max(min(after_s, _USUAL_QUIET_S), _SHORTEST_WAIT_S)

    def ends_at(self, after_s: float) -> float:
        return float("inf") if self.cleared_at is None else self.cleared_at + self.quiet_s(after_s)


class Outgoing(BaseModel):
    """A message that its target has not yet taken."""

    number: int
    message: Message
    made_at: float
    next_try_at: float = 0
    failures: int = 0
    last_failure: str = ""


def _message_limit() -> TokenBucket:
    return TokenBucket(_BURST, 1 / _INTERVAL_S)


class TargetState(BaseModel):
    """What one target has been told, and what it is still owed."""

    # By problem id.
    alerts: dict[str, Alert] = {}
    # The problems that ended lately. Each has the time at which its end was sent, and its count of `returns`.
    ended: dict[str, tuple[float, int]] = {}
    # The blocks that are not in a message yet, and a line for each of the first few.
    blocks: int = 0
    block_lines: list[str] = []
    # When the last summary was made, or when summaries were turned on.
    summarized_at: float | None = None
    outgoing: Outgoing | None = None
    messages_made: int = 0
    url_digest: str = ""
    _problem_limit: TokenBucket = PrivateAttr(default_factory=_message_limit)
    _block_limit: TokenBucket = PrivateAttr(default_factory=_message_limit)

    def observe(self, name: str, target: NotificationTarget, seen: Observation) -> None:
        """Follow the fleet's problems, and make the next message if one is due."""
        now, own_failure = seen.fleet.taken_at, NOTIFICATION_FAILED.problem("", subject=name).id
        for key, problem in seen.problems.items():
            is_wanted = target.severity is Severity.WARNING or problem.severity is Severity.CRITICAL
            alert = self.alerts.get(key)
            if (is_wanted and key != own_failure) or (alert and alert.stage is not AlertStage.WAITING):
                self._note_present(problem, target.after, seen)
            elif alert:
                del self.alerts[key]
        for key in self.alerts.keys() - seen.problems.keys():
            self._note_absent(key, target.after, seen)
        self.ended = {key: each for key, each in self.ended.items() if now < each[0] + _REMEMBERED_S}
        if target.daily_summary is None or self.summarized_at is None:
            self.summarized_at = now if target.daily_summary else None

        if not self.outgoing and self._is_ready(target.after, now) and self._problem_limit.spend(1, now):
            self._queue(self._take_changes(target.after, now), now)
        if not self.outgoing and self.blocks and self._block_limit.spend(1, now):
            self._queue(messages.about_blocks(self.block_lines, self.blocks), now)
            self.blocks, self.block_lines = 0, []

    def _note_present(self, problem: Problem, after_s: float, seen: Observation) -> None:
        now = seen.fleet.taken_at
        if (alert := self.alerts.get(problem.id)) is None:
            # The alert keeps its own `since`, because a problem's `since` is reset when its coordinator
            # restarts.
            alert = self.alerts[problem.id] = Alert(
                text=_text_of(problem),
                agents=_agents_of(problem),
                since=min(problem.since or now, now),
                noticed_at=now,
                returns=self.ended[problem.id][1] + 1 if problem.id in self.ended else 0,
            )
        if alert.stage is AlertStage.WAITING:
            # Add up the spells of an intermittent problem, so that it is eventually reported.
            alert.since += 0 if alert.cleared_at is None else now - alert.cleared_at
            if now >= alert.due_at(after_s) and not seen.may_be_reconnecting(problem):
                alert.stage, alert.text, alert.agents = AlertStage.DUE, _text_of(problem), _agents_of(problem)
        alert.cleared_at = None

    def _note_absent(self, key: str, after_s: float, seen: Observation) -> None:
        alert, now = self.alerts[key], seen.fleet.taken_at
        if not seen.could_see(alert) and alert.stage is not AlertStage.WAITING:
            alert.cleared_at = None
        elif alert.cleared_at is None:
            alert.cleared_at = now
        elif alert.stage is AlertStage.WAITING and now >= alert.ends_at(after_s) and seen.could_see(alert):
            del self.alerts[key]

    def _is_ready(self, after_s: float, now: float) -> bool:
        """Tell whether to send now: some change is ready, and no other is about to be."""
        deadlines, coming = [], []
        for alert in self.alerts.values():
            if alert.stage is AlertStage.DUE:
                deadlines.append(alert.due_at(after_s) + _GATHER_BEGUN_S)
            elif alert.stage is AlertStage.WAITING:
                coming += [alert.due_at(after_s)] if alert.cleared_at is None else []
            elif (ends_at := alert.ends_at(after_s)) <= now:
                deadlines.append(ends_at + _GATHER_ENDED_S)
            else:
                coming.append(ends_at)
        deadline = min(deadlines, default=None)
        return deadline is not None and not any(now < each <= deadline for each in coming)

    def _take_changes(self, after_s: float, now: float) -> Message:
        begun: list[ProblemChange] = []
        ended: list[ProblemChange] = []
        passed: list[ProblemChange] = []
        for key, alert in list(self.alerts.items()):
            lasted_s = (alert.cleared_at or now) - alert.since
            if alert.stage is not AlertStage.WAITING and alert.ends_at(after_s) <= now:
                (passed if alert.stage is AlertStage.DUE else ended).append(
                    ProblemChange(alert.text, lasted_s)
                )
                self.ended[key] = (now, self.alerts.pop(key).returns)
            elif alert.stage is AlertStage.DUE:
                alert.stage = AlertStage.ANNOUNCED
                begun.append(
                    ProblemChange(alert.text, lasted_s, alert.quiet_s(after_s) if alert.returns else 0)
                )
        return messages.about_problems(begun, ended, passed)

    def note_blocks(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.blocks += 1
            self.block_lines = [*self.block_lines, line][:_MOST_BLOCKS_LISTED]

    def days_to_summarize(self, target: NotificationTarget, now: float) -> tuple[date, date] | None:
        """Return the half-open range of days whose summary can be made now, if there is one."""
        if self.outgoing or not target.daily_summary or self.summarized_at is None:
            return None
        first, end = (_summary_day(target, target.daily_summary, each) for each in (self.summarized_at, now))
        return (first, end) if first < end else None

    def queue_summary(self, target: NotificationTarget, summary: Message, now: float) -> None:
        if self.days_to_summarize(target, now):
            self._queue(summary, now)
            self.summarized_at = now

    def _queue(self, message: Message, now: float) -> None:
        self.messages_made += 1
        self.outgoing = Outgoing(number=self.messages_made, message=message, made_at=now)

    def note_url(self, digest: str) -> None:
        """Try a corrected URL at once, instead of waiting out the pause that the old one earned."""
        if digest != self.url_digest and self.outgoing and self.outgoing.failures:
            self.outgoing.next_try_at = self.outgoing.failures = 0
        self.url_digest = digest

    def can_send(self, now: float) -> bool:
        # A time that is too far ahead means that the clock was set back.
        return self.outgoing is not None and not 0 < self.outgoing.next_try_at - now <= _LONGEST_RETRY_S

    def claim(self, now: float) -> tuple[int, Message] | None:
        """Return the message to send now, with its number. No coordinator gets it again for `CLAIM_S`."""
        if not (self.outgoing and self.can_send(now)):
            return None
        self.outgoing.next_try_at = now + CLAIM_S
        return self.outgoing.number, messages.as_sent(self.outgoing.message, now - self.outgoing.made_at)

    def note_outcome(self, number: int, failure: str, now: float) -> None:
        """Record the end of a send. `failure` is empty if the target took the message."""
        if not (outgoing := self.outgoing) or outgoing.number != number:
            return
        if failure:
            pause_s = doubled_s(_FIRST_RETRY_S, outgoing.failures, _LONGEST_RETRY_S)
            outgoing.next_try_at, outgoing.last_failure = now + pause_s, failure
            outgoing.failures += 1
        else:
            self.outgoing = None

    def problems(self, name: str) -> Iterator[Problem]:
        if self.outgoing and self.outgoing.failures >= _FAILURES_TO_PROBLEM:
            message = f"messages do not reach notification target {name}: {self.outgoing.last_failure}"
            yield NOTIFICATION_FAILED.problem(message, subject=name)


def _text_of(problem: Problem) -> ProblemText:
    place = problem.agent or problem.pool
    return ProblemText(problem.kind, problem.severity, place, problem.message, problem.advice)


def _agents_of(problem: Problem) -> tuple[str, ...]:
    names = [problem.agent] if problem.agent else (name.partition("/")[0] for name in problem.devices)
    return tuple(dict.fromkeys(names))[:_MOST_AGENTS_KEPT]


def _zone_of(target: NotificationTarget) -> ZoneInfo | None:
    return ZoneInfo(target.zone) if target.zone else None


def _summary_day(target: NotificationTarget, clock: str, moment: float) -> date:
    """Return the last day on which the summary's time had come by `moment`."""
    local = datetime.fromtimestamp(moment, _zone_of(target))
    return local.date() - timedelta(days=local.time() < time.fromisoformat(clock))


def start_of(day: date, target: NotificationTarget) -> datetime:
    """Return the midnight at which a day begins for a target."""
    return datetime.combine(day, time(), _zone_of(target)).astimezone()

"""The wording of each message."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from enum import StrEnum
from typing import NamedTuple

from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.problems import Severity
from hashfleet_coordinator.queries.profit import ESTIMATE_NOTICE, money, past_notes
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, known_sum
from hashfleet_proto.v1.earnings_pb2 import EarningsTotals

# Discord takes 2,000 characters, which must also hold the title and Markdown's escapes.
_LONGEST_BODY = 1600
_LONGEST_LINE = 300
# More problems of one kind than this are summed up in one line.
_MOST_SPELLED_OUT = 3
_LATE_S = 300
# The places at which a chat program would see a mention, a tag or a link.
_MARKUP_STARTS = re.compile(r"(?<=[@<])(?=\S)|(?<=\])(?=\()|(?<=:)(?=//)")


class Tone(StrEnum):
    """Apprise's types of message. Some services show them as a colour or an icon."""

    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


class Message(NamedTuple):
    # The title holds only our own words.
    title: str
    body: str
    tone: Tone


class ProblemText(NamedTuple):
    """What a message says of one problem. It is kept until the problem's end has been sent."""

    kind: str
    severity: Severity
    # The rig or pool, for a line that sums up many problems. It may be empty.
    place: str
    message: str
    advice: str


class ProblemChange(NamedTuple):
    """A problem that has begun or ended."""

    text: ProblemText
    lasted_s: float
    # For a problem that keeps returning, how long it must now stay away to count as ended. Otherwise 0.
    quiet_s: float = 0


def inert(text: str) -> str:
    """Return others' text as one short line that can mention nobody and hide no link.

    Apprise escapes HTML and Markdown, but chat programs also act on plain text. A zero-width space stops it.
    """
    line = "".join(each if each.isprintable() else " " for each in text[:_LONGEST_LINE])
    return _MARKUP_STARTS.sub("\N{ZERO WIDTH SPACE}", line) + "..." * (len(text) > _LONGEST_LINE)


def about_problems(
    begun: Sequence[ProblemChange], ended: Sequence[ProblemChange], passed: Sequence[ProblemChange]
) -> Message:
    """Write one message. `passed` holds the problems that began and ended since the last message."""
    paragraphs = [_begun(group) for group in _by_kind(begun)]
    paragraphs += (_ended("Ended", group) for group in _by_kind(ended))
    paragraphs += (_ended("Came and went", group) for group in _by_kind(passed))
    over = len(ended) + len(passed)
    if not begun:
        return Message(
            f"Hashfleet: {units.counted(over, 'problem')} ended", _fitted(paragraphs), Tone.SUCCESS
        )
    is_critical = any(each.text.severity is Severity.CRITICAL for each in begun)
    title = f"Hashfleet: {units.counted(len(begun), 'new problem')}" + (f", {over} ended" if over else "")
    return Message(title, _fitted(paragraphs), Tone.FAILURE if is_critical else Tone.WARNING)


def _by_kind(changes: Iterable[ProblemChange]) -> list[list[ProblemChange]]:
    """Group the changes that share a kind and a cure, critical ones first."""
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda each: each.text.severity is not Severity.CRITICAL):
        groups[change.text.severity, change.text.kind, change.text.advice].append(change)
    return list(groups.values())


def _lines(group: Sequence[ProblemChange]) -> list[str]:
    if len(group) <= _MOST_SPELLED_OUT:
        return [inert(each.text.message) for each in group]
    places = list(dict.fromkeys(each.text.place for each in group if each.text.place))
    where = f", on {listed(places)}" if places else ""
    return [inert(f"{len(group)} problems of this kind{where}"), f"The first: {inert(group[0].text.message)}"]


def _begun(group: Sequence[ProblemChange]) -> str:
    text = group[0].text
    lines = [f"{text.severity.upper()}: {inert(text.kind)}, for {_longest(group)}", *_lines(group)]
    lines.append(f"What to do: {inert(text.advice)}")
    if quiet_s := max(each.quiet_s for each in group):
        lines.append(
            f"This keeps coming back. Its end is sent once it stays away for {units.duration(quiet_s)}."
        )
    return "\n".join(lines)


def _ended(heading: str, group: Sequence[ProblemChange]) -> str:
    lines = _lines(group)
    return "\n".join(
        [
            f"{heading}: {inert(group[0].text.kind)}, after {_longest(group)}",
            f"It was: {lines[0]}",
            *lines[1:],
        ]
    )


def _longest(group: Sequence[ProblemChange]) -> str:
    seconds = max(1, *(each.lasted_s for each in group))
    return units.duration(round(seconds) if seconds < 60 else round(seconds / 60) * 60)


def _fitted(paragraphs: Sequence[str]) -> str:
    """Join as many paragraphs as every service can take."""
    body = paragraphs[0]
    for index, paragraph in enumerate(paragraphs[1:], 1):
        if len(body) + len(paragraph) > _LONGEST_BODY:
            return f"{body}\n\nAnd {len(paragraphs) - index} more; see `coordinatorctl problems`."
        body += f"\n\n{paragraph}"
    return body


def about_blocks(first_lines: Sequence[str], count: int) -> Message:
    more = [f"And {count - len(first_lines)} more."] if count > len(first_lines) else []
    body = "\n".join([*map(inert, first_lines), *more])
    return Message(f"Hashfleet: {units.counted(count, 'block')} found", body, Tone.SUCCESS)


def daily_summary(
    first_day: date, end_day: date, past: EarningsTotals | None, fleet: FleetSnapshot
) -> Message:
    """Write the summary of the days from `first_day` to the day before `end_day`, whose totals are `past`."""
    last_day = end_day - timedelta(days=1)
    days = str(last_day) if first_day == last_day else f"{first_day} to {last_day}"
    if past is None:
        lines = ["No mining was recorded."]
    else:
        revenue, cost, profit = (money(known_sum([past], each)) for each in ("revenue", "cost", "profit"))
        coins = ", ".join(f"{amount:.4g} {coin}" for coin, amount in sorted(past.coins.items()))
        notes = "; ".join(past_notes(past))
        lines = [
            f"Profit: {profit} (revenue {revenue}, electricity {cost})",
            coins and f"Mined: {inert(coins)}",
        ]
        lines += [notes and f"Note: {inert(notes)}", ESTIMATE_NOTICE]
    mining = f"{fleet.totals.mining} of {units.counted(len(fleet.devices), 'device')} mining"
    kinds = list(dict.fromkeys(problem.kind for problem in fleet.problems))
    problems = units.counted(len(fleet.problems), "problem") + (f" ({inert(listed(kinds))})" if kinds else "")
    lines.append(f"Now: {mining}, {problems}.")
    return Message(f"Hashfleet: summary of {days}", "\n".join(filter(None, lines)), Tone.INFO)


def for_test(target: str) -> Message:
    body = f"Messages for the target {inert(target)} arrive here. You need do nothing."
    return Message("Hashfleet: test message", body, Tone.INFO)


def as_sent(message: Message, waited_s: float) -> Message:
    """Add a warning to a message that has waited so long that it may no longer be true."""
    if waited_s < _LATE_S:
        return message
    late = f"This message could not be delivered for {units.duration(round(waited_s / 60) * 60)}."
    return message._replace(body=f"{late}\n\n{message.body}")

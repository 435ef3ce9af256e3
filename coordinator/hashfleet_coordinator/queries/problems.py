"""A problem: something that costs money or endangers a card.

`diagnosis` finds the problems that show in the fleet's state. Any other feature adds its own, by passing a
`ProblemSource` to `FleetQueries.add_problem_source`:

    def feed_problems() -> Iterator[Problem]:
        if feed.error:
            yield Problem("feed-down", Severity.WARNING, feed.error, "Check `feed_url`.", subject=feed.coin)

A source only says what is wrong now. Problems with one id are merged, also across coordinators, and the time
at which each began is tracked. Describe each new kind in docs/alerts.md.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_proto.v1.fleet_pb2 import DeviceView, ProblemView

_MOST_NAMED = 3
_PLAIN_FIELDS = ("kind", "message", "advice", "agent", "device", "pool", "device_note")


class Severity(StrEnum):
    # Mining is impaired or at risk.
    WARNING = "warning"
    # Mining has stopped somewhere.
    CRITICAL = "critical"


@dataclass(frozen=True, slots=True)
class Problem:
    """One cause of trouble, however many devices it affects. Its text must hold no secret."""

    # A fixed word, such as "device-hot".
    kind: str
    severity: Severity
    # What is wrong and where.
    message: str
    # What the owner can do about it.
    advice: str
    # What tells this problem from others of its kind. It must not change while the problem lasts.
    # When it is empty, the pool, agent and device serve.
    subject: str = ""
    agent: str = ""
    # An address within `agent`.
    device: str = ""
    pool: str = ""
    # Every affected device, as AGENT/ADDRESS. `top` and `explain` show `device_note` beside each.
    devices: tuple[str, ...] = ()
    device_note: str = ""
    # Unix seconds. A source that does not know when the problem began leaves this out.
    since: int | None = None

    @property
    def id(self) -> str:
        subject = self.subject or "/".join(filter(None, (self.pool, self.agent, self.device)))
        return f"{self.kind}:{subject}" if subject else self.kind

    @classmethod
    def of_devices(
        cls,
        kind: str,
        severity: Severity,
        note: str,
        advice: str,
        *,
        devices: Sequence[str],
        subject: str,
        pool: str = "",
    ) -> Self:
        """Make one problem for several AGENT/ADDRESS names. Its message is their names, then `note`."""
        agents = {name.partition("/")[0] for name in devices}
        more = len(devices) - _MOST_NAMED
        names = ", ".join(devices[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        return cls(
            kind,
            severity,
            f"{names}: {note}",
            advice,
            subject=subject,
            agent=agents.pop() if len(agents) == 1 else "",
            device=devices[0].partition("/")[2] if len(devices) == 1 else "",
            pool=pool,
            devices=tuple(devices),
            device_note=note,
        )

    def concerns(self, view: DeviceView) -> bool:
        """A problem that names no device concerns every device of its agent or its pool."""
        if self.devices:
            return f"{view.agent}/{view.info.address}" in self.devices
        is_placed = bool(self.agent or self.pool) and self.device in ("", view.info.address)
        return is_placed and self.agent in ("", view.agent) and self.pool in ("", view.pool)

    def to_view(self) -> ProblemView:
        return ProblemView(
            id=self.id,
            severity=self.severity,
            devices=self.devices,
            since=None if self.since is None else Timestamp(seconds=self.since),
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
        )

    @classmethod
    def from_view(cls, view: ProblemView) -> Self:
        return cls(
            severity=Severity.CRITICAL if view.severity == Severity.CRITICAL else Severity.WARNING,
            subject=view.id.partition(":")[2],
            devices=tuple(view.devices),
            since=view.since.seconds if view.HasField("since") else None,
            **{name: getattr(view, name) for name in _PLAIN_FIELDS},
        )


# A function that returns what is wrong now on this coordinator. It runs on the event loop and must not block.
ProblemSource = Callable[[], Iterable[Problem]]


def merged(problems: Iterable[Problem]) -> list[Problem]:
    """Return one problem for each id, critical problems first."""
    by_id: dict[str, Problem] = {}
    for problem in sorted(problems, key=lambda each: (each.severity is not Severity.CRITICAL, each.id)):
        first = by_id.setdefault(problem.id, problem)
        if first is not problem and problem.devices != first.devices:
            devices = tuple(sorted({*first.devices, *problem.devices}))
            agent = first.agent if first.agent == problem.agent else ""
            by_id[problem.id] = replace(first, devices=devices, agent=agent, device="")
    return list(by_id.values())


class ProblemTracker:
    """Remembers when each present problem was first seen."""

    def __init__(self) -> None:
        self.first_seen: dict[str, int] = {}

    def dated(
        self, problems: Iterable[Problem], now: float, peers: Sequence[Mapping[str, int]]
    ) -> list[Problem]:
        """Give every problem its `since`, and forget the problems that have ended.

        `peers` holds each other coordinator's `first_seen`. The earliest time wins, so that all agree.
        """
        found = []
        for problem in problems:
            since = problem.since
            if since is None:
                since = min(seen.get(problem.id, int(now)) for seen in (self.first_seen, *peers))
            found.append(replace(problem, since=since))
        self.first_seen = {problem.id: problem.since for problem in found if problem.since is not None}
        return found

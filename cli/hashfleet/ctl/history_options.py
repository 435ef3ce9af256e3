"""The filters and groupings that `history`, `shares` and `events` share."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import typer
from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet.ctl.connection import moment
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Row
from hashfleet.option_groups import option_group
from hashfleet_coordinator.durations import parse_duration
from hashfleet_proto.v1.history_pb2 import Group, Grouping, HistoryFilter

_GROUPS = ("day", "agent", "device", "pool", "fleet")
_EPOCH = datetime.fromtimestamp(0, UTC)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def parse_moment(flag: str, text: str, now: datetime) -> datetime:
    """A time with no zone is this host's local time."""
    word = text.strip().lower()
    today = now.astimezone().date()
    named = {"now": now, "today": _midnight(today), "yesterday": _midnight(today - timedelta(days=1))}
    if word in named:
        return named[word]
    if re.fullmatch(r"\d{4}-\d\d", word):
        word += "-01"
    elif re.fullmatch(r"\d\d?:\d\d(:\d\d)?", word):
        word = f"{today} {word if word[2] == ':' else '0' + word}"
    with suppress(ValueError, OverflowError, OSError):
        return max(datetime.fromisoformat(word.upper()).astimezone(), _EPOCH)
    # A bare number is as likely days, a year or a Unix time as it is seconds.
    if not word.isdigit():
        with suppress(ValueError):
            return max(now - timedelta(seconds=parse_duration(word.removesuffix("ago").lstrip("-"))), _EPOCH)
    raise CommandError(
        f'{flag} "{text}" is not a time; write it like 90m, 7d, yesterday, 2026-01-31 or "2026-01-31 14:30"',
        status=2,
    )


def _parse_groups(typed: list[str] | None) -> frozenset[str]:
    words = {word for each in typed or () for word in each.lower().replace(",", " ").split()}
    for word in words:
        if word.removesuffix("s") not in _GROUPS:
            raise CommandError(f'cannot group by "{word}"; choose from {", ".join(_GROUPS)}', status=2)
    return frozenset(word.removesuffix("s") for word in words)


def as_timestamp(value: datetime) -> Timestamp:
    timestamp = Timestamp()
    timestamp.FromDatetime(value)
    return timestamp


@dataclass(frozen=True, slots=True)
class Query:
    """Times stay as they were typed, so that under --watch the range moves with the clock."""

    since: str | None
    until: str | None
    agent: str
    device: str
    pool: str
    groups: frozenset[str]
    limit: int | None

    def filter(self, default_span: timedelta | None = None) -> HistoryFilter:
        now = datetime.now(UTC)
        until = parse_moment("--until", self.until, now) if self.until else None
        since = parse_moment("--since", self.since, now) if self.since else None
        span = timedelta(days=30) if "day" in self.groups else default_span
        if span and not since:
            since = max(min(until or now, now) - span, _EPOCH)
        return HistoryFilter(
            since=as_timestamp(since) if since else None,
            until=as_timestamp(until) if until else None,
            agent=self.agent,
            device=self.device,
            pool=self.pool,
            limit=self.limit or 0,
        )

    def grouping(self, wanted: HistoryFilter) -> Grouping:
        grouping = Grouping(
            by_agent="agent" in self.groups, by_device="device" in self.groups, by_pool="pool" in self.groups
        )
        if "day" in self.groups:
            first, last = (each.astimezone().date() for each in time_range(wanted))
            days = (first + timedelta(days=number) for number in range((last - first).days + 1))
            grouping.period_starts.extend(as_timestamp(_midnight(day)) for day in days)
        return grouping

    @property
    def group_keys(self) -> list[str]:
        chosen = self.groups | {"agent"} if "device" in self.groups else self.groups
        return [key for key in _GROUPS if key in chosen and key != "fleet"]

    def group_columns(self) -> list[Column]:
        return [Column(key) for key in self.group_keys]

    def group_row(self, group: Group) -> Row:
        return {
            key: moment(group.period_start).astimezone().date().isoformat()
            if key == "day"
            else getattr(group, key)
            for key in self.group_keys
        }


def _query(
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="From this long ago (7d), or from a date or time (2026-01-31, today, 14:30)."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Up to this moment. A date means the start of that day."),
    ] = None,
    agent: Annotated[
        str, typer.Option("--agent", metavar="NAME", help="Only this agent; * and ? are wildcards.")
    ] = "",
    device: Annotated[
        str, typer.Option("--device", metavar="[AGENT/]ADDRESS", help="Only this device.")
    ] = "",
    # HASHFLEET_POOL holds a coordinator's pool URLs, which as a filter would hide everything.
    pool: Annotated[
        str, typer.Option(metavar="NAME", envvar="HASHFLEET_POOL_NAME", help="Only this pool.")
    ] = "",
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            "--group-by",
            "--by",
            metavar="|".join(_GROUPS),
            help="Sum by these, with commas. By day, --since defaults to 30d.",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, max=2**63, metavar="N", help="At most N rows, newest first; 0 for all."),
    ] = None,
) -> Query:
    return Query(since, until, agent, device, pool, _parse_groups(group_by), limit)


with_query = option_group("query", _query)


def time_range(wanted: HistoryFilter) -> tuple[datetime, datetime]:
    """The part of the range that has passed."""
    now = datetime.now(UTC)
    return moment(wanted.since), min(moment(wanted.until), now) if wanted.HasField("until") else now

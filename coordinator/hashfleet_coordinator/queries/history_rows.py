"""A question about the history as people type it, and the rows that answer it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.durations import parse_duration
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.queries.rows import Row, moment, optional
from hashfleet_proto.v1 import history_pb2 as pb

GROUPS = ("day", "agent", "device", "pool", "fleet")
VERDICTS = (
    "accepted",
    "submitted",
    "rejected",
    "stale",
    "duplicate",
    "invalid",
    "unanswered",
    "unknown",
    "pending",
)
_SHARE_FIELDS = (
    "agent",
    "device",
    "pool",
    "algorithm",
    "verdict",
    "reason",
    "difficulty",
    "is_block",
    "pool_job_id",
)
_EVENT_FIELDS = ("kind", "agent", "device", "pool", "actor", "message")
_WORK_FIELDS = [field for field in pb.WorkTotals.DESCRIPTOR.fields if field.name != "group"]
_EPOCH = datetime.fromtimestamp(0, UTC)
_DEFAULT_WORK_SPAN = timedelta(hours=24)
_DEFAULT_DAILY_SPAN = timedelta(days=30)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def parse_moment(flag: str, text: str, now: datetime) -> datetime:
    """Read a time such as 7d, yesterday or 2026-01-31. One with no zone is this host's local time."""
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
    # A bare number is refused, since it could mean seconds, days, a year or a Unix time.
    if not word.isdigit():
        with suppress(ValueError):
            return max(now - timedelta(seconds=parse_duration(word.removesuffix("ago").lstrip("-"))), _EPOCH)
    raise BadInput(
        f'{flag} "{text}" is not a time; write it like 90m, 7d, yesterday, 2026-01-31 or "2026-01-31 14:30"'
    )


def parse_groups(typed: Iterable[str]) -> frozenset[str]:
    """Read what to group by, such as ["day,agents"]."""
    words = {word for each in typed for word in each.lower().replace(",", " ").split()}
    for word in words:
        if word.removesuffix("s") not in GROUPS:
            raise BadInput(f'cannot group by "{word}"; choose from {", ".join(GROUPS)}')
    return frozenset(word.removesuffix("s") for word in words)


def _timestamp(value: datetime) -> Timestamp:
    timestamp = Timestamp()
    timestamp.FromDatetime(value)
    return timestamp


def time_range(wanted: pb.HistoryFilter) -> tuple[datetime, datetime]:
    """Return the part of a filter's range that has already passed."""
    now = datetime.now(UTC)
    return moment(wanted.since), min(moment(wanted.until), now) if wanted.HasField("until") else now


@dataclass(frozen=True, slots=True)
class HistoryQuery:
    """The filters and grouping that `history`, `shares` and `events` have in common.

    Times stay as they were typed, so that a repeated query moves with the clock.
    """

    since: str | None = None
    until: str | None = None
    agent: str = ""
    device: str = ""
    pool: str = ""
    groups: frozenset[str] = frozenset()
    limit: int | None = None

    def grouped_by_default(self, group: str) -> Self:
        return self if self.groups else replace(self, groups=frozenset({group}))

    def shares_request(self, verdict: str = "", only_blocks: bool = False) -> pb.SumSharesRequest:
        """Build the request for a grouped query. Its `shares` is the request for an ungrouped one."""
        listing = pb.ListSharesRequest(filter=self._filter(), verdict=verdict, only_blocks=only_blocks)
        return pb.SumSharesRequest(shares=listing, grouping=self._grouping(listing.filter))

    def events_request(self, kind: str = "") -> pb.SumEventsRequest:
        """Build the request for a grouped query. Its `events` is the request for an ungrouped one."""
        listing = pb.ListEventsRequest(filter=self._filter(), kind=kind)
        return pb.SumEventsRequest(events=listing, grouping=self._grouping(listing.filter))

    def work_request(self) -> pb.SumWorkRequest:
        wanted = self._filter(_DEFAULT_WORK_SPAN)
        return pb.SumWorkRequest(filter=wanted, grouping=self._grouping(wanted))

    @property
    def group_keys(self) -> list[str]:
        """The keys with which each row of sums begins."""
        chosen = self.groups | {"agent"} if "device" in self.groups else self.groups
        return [key for key in GROUPS if key in chosen and key != "fleet"]

    def share_total_row(self, totals: pb.ShareTotals) -> Row:
        return {
            **self._group_row(totals.group),
            "algorithm": totals.algorithm,
            "shares": sum(totals.shares.values()),
            **{verdict: totals.shares[verdict] for verdict in VERDICTS},
            "blocks": totals.blocks,
            "accepted_work": totals.accepted_work,
            "mean_latency_s": optional(totals, "mean_latency_s"),
        }

    def event_total_row(self, totals: pb.EventTotals) -> Row:
        return {
            **self._group_row(totals.group),
            "kind": totals.kind,
            "count": totals.count,
            "latest": moment(totals.latest),
        }

    def work_row(self, totals: pb.WorkTotals) -> Row:
        figures = {
            field.name: optional(totals, field.name) if field.has_presence else getattr(totals, field.name)
            for field in _WORK_FIELDS
        }
        return {**self._group_row(totals.group), **figures}

    def _filter(self, default_span: timedelta | None = None) -> pb.HistoryFilter:
        now = datetime.now(UTC)
        until = parse_moment("--until", self.until, now) if self.until else None
        since = parse_moment("--since", self.since, now) if self.since else None
        span = _DEFAULT_DAILY_SPAN if "day" in self.groups else default_span
        if span and not since:
            since = max(min(until or now, now) - span, _EPOCH)
        return pb.HistoryFilter(
            since=_timestamp(since) if since else None,
            until=_timestamp(until) if until else None,
            agent=self.agent,
            device=self.device,
            pool=self.pool,
            limit=self.limit or 0,
        )

    def _grouping(self, wanted: pb.HistoryFilter) -> pb.Grouping:
        grouping = pb.Grouping(
            by_agent="agent" in self.groups, by_device="device" in self.groups, by_pool="pool" in self.groups
        )
        if "day" in self.groups:
            first, last = (each.astimezone().date() for each in time_range(wanted))
            days = (first + timedelta(days=number) for number in range((last - first).days + 1))
            grouping.period_starts.extend(_timestamp(_midnight(day)) for day in days)
        return grouping

    def _group_row(self, group: pb.Group) -> Row:
        return {
            key: moment(group.period_start).astimezone().date().isoformat()
            if key == "day"
            else getattr(group, key)
            for key in self.group_keys
        }


def share_row(share: pb.ShareView) -> Row:
    return {
        "time": moment(share.time),
        **{name: getattr(share, name) for name in _SHARE_FIELDS},
        "latency_s": optional(share, "latency_s"),
        "hash": share.hash.hex(),
        "target": share.target.hex(),
    }


def event_row(event: pb.EventView) -> Row:
    fields = {name: getattr(event, name) for name in _EVENT_FIELDS}
    return {"time": moment(event.time), **fields, "id": optional(event, "id")}

"""`coordinatorctl shares` and `coordinatorctl events`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of, moment, optional
from hashfleet.ctl.history_options import Query, with_query
from hashfleet.display import duration, scaled
from hashfleet.listing import (
    Column,
    Format,
    FormatOption,
    Row,
    WatchOption,
    print_rows,
    repeat_while_watching,
    show,
)
from hashfleet_proto.v1 import history_pb2 as pb
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub

SHARES_EXAMPLES = examples(
    "coordinatorctl shares --limit 20",
    "coordinatorctl shares --since 7d --verdict rejected --group-by device",
    "coordinatorctl shares --blocks --format csv",
)
EVENTS_EXAMPLES = examples(
    "coordinatorctl events --watch",
    "coordinatorctl events --since yesterday --agent rig-7",
    "coordinatorctl events --kind worker-crashed --group-by day,device",
)

_GLANCE_ROWS = 20
_VERDICTS = (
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
_PLAIN_SHARE_FIELDS = (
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
_SHARE_COLUMNS = (
    *map(Column, ("time", "agent", "device", "pool", "verdict")),
    Column("difficulty", render=lambda row: scaled(row["difficulty"])),
    Column("is_block", "block"),
    Column("latency_s", "latency", lambda row: duration(row["latency_s"])),
    Column("reason"),
)
_SHARE_TOTAL_COLUMNS = (
    *map(Column, ("algorithm", "shares", *_VERDICTS[:4])),
    Column("shares", "other", lambda row: str(row["shares"] - sum(row[each] for each in _VERDICTS[:4]))),
    Column("blocks"),
    Column("mean_latency_s", "latency", lambda row: duration(row["mean_latency_s"])),
)
_EVENT_COLUMNS = tuple(map(Column, ("time", "kind", "agent", "device", "pool", "actor", "message")))
_EVENT_TOTAL_COLUMNS = tuple(map(Column, ("kind", "count", "latest")))


def _share_row(share: pb.ShareView) -> Row:
    return {
        "time": moment(share.time),
        **{name: getattr(share, name) for name in _PLAIN_SHARE_FIELDS},
        "latency_s": optional(share, "latency_s"),
        "hash": share.hash.hex(),
        "target": share.target.hex(),
    }


def _share_total_row(query: Query, totals: pb.ShareTotals) -> Row:
    return {
        **query.group_row(totals.group),
        "algorithm": totals.algorithm,
        "shares": sum(totals.shares.values()),
        **{verdict: totals.shares[verdict] for verdict in _VERDICTS},
        "blocks": totals.blocks,
        "accepted_work": totals.accepted_work,
        "mean_latency_s": optional(totals, "mean_latency_s"),
    }


def _event_row(event: pb.EventView) -> Row:
    return {"time": moment(event.time), **{each.key: getattr(event, each.key) for each in _EVENT_COLUMNS[1:]}}


def _event_total_row(query: Query, totals: pb.EventTotals) -> Row:
    return {
        **query.group_row(totals.group),
        "kind": totals.kind,
        "count": totals.count,
        "latest": moment(totals.latest),
    }


def _share_rows(connection: Connection, query: Query, verdict: str, only_blocks: bool) -> Iterator[Row]:
    service = HistoryServiceStub(connection.channel)
    wanted = pb.ListSharesRequest(filter=query.filter(), verdict=verdict, only_blocks=only_blocks)
    if query.groups:
        request = pb.SumSharesRequest(shares=wanted, grouping=query.grouping(wanted.filter))
        for sums in connection.stream(service.SumShares, request):
            yield from (_share_total_row(query, totals) for totals in sums.totals)
    else:
        for page in connection.stream(service.ListShares, wanted):
            yield from map(_share_row, page.shares)


def _event_rows(connection: Connection, query: Query, kind: str) -> Iterator[Row]:
    service = HistoryServiceStub(connection.channel)
    wanted = pb.ListEventsRequest(filter=query.filter(), kind=kind)
    if query.groups:
        request = pb.SumEventsRequest(events=wanted, grouping=query.grouping(wanted.filter))
        for sums in connection.stream(service.SumEvents, request):
            yield from (_event_total_row(query, totals) for totals in sums.totals)
    else:
        for page in connection.stream(service.ListEvents, wanted):
            yield from map(_event_row, page.events)


def _show(
    fetch: Callable[[Query], Iterator[Row]],
    query: Query,
    columns: Sequence[Column],
    output_format: Format,
    watch: bool,
    blank: Row,
) -> None:
    """An ungrouped table with no stated bounds is a glance at the newest rows."""
    is_bounded = query.groups or query.limit is not None or (query.since and not watch)
    if is_bounded or output_format is not Format.TABLE:
        show(lambda: fetch(query), [*query.group_columns(), *columns], output_format, watch, blank)
        return

    def glance() -> None:
        rows = list(fetch(replace(query, limit=_GLANCE_ROWS + 1)))
        print_rows(rows[:_GLANCE_ROWS], columns, output_format)
        if rows[_GLANCE_ROWS:]:
            sys.stdout.flush()
            flags = "--limit" if watch else "--limit or --since"
            print(f"These are the newest {_GLANCE_ROWS}; pass {flags} for more.", file=sys.stderr)

    repeat_while_watching(watch, glance)


@with_query
def shares(
    context: typer.Context,
    query: Query,
    verdict: Annotated[str, typer.Option(metavar="WORD", help="Only this verdict, such as rejected.")] = "",
    blocks: Annotated[bool, typer.Option("--blocks", help="Only shares that are blocks.")] = False,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List pool shares with their verdicts, or count them by group."""
    fetch = partial(_share_rows, connection_of(context), verdict=verdict, only_blocks=blocks)
    if query.groups:
        _show(
            fetch,
            query,
            _SHARE_TOTAL_COLUMNS,
            output_format,
            watch,
            _share_total_row(query, pb.ShareTotals()),
        )
    else:
        _show(fetch, query, _SHARE_COLUMNS, output_format, watch, _share_row(pb.ShareView()))


@with_query
def events(
    context: typer.Context,
    query: Query,
    kind: Annotated[str, typer.Option(metavar="WORD", help="Only this kind, such as failover.")] = "",
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List joins, crashes, failovers, profile changes and other events, or count them by group."""
    fetch = partial(_event_rows, connection_of(context), kind=kind)
    if query.groups:
        _show(
            fetch,
            query,
            _EVENT_TOTAL_COLUMNS,
            output_format,
            watch,
            _event_total_row(query, pb.EventTotals()),
        )
    else:
        _show(fetch, query, _EVENT_COLUMNS, output_format, watch, _event_row(pb.EventView()))

"""`coordinatorctl shares` and `coordinatorctl events`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl import history_options as options
from hashfleet.ctl.connection import Connection, connection_of, moment, optional
from hashfleet.ctl.history_options import Query, parse_groups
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


def _share_rows(connection: Connection, request: pb.ListSharesRequest) -> Iterator[Row]:
    names = (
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
    for page in connection.stream(HistoryServiceStub(connection.channel).ListShares, request):
        for share in page.shares:
            yield {
                "time": moment(share.time),
                **{name: getattr(share, name) for name in names},
                "latency_s": optional(share, "latency_s"),
                "hash": share.hash.hex(),
                "target": share.target.hex(),
            }


def _share_total_rows(connection: Connection, query: Query, wanted: pb.ListSharesRequest) -> Iterator[Row]:
    request = pb.SumSharesRequest(shares=wanted, grouping=query.grouping(wanted.filter))
    for page in connection.stream(HistoryServiceStub(connection.channel).SumShares, request):
        for totals in page.totals:
            yield {
                **query.group_row(totals.group),
                "algorithm": totals.algorithm,
                "shares": sum(totals.shares.values()),
                **{verdict: totals.shares[verdict] for verdict in _VERDICTS},
                "blocks": totals.blocks,
                "accepted_work": totals.accepted_work,
                "mean_latency_s": optional(totals, "mean_latency_s"),
            }


def _event_rows(connection: Connection, request: pb.ListEventsRequest) -> Iterator[Row]:
    for page in connection.stream(HistoryServiceStub(connection.channel).ListEvents, request):
        for event in page.events:
            yield {
                "time": moment(event.time),
                **{each.key: getattr(event, each.key) for each in _EVENT_COLUMNS[1:]},
            }


def _event_total_rows(connection: Connection, query: Query, wanted: pb.ListEventsRequest) -> Iterator[Row]:
    request = pb.SumEventsRequest(events=wanted, grouping=query.grouping(wanted.filter))
    for page in connection.stream(HistoryServiceStub(connection.channel).SumEvents, request):
        for totals in page.totals:
            yield {
                **query.group_row(totals.group),
                "kind": totals.kind,
                "count": totals.count,
                "latest": moment(totals.latest),
            }


def _show_newest(
    fetch: Callable[[Query], Iterator[Row]],
    query: Query,
    columns: Sequence[Column],
    output_format: Format,
    watch: bool,
) -> None:
    """A table with no stated bounds is a glance at the newest rows."""
    if output_format is not Format.TABLE or query.limit is not None or (query.since and not watch):
        show(lambda: fetch(query), columns, output_format, watch)
        return

    def glance() -> None:
        rows = list(fetch(replace(query, limit=_GLANCE_ROWS + 1)))
        print_rows(rows[:_GLANCE_ROWS], columns, output_format)
        if rows[_GLANCE_ROWS:]:
            sys.stdout.flush()
            print(f"These are the newest {_GLANCE_ROWS}; pass --limit or --since for more.", file=sys.stderr)

    repeat_while_watching(watch, glance)


def shares(
    context: typer.Context,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    agent: options.AgentOption = "",
    device: options.DeviceOption = "",
    pool: options.PoolOption = "",
    verdict: Annotated[str, typer.Option(metavar="WORD", help="Only this verdict, such as rejected.")] = "",
    blocks: Annotated[bool, typer.Option("--blocks", help="Only shares that are blocks.")] = False,
    group_by: options.GroupByOption = None,
    limit: options.LimitOption = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List pool shares with their verdicts, or count them by group."""
    connection = connection_of(context)
    query = Query(since, until, agent, device, pool, parse_groups(group_by), limit)

    def fetch(query: Query) -> Iterator[Row]:
        wanted = pb.ListSharesRequest(filter=query.filter(), verdict=verdict, only_blocks=blocks)
        return (
            _share_total_rows(connection, query, wanted) if query.groups else _share_rows(connection, wanted)
        )

    if query.groups:
        show(lambda: fetch(query), [*query.group_columns(), *_SHARE_TOTAL_COLUMNS], output_format, watch)
    else:
        _show_newest(fetch, query, _SHARE_COLUMNS, output_format, watch)


def events(
    context: typer.Context,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    agent: options.AgentOption = "",
    device: options.DeviceOption = "",
    pool: options.PoolOption = "",
    kind: Annotated[str, typer.Option(metavar="WORD", help="Only this kind, such as failover.")] = "",
    group_by: options.GroupByOption = None,
    limit: options.LimitOption = None,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List joins, crashes, failovers, profile changes and other events, or count them by group."""
    connection = connection_of(context)
    query = Query(since, until, agent, device, pool, parse_groups(group_by), limit)

    def fetch(query: Query) -> Iterator[Row]:
        wanted = pb.ListEventsRequest(filter=query.filter(), kind=kind)
        return (
            _event_total_rows(connection, query, wanted) if query.groups else _event_rows(connection, wanted)
        )

    if query.groups:
        show(lambda: fetch(query), [*query.group_columns(), *_EVENT_TOTAL_COLUMNS], output_format, watch)
    else:
        _show_newest(fetch, query, _EVENT_COLUMNS, output_format, watch)

"""`coordinatorctl shares` and `coordinatorctl events`."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import Connection, connection_of
from hashfleet.ctl.history import with_device_address, with_query
from hashfleet.display import duration, scaled
from hashfleet.failures import CommandError, NoAnswer
from hashfleet.listing import (
    Column,
    Format,
    FormatOption,
    Row,
    WatchOption,
    print_rows,
    repeat_while_watching,
    row_printer,
    show,
)
from hashfleet_coordinator.queries.history_rows import VERDICTS, HistoryQuery, event_row, share_row
from hashfleet_proto.v1 import history_pb2 as pb
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub

log = logging.getLogger(__name__)

SHARES_EXAMPLES = examples(
    "coordinatorctl shares --limit 20",
    "coordinatorctl shares --since 7d --verdict rejected --group-by device",
    "coordinatorctl shares --blocks --format csv",
)
EVENTS_EXAMPLES = examples(
    "coordinatorctl events --follow",
    "coordinatorctl events --since yesterday --agent rig-7",
    "coordinatorctl events --kind worker-crashed --group-by day,device",
)

_GLANCE_ROWS = 20
_FOLLOW_INTERVAL_S = 1
_SHARE_COLUMNS = (
    *map(Column, ("time", "agent", "device", "pool", "verdict")),
    Column("difficulty", render=lambda row: scaled(row["difficulty"])),
    Column("is_block", "block"),
    Column("latency_s", "latency", lambda row: duration(row["latency_s"])),
    Column("reason"),
)
_SHARE_TOTAL_COLUMNS = (
    *map(Column, ("algorithm", "shares", *VERDICTS[:4])),
    Column("shares", "other", lambda row: str(row["shares"] - sum(row[each] for each in VERDICTS[:4]))),
    Column("blocks"),
    Column("mean_latency_s", "latency", lambda row: duration(row["mean_latency_s"])),
)
_EVENT_COLUMNS = tuple(map(Column, ("time", "kind", "agent", "device", "pool", "actor", "message")))
_EVENT_TOTAL_COLUMNS = tuple(map(Column, ("kind", "count", "latest")))
_FOLLOWED_EVENT_COLUMNS = (
    Column("time"),
    Column("id", render=lambda row: f"#{row['id']}"),
    Column("kind", render=lambda row: row["kind"].ljust(19)),
    Column("message", render=lambda row: row["message"] + (f" (by {row['actor']})" if row["actor"] else "")),
)


def _share_rows(
    connection: Connection, query: HistoryQuery, verdict: str, only_blocks: bool
) -> Iterator[Row]:
    service, request = HistoryServiceStub(connection.channel), query.shares_request(verdict, only_blocks)
    if query.groups:
        for sums in connection.stream(service.SumShares, request):
            yield from map(query.share_total_row, sums.totals)
    else:
        for page in connection.stream(service.ListShares, request.shares):
            yield from map(share_row, page.shares)


def _event_rows(connection: Connection, query: HistoryQuery, kind: str) -> Iterator[Row]:
    service, request = HistoryServiceStub(connection.channel), query.events_request(kind)
    if query.groups:
        for sums in connection.stream(service.SumEvents, request):
            yield from map(query.event_total_row, sums.totals)
    else:
        for page in connection.stream(service.ListEvents, request.events):
            yield from map(event_row, page.events)


def _followed_event_rows(connection: Connection, query: HistoryQuery, kind: str) -> Iterator[Row]:
    """Yield the latest events, oldest first, and then each new one. It outlasts a coordinator's restart."""
    wanted = query.events_request(kind).events

    def read_from(cursor: pb.EventCursor | None) -> pb.FollowEventsResponse:
        request = pb.FollowEventsRequest(events=wanted, cursor=cursor)
        return connection.call(HistoryServiceStub(connection.channel).FollowEvents, request)

    # The cursor is taken first, so that no event falls between the listing and the following.
    cursor = read_from(None).cursor
    is_bounded = query.since or query.limit is not None
    listed = list(_event_rows(connection, query if is_bounded else replace(query, limit=_GLANCE_ROWS), kind))
    yield from reversed(listed)
    to_come_again = {
        row["id"] for row in listed if row["id"] > cursor.last_id or row["id"] in cursor.missing_ids
    }
    is_away = False
    while True:
        try:
            response = read_from(cursor)
        except NoAnswer as error:
            if not is_away:
                log.warning("%s; trying again every %d s", error, _FOLLOW_INTERVAL_S)
            is_away, response = True, pb.FollowEventsResponse(cursor=cursor)
        else:
            is_away = False
        yield from (event_row(event) for event in response.events if event.id not in to_come_again)
        cursor = response.cursor
        if not response.has_more:
            time.sleep(_FOLLOW_INTERVAL_S)


def _follow(connection: Connection, query: HistoryQuery, kind: str, output_format: Format) -> None:
    if query.groups or query.until:
        raise CommandError(
            "--follow lists single events with no end; leave out --group-by and --until", status=2
        )
    print_row = row_printer(_FOLLOWED_EVENT_COLUMNS, output_format, event_row(pb.EventView()))
    # Ctrl-C is how following is meant to end, so it is no failure.
    with suppress(KeyboardInterrupt):
        for row in _followed_event_rows(connection, query, kind):
            print_row(row)


def _show(
    fetch: Callable[[HistoryQuery], Iterator[Row]],
    query: HistoryQuery,
    columns: Sequence[Column],
    output_format: Format,
    watch: bool,
    blank: Row,
) -> None:
    """Print a listing. An ungrouped table with no --since or --limit shows only the newest rows."""
    is_bounded = query.groups or query.limit is not None or (query.since and not watch)
    if is_bounded or output_format is not Format.TABLE:
        show(lambda: fetch(query), [*map(Column, query.group_keys), *columns], output_format, watch, blank)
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
    query: HistoryQuery,
    verdict: Annotated[str, typer.Option(metavar="WORD", help="Only this verdict, such as rejected.")] = "",
    blocks: Annotated[bool, typer.Option("--blocks", help="Only shares that are blocks.")] = False,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List pool shares with their verdicts, or count them by group."""
    connection = connection_of(context)
    query = with_device_address(connection, query)
    fetch = partial(_share_rows, connection, verdict=verdict, only_blocks=blocks)
    if query.groups:
        _show(
            fetch,
            query,
            _SHARE_TOTAL_COLUMNS,
            output_format,
            watch,
            query.share_total_row(pb.ShareTotals()),
        )
    else:
        _show(fetch, query, _SHARE_COLUMNS, output_format, watch, share_row(pb.ShareView()))


@with_query
def events(
    context: typer.Context,
    query: HistoryQuery,
    kind: Annotated[str, typer.Option(metavar="WORD", help="Only this kind, such as failover.")] = "",
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Print each new event once, until Ctrl-C. JSON has one object a line."),
    ] = False,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """List joins, crashes, failovers, profile changes and other events, or count them by group."""
    connection = connection_of(context)
    query = with_device_address(connection, query)
    fetch = partial(_event_rows, connection, kind=kind)
    if follow:
        _follow(connection, query, kind, output_format)
    elif query.groups:
        _show(
            fetch,
            query,
            _EVENT_TOTAL_COLUMNS,
            output_format,
            watch,
            query.event_total_row(pb.EventTotals()),
        )
    else:
        _show(fetch, query, _EVENT_COLUMNS, output_format, watch, event_row(pb.EventView()))

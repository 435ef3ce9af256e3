"""Queries that list shares and events, or count them by group."""

from collections.abc import AsyncIterator, Sequence
from enum import StrEnum
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, RowMapping, Select, Table, case, func, select, tuple_

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import events, shares
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.history.selection import (
    grouped_names,
    name_conditions,
    periods,
    time_condition,
    timestamp,
    whole_period,
)
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_proto.v1 import history_pb2 as pb

PAGE_ROWS = 500

Conditions = list[ColumnElement[bool]]
Query: TypeAlias = "Select[*tuple[Any, ...]]"


def _word(typed: str, words: type[StrEnum], what: str) -> str:
    try:
        return words(typed.strip().lower().replace("_", "-")).value
    except ValueError:
        raise BadInput(f'"{typed[:100]}" is not {what}; choose one of {", ".join(words)}') from None


def _share_conditions(request: pb.ListSharesRequest) -> Conditions:
    conditions = name_conditions(shares, request.filter)
    if request.verdict:
        conditions.append(shares.c.verdict == _word(request.verdict, Verdict, "a verdict"))
    if request.only_blocks:
        conditions.append(shares.c.is_block)
    return conditions


def _event_conditions(request: pb.ListEventsRequest) -> Conditions:
    conditions = name_conditions(events, request.filter)
    if request.kind:
        conditions.append(events.c.kind == _word(request.kind, EventKind, "a kind of event"))
    return conditions


async def _rows(database: Database, query: Query) -> Sequence[RowMapping]:
    return await database.read(lambda connection: connection.execute(query).mappings().all())


async def _newest_first(
    database: Database, table: Table, wanted: pb.HistoryFilter, conditions: Conditions
) -> AsyncIterator[Sequence[RowMapping]]:
    """Read rows a page at a time. Each page is its own query, so a slow reader holds no transaction open."""
    [key] = table.primary_key
    period = whole_period(wanted)
    page_rows = min(wanted.limit or PAGE_ROWS, PAGE_ROWS)
    query = (
        select(table)
        .where(table.c.time >= period.since, *conditions)
        .order_by(table.c.time.desc(), key.desc())
        .limit(page_rows)
    )
    page = await _rows(database, query.where(table.c.time < period.until))
    yield page
    while len(page) == page_rows:
        last = page[-1]
        is_older = tuple_(table.c.time, key) < (last["time"], last[key.name])
        page = await _rows(database, query.where(table.c.time <= last["time"], is_older))
        yield page


def _view_fields(row: RowMapping, left_out: str) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != left_out} | {"time": timestamp(row["time"])}


async def list_shares(database: Database, request: pb.ListSharesRequest) -> AsyncIterator[list[pb.ShareView]]:
    async for page in _newest_first(database, shares, request.filter, _share_conditions(request)):
        yield [pb.ShareView(**_view_fields(row, "awaited_by")) for row in page]


async def list_events(database: Database, request: pb.ListEventsRequest) -> AsyncIterator[list[pb.EventView]]:
    async for page in _newest_first(database, events, request.filter, _event_conditions(request)):
        yield list(map(event_view, page))


def event_view(row: RowMapping) -> pb.EventView:
    return pb.EventView(**_view_fields(row, ""))


def select_events(request: pb.ListEventsRequest) -> Query:
    """Select every event that passes the request's filter, in no order and with no limit."""
    return select(events).where(
        time_condition(events, whole_period(request.filter)), *_event_conditions(request)
    )


async def _grouped(
    database: Database, table: Table, wanted: pb.HistoryFilter, grouping: pb.Grouping, sums: Query
) -> AsyncIterator[list[tuple[pb.Group, RowMapping]]]:
    names = grouped_names(grouping)
    columns = [table.c[name] for name in names]
    query = sums.add_columns(*columns).group_by(*columns)
    for period in periods(wanted, grouping):
        rows = await _rows(database, query.where(time_condition(table, period)))
        # Sort in Python, since SQLite and PostgreSQL order text differently.
        ordered = sorted(
            rows, key=lambda row: [row[name] for name in (*names, sums.selected_columns[0].name)]
        )
        yield [(period.group({name: row[name] for name in names}), row) for row in ordered]


async def sum_shares(database: Database, request: pb.SumSharesRequest) -> AsyncIterator[list[pb.ShareTotals]]:
    counts_as_work = shares.c.verdict.in_([Verdict.ACCEPTED.value, Verdict.SUBMITTED.value])
    sums = select(
        shares.c.algorithm,
        *(func.count(case((shares.c.verdict == each.value, 1))).label(each.value) for each in Verdict),
        func.count(case((counts_as_work & shares.c.is_block, 1))).label("blocks"),
        func.sum(case((counts_as_work, shares.c.difficulty))).label("accepted_work"),
        func.avg(shares.c.latency_s).label("mean_latency_s"),
    )
    sums = sums.where(*_share_conditions(request.shares)).group_by(shares.c.algorithm)
    async for rows in _grouped(database, shares, request.shares.filter, request.grouping, sums):
        yield [
            pb.ShareTotals(
                group=group,
                shares={each.value: row[each.value] for each in Verdict},
                **{name: row[name] for name in ("algorithm", "blocks", "accepted_work", "mean_latency_s")},
            )
            for group, row in rows
        ]


async def sum_events(database: Database, request: pb.SumEventsRequest) -> AsyncIterator[list[pb.EventTotals]]:
    sums = select(events.c.kind, func.count().label("count"), func.max(events.c.time).label("latest"))
    sums = sums.where(*_event_conditions(request.events)).group_by(events.c.kind)
    async for rows in _grouped(database, events, request.events.filter, request.grouping, sums):
        yield [
            pb.EventTotals(group=group, kind=row["kind"], count=row["count"], latest=timestamp(row["latest"]))
            for group, row in rows
        ]

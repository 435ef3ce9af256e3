"""The pages of pools, earnings, events and revisions."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from hashfleet_coordinator.api.web import charts
from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import GivenBackend
from hashfleet_coordinator.api.web.reading import (
    FleetSummary,
    first_rows,
    fleet_summary,
    position_of,
    rows_after,
    shared_reads,
)
from hashfleet_coordinator.api.web.rendering import Page, render
from hashfleet_coordinator.config import reports
from hashfleet_coordinator.config.fleetfile.writing import changes_between
from hashfleet_coordinator.config.revising import revision_statuses
from hashfleet_coordinator.errors import NotFound
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries import profit
from hashfleet_coordinator.queries.history_rows import VERDICTS, HistoryQuery
from hashfleet_coordinator.queries.profit import ProfitQuery
from hashfleet_coordinator.queries.rows import Row, pool_row
from hashfleet_proto.v1.profiles_pb2 import GetProgressResponse

router = APIRouter()

RevisionNumber = Annotated[int, Path(ge=0, lt=2**31)]

_ROWS_PER_PAGE = 50
_RECENT_SHARES = 20
_PROFIT_GROUPS = {"agent": "Rigs", "device": "Cards", "model": "Models", "coin": "Coins"}


@dataclass(slots=True)
class _PoolWorker:
    """One rig, as one pool sees it."""

    agent: str
    worker_name: str = ""
    devices: int = 0
    rate: float = 0
    # Over the last 24 hours.
    shares: Counter[str] = field(default_factory=Counter)


async def _workers_by_pool(backend: Backend, summary: FleetSummary) -> dict[str, list[_PoolWorker]]:
    workers: defaultdict[str, dict[str, _PoolWorker]] = defaultdict(dict)
    for view in summary.fleet.devices:
        if view.pool and (rig := summary.rigs.get(view.agent)):
            worker = workers[view.pool].setdefault(
                view.agent, _PoolWorker(view.agent, rig.row["worker_name"])
            )
            worker.devices += 1
            worker.rate += view.claimed_rate
    async for row in backend.history.share_rows(HistoryQuery("24h", groups=frozenset({"agent", "pool"}))):
        worker = workers[row["pool"]].setdefault(row["agent"], _PoolWorker(row["agent"]))
        worker.shares.update({verdict: row[verdict] for verdict in VERDICTS})
    return {pool: [named[name] for name in sorted(named)] for pool, named in workers.items()}


@router.get("/pools")
async def pools_page(
    request: Request, backend: GivenBackend, pool: str = "", verdict: str = "", page: int = 1
) -> Response:
    """Every pool, or one pool with all its workers and its latest shares."""
    summary, reads = await fleet_summary(request), shared_reads(request)
    views = [view for view in summary.fleet.merged_pools if pool in ("", view.name)]
    if pool and not views:
        raise NotFound("the fleet has no pool of that name; it may have been removed")
    workers = await reads.result("pool workers", lambda: _workers_by_pool(backend, summary))
    query = HistoryQuery("7d", pool=pool, limit=_RECENT_SHARES)
    return await render(
        request,
        "pools.html",
        chosen=pool,
        verdict=verdict,
        pools=[
            {
                "row": pool_row(view),
                "workers": None
                if workers is None
                else Page.of(workers.get(view.name, []), page, _ROWS_PER_PAGE if pool else 8),
            }
            for view in views
        ],
        shares=await reads.result(
            ("shares", query, verdict),
            lambda: first_rows(backend.history.share_rows(query, verdict), _RECENT_SHARES),
        ),
    )


@router.get("/earnings")
async def earnings_page(
    request: Request, backend: GivenBackend, by: str = "agent", page: int = 1
) -> Response:
    summary, reads = await fleet_summary(request), shared_reads(request)
    by = by if by in _PROFIT_GROUPS else "agent"

    async def rows(query: ProfitQuery) -> list[Row] | None:
        return await reads.result(query, lambda: backend.earnings.rows(query))

    groups, days = await rows(ProfitQuery.parse([by])), await rows(ProfitQuery.parse(["day"]))
    return await render(
        request,
        "earnings.html",
        profit=summary.profit,
        by=by,
        group_titles=_PROFIT_GROUPS,
        groups=None if groups is None else Page.of(groups, page, _ROWS_PER_PAGE),
        days=days,
        bars=charts.bars({row["day"]: row["profit"] for row in reversed(days or ())}),
        coins=[profit.coin_row(view) for view in summary.fleet.coins],
        estimate_notice=profit.ESTIMATE_NOTICE,
    )


@router.get("/events")
async def events_page(
    request: Request, backend: GivenBackend, agent: str = "", kind: str = "", after: str = ""
) -> Response:
    def list_rows(query: HistoryQuery) -> AsyncIterator[Row]:
        return backend.history.event_rows(query, kind)

    query = HistoryQuery(agent=agent)
    found = rows_after(after, "id", list_rows, query) if after else list_rows(query)
    events = await first_rows(found, _ROWS_PER_PAGE + 1)
    request.state.taken_at = time.time()
    return await render(
        request,
        "events.html",
        events=events[:_ROWS_PER_PAGE],
        older=position_of(events[-2], "id") if events[_ROWS_PER_PAGE:] else "",
        kinds=sorted(EventKind),
    )


@router.get("/revisions")
async def revisions_page(request: Request, backend: GivenBackend, page: int = 1) -> Response:
    live = backend.steering.live
    revisions = await live.store.revisions(None)
    request.state.taken_at = time.time()
    return await render(
        request,
        "revisions.html",
        revisions=Page.of(revisions, page, _ROWS_PER_PAGE),
        statuses=revision_statuses(live.snapshot.state, revisions),
        rollout=live.snapshot.state.running_rollout,
    )


@router.get("/revisions/{number}")
async def revision_page(request: Request, backend: GivenBackend, number: RevisionNumber) -> Response:
    """One revision's differences from the one before it, and how far the cards are with the newest one."""
    live, summary = backend.steering.live, await fleet_summary(request)
    await live.refresh()
    revisions, state = await live.store.revisions(None), live.snapshot.state
    if not (revision := next((each for each in revisions if each.number == number), None)):
        raise NotFound(f"there is no revision {number}")
    before, after = [await live.store.configuration_at(each) for each in (number - 1, number)]

    async def follow() -> GetProgressResponse:
        policy = live.policy_at(time.time())
        return await in_daemon_thread(lambda: reports.progress(policy, summary.fleet.devices))

    is_newest = number == state.revision
    return await render(
        request,
        "revision.html",
        revision=revision,
        revision_status=revision_statuses(state, revisions).get(number, ""),
        changes=await in_daemon_thread(lambda: changes_between(before, after)),
        is_newest=is_newest,
        progress=await shared_reads(request).result(("progress", number), follow) if is_newest else None,
        rollout=state.rollout if state.rollout and state.rollout.revision == number else None,
    )

"""The first screen, the problems, and the pages of a rig and of a card."""

import glob
import time
from collections.abc import Callable, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web import charts
from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import GivenBackend
from hashfleet_coordinator.api.web.pages.setup import setup_values
from hashfleet_coordinator.api.web.reading import FleetSummary, Rig, first_rows, fleet_summary, shared_reads
from hashfleet_coordinator.api.web.rendering import Form, Page, render
from hashfleet_coordinator.config import reports
from hashfleet_coordinator.errors import CoordinatorError, NotFound
from hashfleet_coordinator.queries.agent_logs import read_agent_log
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.profit import profit_row
from hashfleet_coordinator.queries.rows import Row, device_row, log_row
from hashfleet_coordinator.queries.snapshot import device_name
from hashfleet_proto.v1.fleet_pb2 import DeviceView

router = APIRouter()

RIGS_PER_PAGE = 50
_PROBLEMS_PER_PAGE = 50
_RECENT_EVENTS = 12
_LOG_LINES = 100


def _largest_first(value: float | None) -> tuple[bool, float]:
    return value is None, -(value or 0)


# Rigs are in order of name to begin with, and sorting keeps that order among equals.
_ORDERS: dict[str, Callable[[Rig], Any]] = {
    "status": lambda rig: -rig.trouble,
    "name": lambda rig: 0,
    # Rates of different algorithms cannot be compared, so rigs are grouped by algorithm.
    "rate": lambda rig: min(
        ((0, name, -rate) for name, rate in rig.row["rates"].items()), default=(1, "", 0)
    ),
    "power": lambda rig: _largest_first(rig.row["power_w"]),
    "heat": lambda rig: _largest_first(rig.row["temperature_c"]),
    "profit": lambda rig: _largest_first(rig.profit_per_day),
}
_FILTERS: dict[str, Callable[[Rig], object]] = {
    "problems": lambda rig: rig.problems,
    "mining": lambda rig: rig.row["devices_mining"],
    "idle": lambda rig: rig.row["state"] == "connected" and rig.row["devices_mining"] < rig.row["devices"],
    "offline": lambda rig: rig.row["state"] != "connected",
}


def _chosen_rigs(summary: FleetSummary, search: str, show: str, sort: str) -> Sequence[Rig]:
    """Filter and sort the rigs. A "-" before `sort` reverses the order."""
    rigs = list(filter(_FILTERS.get(show), summary.rigs.values()))
    for word in search.lower().split()[:5]:
        rigs = [rig for rig in rigs if word in rig.search_text]
    rigs.sort(key=_ORDERS.get(sort.removeprefix("-"), _ORDERS["status"]))
    return rigs[::-1] if sort.startswith("-") else rigs


async def _charts(request: Request, backend: Backend, agent: str = "", device: str = "") -> dict[str, Any]:
    """Return the values that the macro `history` of controls.html takes."""
    chosen = span if (span := request.query_params.get("span")) in charts.SPANS else None

    async def draw() -> tuple[str, list[charts.Chart]]:
        span = chosen or charts.DEFAULT_SPAN
        curves = await backend.history.work_curves(*charts.SPANS[span], agent, device)
        # A day's chart of a fleet that is minutes old would be one dot.
        if not chosen and curves.until - curves.first_seen < charts.SPANS[charts.SHORTEST_SPAN].length_s:
            span = charts.SHORTEST_SPAN
            curves = await backend.history.work_curves(*charts.SPANS[span], agent, device)
        return span, charts.work_charts(curves, with_temperature=bool(agent))

    span, drawn = await shared_reads(request).result(("charts", chosen, agent, device), draw) or (
        chosen,
        None,
    )
    return {"charts": drawn, "span": span, "spans": list(charts.SPANS)}


async def _recent_events(
    request: Request, backend: Backend, agent: str, device: str = ""
) -> list[Row] | None:
    query = HistoryQuery(agent=agent, device=device, limit=_RECENT_EVENTS)
    return await shared_reads(request).result(
        ("events", query), lambda: first_rows(backend.history.event_rows(query), _RECENT_EVENTS)
    )


@router.get("/")
async def overview(
    request: Request,
    backend: GivenBackend,
    search: str = "",
    show: str = "",
    sort: str = "status",
    page: int = 1,
) -> Response:
    summary, live = await fleet_summary(request), backend.steering.live.snapshot
    has_pools = bool(live.configuration.pools)
    return await render(
        request,
        "overview.html",
        summary=summary,
        fleet=summary.fleet,
        rigs=Page.of(_chosen_rigs(summary, search, show, sort), page, RIGS_PER_PAGE),
        sort=sort,
        rollout=live.state.running_rollout,
        has_pools=has_pools,
        **(await _charts(request, backend) if has_pools else setup_values(backend, Form())),
    )


@router.get("/problems")
async def problems(request: Request, page: int = 1) -> Response:
    found = (await fleet_summary(request)).fleet.problems
    return await render(request, "problems.html", problems=Page.of(found, page, _PROBLEMS_PER_PAGE))


def _rig_named(summary: FleetSummary, name: str) -> Rig:
    if name not in summary.rigs:
        raise NotFound("the fleet has no rig of that name; it may have been removed")
    return summary.rigs[name]


async def _cards(backend: Backend, agent: str) -> list[dict[str, Any]]:
    """Return an agent's devices as they are now, each with its row, its settings and its worker's log."""
    policy = backend.steering.live.policy_at(time.time())
    return [
        {
            "view": view,
            "row": device_row(view),
            "selector": glob.escape(device_name(view)),
            "explanation": reports.explain(policy, view, is_preview=False),
        }
        for view in await backend.queries.devices(agent=agent, with_worker_log=True)
    ]


async def _agent_log(
    request: Request, backend: Backend, summary: FleetSummary, agent: str
) -> list[Row] | str | None:
    """Return the agent's last log lines, newest first, or why it cannot be read. None while it is fetched."""

    async def read() -> list[Row] | str:
        try:
            log = await read_agent_log(backend.router, summary.fleet.agents, agent)
        except CoordinatorError as error:
            return str(error)
        return [log_row(line) for line in reversed(log.lines[-_LOG_LINES:])]

    return await shared_reads(request).result(("log", agent), read)


def _profit_of(views: Sequence[DeviceView]) -> Row:
    return profit_row([view for view in views if view.HasField("earnings")])


@router.get("/rigs/{agent}")
async def rig_page(request: Request, backend: GivenBackend, agent: str) -> Response:
    summary = await fleet_summary(request)
    rig = _rig_named(summary, agent)
    return await render(
        request,
        "rig.html",
        fleet=summary.fleet,
        rig=rig,
        profit=_profit_of(rig.devices),
        problems=[
            each
            for each in summary.fleet.problems
            if each.agent == agent or any(each.concerns(view) for view in rig.devices)
        ],
        cards=await _cards(backend, agent),
        events=await _recent_events(request, backend, agent),
        agent_log=await _agent_log(request, backend, summary, agent),
        **await _charts(request, backend, agent),
    )


@router.get("/rigs/{agent}/{address:path}")
async def card_page(request: Request, backend: GivenBackend, agent: str, address: str) -> Response:
    summary = await fleet_summary(request)
    rig = _rig_named(summary, agent)
    for card in await _cards(backend, agent):
        if address in (card["row"]["device"], str(card["row"]["number"])):
            break
    else:
        raise NotFound(f"{agent} has no such card")
    address = card["row"]["device"]
    return await render(
        request,
        "card.html",
        card=card,
        profit=_profit_of([view for view in rig.devices if view.info.address == address]),
        problems=[each for each in summary.fleet.problems if each.concerns(card["view"])],
        events=await _recent_events(request, backend, agent, address),
        **await _charts(request, backend, agent, address),
    )

"""/api/v1: the rows of `coordinatorctl --format json`, and pause, resume and restart."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import Admin, GivenBackend, read_body
from hashfleet_coordinator.api.web.reading import first_rows, position_of, rows_after
from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.config.fleetfile.matching import fits
from hashfleet_coordinator.config.fleetfile.values import Seconds
from hashfleet_coordinator.config.selectors import Selector
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.queries import history_rows, profit, rows
from hashfleet_coordinator.queries.history_rows import GROUPS, HistoryQuery, parse_groups, parse_moment
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.profit import ProfitQuery
from hashfleet_coordinator.queries.rows import Row
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, device_name, state_name
from hashfleet_proto.v1 import fleet_pb2, history_pb2
from hashfleet_proto.v1.device_pb2 import DeviceState

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

DEFAULT_ROWS = 1000
MOST_ROWS = 10_000
DESCRIPTION = (
    "Each reply is the array that `coordinatorctl --format json` prints. Values are in base units, and null"
    ' means unknown. When there are more rows, the `Link` header has the next page\'s address, as rel="next".'
)

# After this many rows, the event loop is given back to jobs and shares.
_BATCH = 32
_SELECTOR = "all, AGENT, AGENT/DEVICE, AGENT/NUMBER, or match keys as K=V. Each takes globs."
_TIME = "A time ago such as 7d, or a date or time such as 2026-01-31 or 2026-01-31T14:30Z."


# In a URL a bare + means a space, so a time's "+01:00" arrives as " 01:00".
_Time = Annotated[str, AfterValidator(lambda typed: re.sub(r"(T[\d:.]+) (?=\d\d:\d\d$)", r"\1+", typed))]


class Error(BaseModel):
    error: str = Field(description="The cause and the next step. For people; do not parse.")


router = APIRouter(
    prefix="/api/v1",
    # This only describes the scheme in the OpenAPI document. `guards` checks the token.
    dependencies=[Depends(HTTPBearer(auto_error=False, description="The text of a token file."))],
    responses={
        "4XX": {
            "model": Error,
            "description": "400 for bad input, 401 with no valid token, 403 for a role that may not, 404 if a"
            " selector matches nothing, 413 for a large body, and 429 after many wrong tokens.",
        },
        503: {"model": Error, "description": "The database cannot be reached."},
    },
    generate_unique_id_function=lambda route: route.name,
)


class Paging(BaseModel):
    # A misspelt filter must not quietly return every row.
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(DEFAULT_ROWS, ge=1, le=MOST_ROWS, description="The most rows in one reply.")
    offset: int = Field(0, ge=0, le=10**9, description="The number of rows to skip.")


class MemberFilter(Paging):
    selector: str = Field("", description=_SELECTOR)
    agent: str = Field("", description="Only this agent. It takes globs.")
    state: str = Field("", description="Only rows with this `state`.")


class PoolFilter(Paging):
    pool: str = Field("", description="Only this pool. It takes globs.")


class ProblemFilter(PoolFilter):
    agent: str = Field("", description="Only problems of this agent or its devices. It takes globs.")
    severity: Annotated[Literal["warning", "critical"], BeforeValidator(str.lower)] | None = None
    kind: str = ""


class HistoryFilter(Paging):
    since: _Time = Field("", description=_TIME)
    until: _Time = Field("", description=_TIME)
    agent: str = Field("", description="Only this agent; * and ? are wildcards.")
    device: str = Field("", description="Only this device: ADDRESS, AGENT/ADDRESS or AGENT/NUMBER.")
    pool: str = Field("", description="Only this pool.")
    by: str = Field("", description=f"Sum by these, with commas: {', '.join(GROUPS)}.")


class ListingFilter(HistoryFilter):
    after: str = Field("", description="Where the last page ended. The `Link` header sets it.")


class EventFilter(ListingFilter):
    kind: str = ""


class ShareFilter(ListingFilter):
    verdict: str = Field("", description=f"One of {', '.join(history_rows.VERDICTS)}.")
    blocks: bool = Field(False, description="Only shares that are blocks.")


class ProfitFilter(Paging):
    by: str = Field("", description=f"A row for each of these, with commas: {', '.join(profit.GROUPS)}.")
    since: _Time = Field("", description=f"Give the past in place of the present. {_TIME}")
    until: _Time = Field("", description=_TIME)
    compare: bool = Field(False, description="Rank the coins for each model of card.")


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid")

    selector: str = Field(description=_SELECTOR)


class Pause(Selection):
    duration: Seconds | None = Field(
        None, gt=0, description='Resume after this many seconds. "2h" works too.'
    )


class Affected(BaseModel):
    devices: list[str] = Field(description="Each as AGENT/ADDRESS.")
    unmatched: list[str] = Field(description="The parts of the selector's list that match no device.")


def describe_invalid(error: Mapping[str, Any]) -> str:
    """Describe one of pydantic's errors, without the value that was sent."""
    name = error["loc"][-1] if error["loc"] else "the body"
    is_unknown = error["type"] == "extra_forbidden"
    cause = error["msg"].removeprefix("Value error, ")
    return f"{name}: {'this name is not known here; see /api/v1/openapi.json' if is_unknown else cause}"


def _rows_like(sample: Row) -> dict[int | str, dict[str, Any]]:
    """Describe a reply for the OpenAPI document from one of its rows, so that the two cannot drift apart."""
    types = {bool: "boolean", str: "string", dict: "object", list: "array", datetime: "string"}
    # An empty row does not show the type of these keys. Any other key is a number, which may be unknown.
    nullable = {"since": "string", "hottest_device": "string", "throttling": "array"}
    properties = {
        key: {"type": types.get(type(value)) or [nullable.get(key, "number"), "null"]}
        for key, value in sample.items()
    }
    schema = {"type": "array", "items": {"type": "object", "properties": properties}}
    return {200: {"description": "The rows.", "content": {"application/json": {"schema": schema}}}}


def _takes(model: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


async def _body(request: Request, model: type[Body]) -> Body:
    """Read and validate a JSON body.

    FastAPI's own parsing has no size limit, and runs before the token check.
    """
    try:
        return model.model_validate_json(await read_body(request))
    except ValidationError as error:
        causes = "; ".join(map(describe_invalid, error.errors()[:5]))
        raise BadInput(f'{causes}; send JSON such as {{"selector": "rig7"}}') from None


async def _reply(
    request: Request, items: Sequence[T], row_of: Callable[[T], Row], following: Mapping[str, object] | None
) -> Response:
    """Answer with the items' rows. `following` has the parameters that differ for the next page, if any."""
    parts = []
    for first in range(0, len(items), _BATCH):
        parts.append(", ".join(rows.to_json(row_of(item)) for item in items[first : first + _BATCH]))
        await asyncio.sleep(0)
    response = Response(f"[{', '.join(parts)}]\n", media_type="application/json")
    if following:
        url = request.url.include_query_params(**following)
        if request.headers.get("x-forwarded-proto") == "https":
            url = url.replace(scheme="https")
        response.headers["Link"] = f'<{url}>; rel="next"'
    return response


async def _page(request: Request, paging: Paging, items: Sequence[T], row_of: Callable[[T], Row]) -> Response:
    end = paging.offset + paging.limit
    return await _reply(request, items[paging.offset : end], row_of, {"offset": end} if items[end:] else None)


def _matches(pattern: str, *names: str) -> bool:
    return not pattern or any(fits((pattern,), name) for name in names)


def _check_state(pattern: str, states: Sequence[str]) -> None:
    """Refuse a misspelt state, since its empty reply would read as "nothing is in that state"."""
    if not _matches(pattern, *states):
        raise BadInput(f"state: {shown(pattern)} is not a state; {nearest(pattern, states)}")


@router.get("/status", responses=_rows_like(rows.status_row(FleetSnapshot())))
async def status(request: Request, backend: GivenBackend, paging: Annotated[Paging, Query()]) -> Response:
    """One row, with the fleet's totals and whether it is earning."""
    return await _page(request, paging, [await backend.queries.snapshot()], rows.status_row)


@router.get("/agents", responses=_rows_like(rows.agent_row(fleet_pb2.AgentView())))
async def agents(
    request: Request, backend: GivenBackend, wanted: Annotated[MemberFilter, Query()]
) -> Response:
    """The rigs, by name."""
    _check_state(wanted.state, rows.AGENT_STATES)
    fleet = await backend.queries.snapshot()
    views = fleet.agents
    if wanted.selector:
        views = Selector.parse(wanted.selector).select_agents(views, fleet.devices)
    chosen = [
        view
        for view in views
        if _matches(wanted.agent, view.name) and _matches(wanted.state, rows.agent_state(view))
    ]
    return await _page(
        request, wanted, chosen, lambda view: rows.agent_row(view, fleet.devices_by_agent.get(view.name, ()))
    )


@router.get("/devices", responses=_rows_like(rows.device_row(fleet_pb2.DeviceView())))
async def devices(
    request: Request, backend: GivenBackend, wanted: Annotated[MemberFilter, Query()]
) -> Response:
    """The cards, by rig and address."""
    _check_state(wanted.state, [state_name(each) for each in DeviceState.values()])
    views = (await backend.queries.snapshot()).devices
    if wanted.selector:
        views = Selector.parse(wanted.selector).select(views)
    chosen = [
        view
        for view in views
        if _matches(wanted.agent, view.agent) and _matches(wanted.state, state_name(view.state))
    ]
    return await _page(request, wanted, chosen, rows.device_row)


@router.get("/pools", responses=_rows_like(rows.pool_row(fleet_pb2.PoolView())))
async def pools(request: Request, backend: GivenBackend, wanted: Annotated[PoolFilter, Query()]) -> Response:
    """One row for each pool on each coordinator."""
    chosen = [view for view in (await backend.queries.snapshot()).pools if _matches(wanted.pool, view.name)]
    return await _page(request, wanted, chosen, rows.pool_row)


@router.get("/problems", responses=_rows_like(rows.problem_row(Problem("", Severity.WARNING, "", ""))))
async def problems(
    request: Request, backend: GivenBackend, wanted: Annotated[ProblemFilter, Query()]
) -> Response:
    """What is wrong and what to do about it, critical problems first."""
    chosen = [
        problem
        for problem in (await backend.queries.snapshot()).problems
        if wanted.severity in (None, problem.severity)
        and _matches(wanted.kind, problem.kind)
        and _matches(wanted.pool, problem.pool)
        and _matches(wanted.agent, problem.agent, *(name.partition("/")[0] for name in problem.devices))
    ]
    return await _page(request, wanted, chosen, rows.problem_row)


@router.get("/profit", name="profit", responses=_rows_like(profit.profit_row([])))
async def profits(
    request: Request, backend: GivenBackend, wanted: Annotated[ProfitFilter, Query()]
) -> Response:
    """Estimated coins, revenue, electricity and profit a day. The past and `compare` have further keys."""
    query = ProfitQuery.parse([wanted.by], wanted.since or None, wanted.until or None, wanted.compare)
    return await _page(request, wanted, await backend.earnings.rows(query), dict)


async def _history_query(backend: Backend, wanted: HistoryFilter) -> HistoryQuery:
    """Parse the filters.

    A relative time such as 7d is made absolute, so that every page covers the same span.
    """
    now, device = datetime.now(UTC), wanted.device
    since, until = (
        parse_moment(name, typed, now).isoformat() if typed else None
        for name, typed in (("since", wanted.since), ("until", wanted.until))
    )
    # The history knows a card by its address, and not by its number.
    if "/" in device and device.rpartition("/")[2].isdecimal():
        device = device_name(Selector.parse(device).select_one((await backend.queries.snapshot()).devices))
    return HistoryQuery(since, until, wanted.agent, device, wanted.pool, parse_groups([wanted.by]))


async def _sums(
    request: Request, wanted: HistoryFilter, query: HistoryQuery, found: AsyncIterator[Row]
) -> Response:
    taken = await first_rows(found, wanted.limit + 1, wanted.offset)
    span = {"since": query.since or "", "until": query.until or datetime.now(UTC).isoformat()}
    following = span | {"offset": wanted.offset + wanted.limit} if taken[wanted.limit :] else None
    return await _reply(request, taken[: wanted.limit], dict, following)


async def _listing(
    request: Request,
    wanted: ListingFilter,
    query: HistoryQuery,
    key: str,
    list_rows: Callable[[HistoryQuery], AsyncIterator[Row]],
) -> Response:
    """Page through shares or events by the last row's time and `key`, so that new rows shift nothing."""
    if query.groups:
        return await _sums(request, wanted, query, list_rows(query))
    found = rows_after(wanted.after, key, list_rows, query) if wanted.after else list_rows(query)
    taken, following = await first_rows(found, wanted.limit + 1, wanted.offset), None
    if taken[wanted.limit :]:
        following = {"since": query.since or "", "offset": 0, "after": position_of(taken[-2], key)}
    return await _reply(request, taken[: wanted.limit], dict, following)


@router.get("/events", responses=_rows_like(history_rows.event_row(history_pb2.EventView())))
async def events(
    request: Request, backend: GivenBackend, wanted: Annotated[EventFilter, Query()]
) -> Response:
    """Events, newest first. With `by`, their counts."""
    query = await _history_query(backend, wanted)
    return await _listing(
        request, wanted, query, "id", lambda each: backend.history.event_rows(each, wanted.kind)
    )


@router.get("/shares", responses=_rows_like(history_rows.share_row(history_pb2.ShareView())))
async def shares(
    request: Request, backend: GivenBackend, wanted: Annotated[ShareFilter, Query()]
) -> Response:
    """Pool shares, newest first. With `by`, their counts."""

    def list_rows(query: HistoryQuery) -> AsyncIterator[Row]:
        return backend.history.share_rows(query, wanted.verdict, wanted.blocks)

    return await _listing(request, wanted, await _history_query(backend, wanted), "hash", list_rows)


@router.get(
    "/history",
    responses=_rows_like(HistoryQuery(groups=frozenset({"device"})).work_row(history_pb2.WorkTotals())),
)
async def history(
    request: Request, backend: GivenBackend, wanted: Annotated[HistoryFilter, Query()]
) -> Response:
    """Work, uptime, energy and cost. The default is each device's last 24 hours."""
    query = await _history_query(backend, wanted)
    return await _sums(request, wanted, query, backend.history.work_rows(query))


@router.post("/pause", openapi_extra=_takes(Pause))
async def pause(request: Request, backend: GivenBackend, token: Admin) -> Affected:
    """Stop devices mining. This needs an admin token."""
    body = await _body(request, Pause)
    selector = Selector.parse(body.selector)
    devices = await backend.steering.pause(selector, body.duration, token.name)
    return Affected(devices=devices, unmatched=await backend.steering.unmatched_parts(selector))


@router.post("/resume", openapi_extra=_takes(Selection))
async def resume(request: Request, backend: GivenBackend, token: Admin) -> Affected:
    """End the pause of devices. This needs an admin token."""
    selector = Selector.parse((await _body(request, Selection)).selector)
    devices = await backend.steering.resume(selector, token.name)
    return Affected(devices=devices, unmatched=await backend.steering.unmatched_parts(selector))


@router.post("/restart", openapi_extra=_takes(Selection))
async def restart(request: Request, backend: GivenBackend, token: Admin) -> Affected:
    """Replace the workers of devices, which also ends a quarantine. This needs an admin token."""
    selector = Selector.parse((await _body(request, Selection)).selector)
    devices = await backend.steering.restart(selector, token.name)
    return Affected(devices=devices, unmatched=await backend.steering.unmatched_parts(selector))


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Response:
    return JSONResponse(request.app.openapi())

"""The routes for pause, resume, restart and rollback. An action that stops mining asks for confirmation."""

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.guards import Admin, GivenBackend
from hashfleet_coordinator.api.web.pages.records import RevisionNumber
from hashfleet_coordinator.api.web.reading import fleet_summary
from hashfleet_coordinator.api.web.rendering import read_form, redirect, render
from hashfleet_coordinator.config import revising
from hashfleet_coordinator.config.fleetfile.writing import changes_between
from hashfleet_coordinator.config.revising import RevisionResult
from hashfleet_coordinator.config.selectors import Selector
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.durations import parse_duration
from hashfleet_coordinator.errors import BadInput, Conflict
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries.units import counted

router = APIRouter()


@router.get("/pause")
@router.get("/restart")
async def confirm(request: Request, _token: Admin, selector: str, back: str = "/") -> Response:
    views = Selector.parse(selector).select((await fleet_summary(request)).fleet.devices)
    action = request.url.path.removeprefix("/")
    return await render(
        request, "confirm.html", action=action, selector=selector, views=views, back=back, taken_at=None
    )


@router.post("/pause")
async def pause(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)
    try:
        duration_s = parse_duration(form["duration"]) if form["duration"] else None
    except ValueError as error:
        raise BadInput(str(error)) from None
    if duration_s == 0:
        raise BadInput("a pause must last longer than 0 s")
    names = await backend.steering.pause(Selector.parse(form["selector"]), duration_s, token.name)
    return redirect(form["back"], f"Paused {counted(len(names), 'card')}.")


@router.post("/resume")
async def resume(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)
    names = await backend.steering.resume(Selector.parse(form["selector"]), token.name)
    return redirect(form["back"], f"Resumed {counted(len(names), 'card')}.")


@router.post("/restart")
async def restart(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)
    names = await backend.steering.restart(Selector.parse(form["selector"]), token.name)
    return redirect(form["back"], f"Restarting {counted(len(names), 'card')}.")


@router.get("/revisions/{number}/rollback")
async def confirm_rollback(
    request: Request, backend: GivenBackend, _token: Admin, number: RevisionNumber
) -> Response:
    live = backend.steering.live
    await live.refresh()
    present, target = live.snapshot, await live.store.configuration_at(number)
    warnings = list(revising.login_changes(present.configuration, target))
    if number in revising.failed_canaries(await live.store.revisions(None)):
        warnings.append(f"revision {number} failed its canary, and would now go to every card")
    if rollout := present.state.running_rollout:
        warnings.append(f"this ends the canary of revision {rollout.revision}")
    return await render(
        request,
        "rollback.html",
        number=number,
        seen=present.state.revision,
        changes=await in_daemon_thread(lambda: changes_between(present.configuration, target)),
        warnings=warnings,
    )


@router.post("/revisions/{number}/rollback")
async def rollback(request: Request, backend: GivenBackend, token: Admin, number: RevisionNumber) -> Response:
    seen = (await read_form(request)).whole_number("seen")

    def roll_back(edit: Edit) -> RevisionResult:
        if edit.state.revision != seen:
            raise Conflict(
                f"revision {edit.state.revision} was made while you were looking, so nothing was rolled back;"
                " look at it under Revisions, and try again"
            )
        return revising.roll_back(edit, number, token.name)

    result = await backend.steering.live.edit(roll_back)
    return redirect(f"/revisions/{result.revision}", f"Rolled back to the settings of revision {number}.")

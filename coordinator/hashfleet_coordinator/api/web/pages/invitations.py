"""The page that makes the line to paste on a new rig."""

import asyncio

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.guards import Admin, GivenBackend
from hashfleet_coordinator.api.web.rendering import Form, read_form, render
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError
from hashfleet_proto.v1.archives_pb2 import InviteRequest

router = APIRouter()

# The server drops an exchange after a minute, and a coordinator's first invitation can take longer.
_LONGEST_WAIT_S = 45
_STILL_PACKING = "the coordinator is still packing its archive, which it does once; press the button again"


@router.get("/add-rig")
async def ask(request: Request, _token: Admin) -> Response:
    return await render(request, "add_rig.html", form=Form(), invitation=None, problem="")


@router.post("/add-rig")
async def invite(request: Request, backend: GivenBackend, token: Admin) -> Response:
    """Show the line in the answer itself. It holds a secret, so it is never stored or put in an address."""
    form = await read_form(request)
    try:
        async with asyncio.timeout(_LONGEST_WAIT_S):
            invitation = await backend.invitations.create(_invite_request(form), token.name)
    except (CoordinatorError, TimeoutError) as error:
        status = 400 if isinstance(error, BadInput) else 409 if isinstance(error, Conflict) else 503
        problem = str(error) or _STILL_PACKING
        return await render(
            request, "add_rig.html", status=status, form=form, invitation=None, problem=problem
        )
    return await render(request, "add_rig.html", form=form, invitation=invitation, problem="")


def _invite_request(form: Form) -> InviteRequest:
    request = InviteRequest(
        lifetime_s=form.whole_number("lifetime_s"),
        address=form["address"].strip(),
        name=form["name"].strip(),
        devices=form["devices"].strip(),
        allow_tuning=bool(form["allow_tuning"]),
        allow_upgrades=bool(form["allow_upgrades"]),
    )
    for pair in filter(str.strip, form["labels"].split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals or key in request.labels:
            raise BadInput(f'the label "{key[:80]}" needs exactly one value, as in site=garage')
        request.labels[key] = value
    return request

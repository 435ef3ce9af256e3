"""Signing in with a link or a token, and signing out. These routes need no credential."""

import logging

from cryptography.hazmat.primitives.serialization import Encoding
from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.guards import (
    GivenBackend,
    backend_of,
    limited_attempt,
    site_of,
    token_from_text,
)
from hashfleet_coordinator.api.web.rendering import read_form, redirect, render
from hashfleet_coordinator.auth.sign_ins import SESSION_LIFETIME_S
from hashfleet_coordinator.auth.tokens import StoredToken
from hashfleet_coordinator.errors import Forbidden, Unauthenticated

log = logging.getLogger(__name__)

router = APIRouter()


@router.get("/sign-in")
async def sign_in_page(request: Request, backend: GivenBackend, code: str = "") -> Response:
    wanted = request.query_params.get("next", "/")
    if not code:
        return await render(request, "sign_in.html", wanted=wanted, error="")
    if "prefetch" in request.headers.get("sec-purpose", ""):
        # A browser that prefetches a pasted link would use it up. After a 503, the browser asks again when
        # the page is really opened.
        return Response(status_code=503)
    try:
        # A link's signature is checked in memory.
        async with limited_attempt(request, is_in_memory=True):
            secret, token = await backend.sign_ins.start_from_link(code)
    except Unauthenticated as error:
        return await render(request, "sign_in.html", status=401, wanted=wanted, error=str(error))
    return _signed_in(request, secret, token, wanted)


@router.post("/sign-in")
async def sign_in_with_token(request: Request, backend: GivenBackend) -> Response:
    form = await read_form(request)
    try:
        token = await token_from_text(request, form["token"])
        secret = await backend.sign_ins.start(token)
    except (Unauthenticated, Forbidden) as error:
        status = 403 if isinstance(error, Forbidden) else 401
        return await render(request, "sign_in.html", status=status, wanted=form["next"], error=str(error))
    return _signed_in(request, secret, token, form["next"])


def _signed_in(request: Request, secret: str, token: StoredToken, wanted: str) -> Response:
    backend, response = backend_of(request), redirect(wanted)
    is_https = request.url.scheme == "https" or request.headers.get("x-forwarded-proto") == "https"
    # "Lax" lets a link in a notification open a page. BrowserGuard refuses other sites' forms.
    response.set_cookie(
        backend.sign_ins.cookie_name,
        secret,
        SESSION_LIFETIME_S,
        secure=is_https,
        httponly=True,
        samesite="lax",
    )
    log.info("a browser at %s signed in as %s", request.client and request.client.host, token.name)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, backend: GivenBackend) -> Response:
    sign_ins, response = backend.sign_ins, redirect("/sign-in", "You have signed out.")
    if sign_ins.knows(secret := request.cookies.get(sign_ins.cookie_name, "")):
        await sign_ins.end(secret)
    response.delete_cookie(sign_ins.cookie_name)
    return response


@router.get("/ca.crt")
async def fleet_ca(request: Request) -> Response:
    """The fleet's CA certificate, which scripts use to check the pages' certificate. It is no secret."""
    pem = site_of(request).authority.certificate.public_bytes(Encoding.PEM)
    return Response(pem, media_type="application/x-pem-file")

"""The FastAPI application behind `--web-listen`, and how it answers errors."""

from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hashfleet_coordinator import errors
from hashfleet_coordinator.api.http.server import create_app
from hashfleet_coordinator.api.web import json_api
from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import SIGNED_IN, BrowserGuard, GuessLimiter
from hashfleet_coordinator.api.web.pages import actions, editing, fleet, invitations, records, setup, sign_in
from hashfleet_coordinator.api.web.reading import SharedReads
from hashfleet_coordinator.api.web.rendering import load_templates, redirect, render, static_files
from hashfleet_coordinator.api.web.site import Site

# The modules whose routes need a sign-in.
PAGE_MODULES = (fleet, records, actions, editing, setup, invitations)

_STATUSES = {
    errors.BadInput: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
}


def create_web_app(backend: Backend, site: Site) -> FastAPI:
    load_templates()
    handled = (errors.CoordinatorError, HTTPException, RequestValidationError, ClientDisconnect)
    app = create_app(
        description=json_api.DESCRIPTION, exception_handlers=dict.fromkeys(handled, _answer_error)
    )
    app.state.backend, app.state.site, app.state.guess_limiter = backend, site, GuessLimiter()
    app.state.shared_reads = SharedReads(backend.queries)
    app.include_router(json_api.router, dependencies=SIGNED_IN)
    for module in PAGE_MODULES:
        app.include_router(module.router, dependencies=SIGNED_IN, include_in_schema=False)
    for public in (sign_in.router, static_files):
        app.include_router(public, include_in_schema=False)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(BrowserGuard, site=site)
    return app


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404):
            return 404, "there is nothing at this address"
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 400, "; ".join(map(json_api.describe_invalid, error.errors()[:5]))
        case ClientDisconnect():
            return 400, "the request was cut short"
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503), str(error)


async def _answer_error(request: Request, error: Exception) -> Response:
    status, message = _describe(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if request.url.path.startswith("/api/"):
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        return JSONResponse({"error": message}, status, headers | challenge)
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        return redirect("/sign-in" + (f"?{urlencode({'next': wanted})}" if wanted != "/" else ""))
    response = await render(request, "error.html", status=status, message=message)
    response.headers.update(headers)
    return response

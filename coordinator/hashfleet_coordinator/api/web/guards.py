"""Who may ask what: host names, origins, sizes, tokens and sessions."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated
from urllib.parse import urlsplit

from cachetools import LRUCache
from fastapi import Depends, HTTPException, Request
from fastapi.responses import PlainTextResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.site import Site
from hashfleet_coordinator.auth.sign_ins import refuse_unless_viewer
from hashfleet_coordinator.auth.tokens import Role, StoredToken
from hashfleet_coordinator.errors import Forbidden, Unauthenticated
from hashfleet_proto.pacing import TokenBucket
from hashfleet_proto.tokens import Token, TokenError, ascii_text

LARGEST_BODY_BYTES = 64 * 1024
WRONG_GUESSES_BURST = 20
WRONG_GUESS_INTERVAL_S = 6

_READING_METHODS = ("GET", "HEAD")
_MOST_REMEMBERED_CLIENTS = 4096
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # With "no-referrer", browsers would also leave out the Origin of our own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _given_backend(request: Request) -> Backend:
    return backend_of(request)


GivenBackend = Annotated[Backend, Depends(_given_backend)]


class BrowserGuard:
    """Middleware that refuses what another web site could make a browser send, and sets security headers."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope["method"], Headers(scope=scope))
        answer = PlainTextResponse(f"{refusal}\n", 403) if refusal else self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> str:
        authority, host = headers.get("host", ""), ""
        with suppress(ValueError):
            host = urlsplit(f"//{authority}").hostname or ""
        if not self._site.answers_to(host):
            return (
                "This Hashfleet coordinator does not know the name in this address. Use its IP address,"
                " or start it with --web-url and the address that you typed."
            )
        if method in _READING_METHODS or self._is_same_origin(headers, authority):
            return ""
        return "This request came from another web site, so nothing was done."

    def _is_same_origin(self, headers: Headers, authority: str) -> bool:
        if site := headers.get("sec-fetch-site"):
            return site in ("same-origin", "none")
        # Browsers send only Origin to a plain HTTP address that is not loopback.
        if origin := headers.get("origin"):
            return origin == self._site.url or origin.partition("://")[2] == authority
        # Only a program or an old browser sends neither header. So a token is accepted here, but a cookie
        # alone is not.
        return "authorization" in headers or "cookie" not in headers


async def read_body(request: Request, limit_bytes: int = LARGEST_BODY_BYTES) -> bytes:
    """Read a request's body. One that is over the limit is refused without being read to its end."""
    too_large = HTTPException(
        413, f"the request is over the limit of {limit_bytes // 1024:,} KiB", {"Connection": "close"}
    )
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit_bytes:
            raise too_large
    return bytes(body)


class GuessLimiter:
    """Limits the wrong credentials that one client address may present.

    Past the limit, a credential is no longer looked up in the database. A right one that is in memory still
    works, since behind a proxy all clients have one address, and a guesser must not lock the owner out.
    """

    def __init__(self) -> None:
        self._buckets: LRUCache[str, TokenBucket] = LRUCache(_MOST_REMEMBERED_CLIENTS)

    @asynccontextmanager
    async def attempt(self, client: str, *, is_in_memory: bool) -> AsyncIterator[None]:
        bucket = self._buckets.setdefault(
            client, TokenBucket(WRONG_GUESSES_BURST, 1 / WRONG_GUESS_INTERVAL_S)
        )
        too_many = HTTPException(
            429,
            f"too many wrong tokens or links came from this address; wait {WRONG_GUESS_INTERVAL_S} seconds",
            {"Retry-After": str(WRONG_GUESS_INTERVAL_S), "Connection": "close"},
        )
        if not is_in_memory and bucket.wait_s(time.monotonic()):
            raise too_many
        try:
            yield
        except Unauthenticated:
            if not bucket.spend(1, time.monotonic()):
                raise too_many from None
            raise


@asynccontextmanager
async def limited_attempt(request: Request, *, is_in_memory: bool) -> AsyncIterator[None]:
    """Count an Unauthenticated from the body as a wrong guess by this request's client."""
    limiter: GuessLimiter = request.app.state.guess_limiter
    async with limiter.attempt(request.client.host if request.client else "", is_in_memory=is_in_memory):
        yield


async def token_from_text(request: Request, text: str) -> StoredToken:
    """Check the text of a token file."""
    tokens = backend_of(request).tokens
    try:
        token = Token.decode(ascii_text(text.encode(errors="ignore")))
    except TokenError as error:
        async with limited_attempt(request, is_in_memory=True):
            raise Unauthenticated(f"cannot use this token: {error}") from None
    async with limited_attempt(request, is_in_memory=tokens.knows(token.id)):
        return await tokens.authenticate(token.credential)


async def _viewer(request: Request) -> StoredToken:
    sign_ins = backend_of(request).sign_ins
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        token = await token_from_text(request, text)
    elif secret := request.cookies.get(sign_ins.cookie_name):
        async with limited_attempt(request, is_in_memory=sign_ins.knows(secret)):
            token = await sign_ins.token_of(secret)
    else:
        raise Unauthenticated('send the text of a token file, in the header "Authorization: Bearer TOKEN"')
    refuse_unless_viewer(token)
    request.state.token = token
    return token


# The token behind a request that may read the fleet.
Viewer = Annotated[StoredToken, Depends(_viewer)]


async def _admin(token: Viewer) -> StoredToken:
    if token.role != Role.ADMIN:
        raise Forbidden(
            f"token {token.name} is a {token.role} token, which cannot do this; use an admin token"
        )
    return token


# The token behind a request that may change the fleet.
Admin = Annotated[StoredToken, Depends(_admin)]
# Routers take this, so that a route that forgets to ask for a token is still closed.
SIGNED_IN = [Depends(_viewer)]

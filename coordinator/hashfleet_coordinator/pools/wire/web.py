"""JSON-RPC over HTTP and WebSocket, with Basic authentication."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Mapping
from http import HTTPStatus
from itertools import count

import httpx
from socksio import SOCKSError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from hashfleet_coordinator.mining.pool_terms import DisconnectCause
from hashfleet_coordinator.pools.connection import PoolFailure, Refusal, Session
from hashfleet_coordinator.pools.redaction import basic_credentials
from hashfleet_coordinator.pools.urls import Proxy, authority
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, encode, parse_message
from hashfleet_coordinator.pools.wire.sockets import (
    LONGEST_MESSAGE_BYTES,
    explain,
    explain_proxy_error,
    new_tls_context,
    route,
)

# Left alone, websockets would log the Authorization header, httpcore the proxy's password, and httpx a line
# for every poll.
_QUIET = logging.getLogger(__name__)
for _logger in (_QUIET, logging.getLogger("httpcore"), logging.getLogger("httpx")):
    _logger.setLevel(logging.CRITICAL)


def _authorization(session: Session) -> tuple[str, str]:
    return "Authorization", f"Basic {basic_credentials(session.config.user, session.config.password)}"


def _url_advice(session: Session) -> str:
    scheme = session.url.scheme
    if scheme.is_encrypted or session.memory.has_worked:
        return "check the URL, and that the node is running"
    return (
        f"this port may want TLS, so use {scheme}s:// unless dcrd runs with --notls;"
        " if it is a pool's port, use stratum+tcp://"
    )


def _status_failure(status: int, session: Session) -> PoolFailure:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Refusal(f"the node refused the login (HTTP {status}); check user and password")
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        advice = "check the node's limit on clients"
    else:
        # A Go server answers 400 to plain HTTP on its TLS port.
        advice = _url_advice(session) if status == HTTPStatus.BAD_REQUEST else "check the URL"
    return PoolFailure(f"the node answered HTTP {status}; {advice}")


def _os_error_behind(error: BaseException | None) -> OSError | None:
    """Return the socket's or TLS's own error, which httpx wraps several times."""
    found = None
    while error:
        if isinstance(error, OSError) and not isinstance(error, ssl.SSLWantReadError):
            found = error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return found


def _httpx_proxy(proxy: Proxy) -> httpx.Proxy:
    login = (proxy.user, proxy.password) if proxy.user else None
    return httpx.Proxy(f"socks5h://{authority(proxy.host, proxy.port)}", auth=login)


class HttpRpc:
    """JSON-RPC by HTTP POST. Each call has its own connection, since dcrd closes each after one reply."""

    def __init__(self, session: Session, default_port: int) -> None:
        config, url = session.config, session.url
        self._session = session
        self._url = f"{url.scheme}://{authority(url.host, url.port or default_port)}{url.path}"
        self._client = httpx.AsyncClient(
            headers=[_authorization(session), ("Content-Type", "application/json"), ("Accept-Encoding", "")],
            verify=new_tls_context(config.cert_sha256, config.ca_certificate),
            proxy=_httpx_proxy(config.proxy) if config.proxy else None,
            limits=httpx.Limits(max_keepalive_connections=0),
            timeout=None,
            trust_env=False,
        )

    async def call(self, request: Mapping[str, object]) -> Reply:
        try:
            reply = parse_message(await self._post(encode(request)))
        except (httpx.TransportError, SOCKSError) as error:
            raise self._explain(error) from None
        if not isinstance(reply, Reply):
            raise ValueError("the reply has no result")
        return reply

    async def _post(self, request: bytes) -> bytes:
        async with self._client.stream("POST", self._url, content=request) as response:
            if response.status_code != HTTPStatus.OK:
                raise _status_failure(response.status_code, self._session)
            body = b""
            async for chunk in response.aiter_raw():
                if len(body := body + chunk) > LONGEST_MESSAGE_BYTES:
                    raise ValueError(f"a reply is over the limit of {LONGEST_MESSAGE_BYTES // 1024} KiB")
            return body

    def _explain(self, error: Exception) -> PoolFailure:
        proxy, os_error = self._session.config.proxy, _os_error_behind(error)
        is_connecting = isinstance(error, httpx.ConnectError)
        if proxy and isinstance(error, httpx.ProxyError | SOCKSError):
            return explain_proxy_error(error, proxy)
        if proxy and is_connecting and os_error and not isinstance(os_error, ssl.SSLError):
            return explain_proxy_error(os_error, proxy)
        if is_connecting and os_error:
            return explain(os_error, self._session)
        return PoolFailure(f"the node gave no whole HTTP reply; {_url_advice(self._session)}")


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Refuse every redirect, since following one would hand the password to another host."""
        return exc


def _closed_failure(closed: ConnectionClosed) -> PoolFailure:
    # The library closes the socket itself after a missed ping or an oversized message.
    closed_here = closed.sent is not None and not closed.rcvd_then_sent
    cause = DisconnectCause.FAULT if closed_here else DisconnectCause.HANG_UP
    return PoolFailure(f"the WebSocket closed: {closed}", cause=cause)


class WebSocketRpc:
    """JSON-RPC over one WebSocket, on which the node also sends notifications."""

    def __init__(self, session: Session, default_port: int, hear: Callable[[Notice], None]) -> None:
        self._session = session
        self._default_port = default_port
        self._hear = hear
        self._socket: asyncio.Future[ClientConnection] = asyncio.get_running_loop().create_future()
        self._ids = count(1)
        self._waiting: dict[int | str | None, asyncio.Future[Reply]] = {}

    async def serve(self) -> None:
        socket = await self._open()
        self._socket.set_result(socket)
        try:
            while True:
                self._receive(await socket.recv())
                await asyncio.sleep(0)
        except ConnectionClosed as closed:
            raise _closed_failure(closed) from None
        finally:
            socket.transport.abort()

    async def call(self, request: Mapping[str, object]) -> Reply:
        socket, identifier = await asyncio.shield(self._socket), next(self._ids)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting[identifier] = reply
        try:
            await socket.send(encode({**request, "id": identifier}), text=True)
            return await reply
        except ConnectionClosed as closed:
            raise _closed_failure(closed) from None
        finally:
            del self._waiting[identifier]

    def _receive(self, data: bytes | str) -> None:
        try:
            message = parse_message(data)
        except ValueError as error:
            self._session.note("skipped a message", str(error))
            return
        if isinstance(message, Notice):
            self._hear(message)
        elif (reply := self._waiting.get(message.id)) and not reply.done():
            reply.set_result(message)

    async def _open(self) -> ClientConnection:
        url, timeouts = self._session.url, self._session.timeouts
        try:
            return await _ConnectWithoutRedirects(
                f"{url.scheme}://{authority(url.host, url.port or self._default_port)}{url.path or '/ws'}",
                additional_headers=[_authorization(self._session)],
                proxy=None,
                compression=None,
                max_size=LONGEST_MESSAGE_BYTES,
                open_timeout=None,
                close_timeout=0,
                ping_interval=timeouts.ping_after_s,
                ping_timeout=timeouts.pong_s,
                logger=_QUIET,
                **await route(self._session, self._default_port),
            )
        except InvalidStatus as error:
            raise _status_failure(error.response.status_code, self._session) from None
        except (WebSocketException, EOFError) as error:
            raise PoolFailure(
                f"the WebSocket handshake failed: {error}; {_url_advice(self._session)}"
            ) from None

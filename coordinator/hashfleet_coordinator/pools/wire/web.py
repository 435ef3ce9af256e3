"""JSON-RPC over HTTP and WebSocket, with Basic authentication."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus
from itertools import count

import h11
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from hashfleet_coordinator.pools.connection import PoolFailure, Refusal, Session
from hashfleet_coordinator.pools.redaction import basic_credentials
from hashfleet_coordinator.pools.urls import authority
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, encode, parse_message
from hashfleet_coordinator.pools.wire.sockets import LONGEST_MESSAGE_BYTES, open_stream, route

# At debug level the library would log the Authorization header.
_QUIET = logging.getLogger(__name__)
_QUIET.setLevel(logging.CRITICAL)


def _authorization(session: Session) -> tuple[str, str]:
    return "Authorization", f"Basic {basic_credentials(session.config)}"


def _status_failure(status: int) -> PoolFailure:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Refusal(f"the node refused the login (HTTP {status}); check user and password")
    return PoolFailure(f"the node answered HTTP {status}; check the URL, and the node's limit on clients")


async def post(session: Session, default_port: int, request: Mapping[str, object]) -> Reply:
    """One call on a connection of its own, since dcrd closes each after one reply."""
    body, url, http = encode(request), session.url, h11.Connection(h11.CLIENT)
    headers = [("Host", authority(url.host, url.port or default_port)), _authorization(session)]
    headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    try:
        head = http.send(h11.Request(method="POST", target=url.path or "/", headers=headers))
        async with open_stream(session, default_port) as (reader, writer):
            writer.write(head + body)
            reply = parse_message(await _read_body(http, reader))
    except h11.ProtocolError:
        raise ValueError("the reply is not whole HTTP") from None
    if not isinstance(reply, Reply):
        raise ValueError("the reply has no result")
    return reply


async def _read_body(http: h11.Connection, reader: asyncio.StreamReader) -> bytes:
    body, received = b"", 0
    while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            data = await reader.read(LONGEST_MESSAGE_BYTES)
            if not (received := received + len(data)):
                raise PoolFailure("the node closed the connection")
            if received > LONGEST_MESSAGE_BYTES:
                raise ValueError(f"a reply is over the limit of {LONGEST_MESSAGE_BYTES // 1024} KiB")
            http.receive_data(data)
        elif isinstance(event, h11.Response) and event.status_code != HTTPStatus.OK:
            raise _status_failure(event.status_code)
        elif isinstance(event, h11.Data):
            body += event.data
    return body


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Following one would hand the password to another host."""
        return exc


class WebSocketRpc:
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
                message = parse_message(await socket.recv())
                if isinstance(message, Notice):
                    self._hear(message)
                elif (reply := self._waiting.get(message.id)) and not reply.done():
                    reply.set_result(message)
                await asyncio.sleep(0)
        except ConnectionClosed as closed:
            raise PoolFailure(f"the WebSocket closed: {closed}") from None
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
            raise PoolFailure(f"the WebSocket closed: {closed}") from None
        finally:
            del self._waiting[identifier]

    async def _open(self) -> ClientConnection:
        url, timing = self._session.url, self._session.timing
        try:
            return await _ConnectWithoutRedirects(
                f"{url.scheme}://{authority(url.host, url.port or self._default_port)}{url.path or '/ws'}",
                additional_headers=[_authorization(self._session)],
                proxy=None,
                compression=None,
                max_size=LONGEST_MESSAGE_BYTES,
                open_timeout=None,
                close_timeout=0,
                ping_interval=timing.ping_after_s,
                ping_timeout=timing.pong_s,
                logger=_QUIET,
                **await route(self._session, self._default_port),
            )
        except InvalidStatus as error:
            raise _status_failure(error.response.status_code) from None
        except WebSocketException as error:
            raise PoolFailure(f"the WebSocket handshake failed: {error}; check the URL") from None

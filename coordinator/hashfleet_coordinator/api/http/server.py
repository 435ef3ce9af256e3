"""FastAPI and uvicorn, set up to run inside a coordinator and within its limits."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from hashfleet_coordinator.api.http import until_readable
from hashfleet_proto.protocol import VERSION

# A client has this long to send a request and read its response.
EXCHANGE_TIMEOUT_S = 60.0
# The connection limit for each listener. It leaves the process's other open files for agents.
MOST_CONNECTIONS = 256
_LARGEST_HEADERS_BYTES = 16 * 1024
_HANDSHAKE_TIMEOUT_S = 10
_TLS_HANDSHAKE = b"\x16"
_NEEDS_HTTPS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port serves HTTPS. Begin the address with https://\n"
)


def create_app(**options: Any) -> FastAPI:
    """Make an application that contacts nobody. `options` go to `FastAPI`.

    FastAPI's own documentation pages load scripts from a CDN, and a variable could make it export telemetry.
    """
    defaults: dict[str, Any] = {"title": "Hashfleet", "version": VERSION, "openapi_url": None}
    return FastAPI(
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **defaults | options,
    )


class _ProtocolWithDeadline(H11Protocol):
    """Drops a client that stalls, since uvicorn limits only the idle time between two requests."""

    _deadline_timer: asyncio.TimerHandle | None = None

    @property
    def is_answering(self) -> bool:
        """Whether a whole request has arrived and is not yet answered."""
        return bool(self.cycle) and not self.cycle.more_body and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_deadline()

    def on_response_complete(self) -> None:
        self._restart_deadline()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def _restart_deadline(self) -> None:
        self._cancel_deadline()
        # Closing would wait for a client that has stopped reading, so the connection is aborted.
        self._deadline_timer = self.loop.call_later(EXCHANGE_TIMEOUT_S, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline_timer:
            self._deadline_timer.cancel()


class _EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The coordinator handles signals, and stops the server by cancelling it."""
        yield


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Keep clients' mistakes out of the log, and the requests that are cut short when the server stops."""
    error = record.exc_info[1] if record.exc_info else None
    return record.levelno >= logging.ERROR and not isinstance(error, asyncio.CancelledError)


class _Acceptor:
    """Accepts connections, up to a limit.

    uvicorn's own limit counts only requests, and asyncio hides a connection until its TLS handshake is done.
    """

    def __init__(self, server: uvicorn.Server, tls: ssl.SSLContext | None) -> None:
        self._server, self._tls = server, tls
        # The connections that have not finished their handshake, oldest first.
        self._opening: dict[asyncio.Task[None], socket.socket] = {}
        self._open: list[_ProtocolWithDeadline] = []

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        try:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:
                    # The process is out of open files, or the client has already gone.
                    await asyncio.sleep(0.1)
                    continue
                self._make_room()
                task = asyncio.create_task(self._open_connection(client))
                self._opening[task] = client
                task.add_done_callback(self._forget)
                await asyncio.sleep(0)
        finally:
            for task in self._opening:
                task.cancel()
            self._forget_closed()
            for connection in self._open:
                connection.transport.abort()

    def _forget(self, task: asyncio.Task[None]) -> None:
        client = self._opening.pop(task)
        if task.cancelled() or task.exception():
            client.close()

    def _forget_closed(self) -> None:
        self._open = [each for each in self._open if each in self._server.server_state.connections]

    def _make_room(self) -> None:
        """At the limit, drop the oldest idle connection, so that silent clients cannot keep others out."""
        self._forget_closed()
        opening = [task for task in self._opening if not task.cancelling()]
        if len(opening) + len(self._open) < MOST_CONNECTIONS:
            return
        if len(opening) > len(self._open):
            opening[0].cancel()
        else:
            oldest = min(self._open, key=lambda each: each.is_answering)
            self._open.remove(oldest)
            oldest.transport.abort()

    async def _open_connection(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        protocol = _ProtocolWithDeadline(self._server.config, self._server.server_state, {})
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT_S):
            if self._tls and await _first_byte(client) != _TLS_HANDSHAKE:
                # The client sent plain HTTP to the HTTPS port. Read its request first, since unread data
                # would reset the connection.
                with client, suppress(OSError):
                    client.recv(_LARGEST_HEADERS_BYTES)
                    client.send(_NEEDS_HTTPS)
                return
            await loop.connect_accepted_socket(lambda: protocol, client, ssl=self._tls)
        self._open.append(protocol)


async def _first_byte(client: socket.socket) -> bytes:
    await until_readable(client)
    return client.recv(1, socket.MSG_PEEK)


async def run_server(listener: socket.socket, app: FastAPI, tls: ssl.SSLContext | None) -> None:
    """Serve until cancelled, and then drop every connection at once."""
    logging.getLogger("uvicorn.error").addFilter(_is_our_fault)
    config = uvicorn.Config(
        app,
        http=_ProtocolWithDeadline,
        ws="none",
        lifespan="off",
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        h11_max_incomplete_event_size=_LARGEST_HEADERS_BYTES,
    )
    server = _EmbeddedServer(config)
    async with asyncio.TaskGroup() as tasks:
        # With no sockets of its own, uvicorn only keeps the Date header current.
        tasks.create_task(server.serve(sockets=[]))
        tasks.create_task(_Acceptor(server, tls).run(listener))

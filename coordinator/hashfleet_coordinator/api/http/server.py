"""FastAPI and uvicorn, set up to run inside a coordinator and within its limits."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from hashfleet_proto.protocol import VERSION

# A client has this long to send a request and read its response.
EXCHANGE_TIMEOUT_S = 60.0
_LARGEST_HEADERS_BYTES = 16 * 1024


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


async def run_server(listener: socket.socket, app: FastAPI, **options: Any) -> None:
    """Serve until cancelled, and then drop every connection at once."""
    logging.getLogger("uvicorn.error").addFilter(_is_our_fault)
    defaults: dict[str, Any] = {
        "proxy_headers": False,
        "h11_max_incomplete_event_size": _LARGEST_HEADERS_BYTES,
    }
    config = uvicorn.Config(
        app,
        http=_ProtocolWithDeadline,
        ws="none",
        lifespan="off",
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        **defaults | options,
    )
    server = _EmbeddedServer(config)
    try:
        await server.serve([listener])
    finally:
        for accepting in server.servers if server.started else ():
            accepting.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()

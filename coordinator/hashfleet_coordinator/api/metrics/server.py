"""Serves /metrics and /healthz. Both run on the event loop, so both fail if the coordinator hangs."""

import asyncio
import logging
import socket
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, gzip_accepted

from hashfleet_coordinator.api.http import serve_http
from hashfleet_proto.channels import Address

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)

# A function that returns the text of one scrape, in pieces.
Scrape = Callable[[], Iterable[str]]

# How long a scrape may hold the event loop before it yields.
_TURN_S = 0.0005
_CHUNK_CHARACTERS = 1 << 17
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


async def _chunks(pieces: Iterable[str]) -> AsyncIterator[bytes]:
    """Join pieces into chunks as they are made, so that no scrape is ever whole in memory."""
    held: list[str] = []
    size, turn_began = 0, time.monotonic()
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _CHUNK_CHARACTERS:
            yield "".join(held).encode()
            held, size = [], 0
        if time.monotonic() - turn_began >= _TURN_S:
            await asyncio.sleep(0)
            turn_began = time.monotonic()
    yield "".join(held).encode()


async def _gzipped(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_FRAMING)
    async for chunk in chunks:
        yield await asyncio.to_thread(compressor.compress, chunk)
    yield compressor.flush()


def _build_app(scrape: Scrape) -> "FastAPI":
    from fastapi import Request, Response
    from fastapi.responses import PlainTextResponse, StreamingResponse

    from hashfleet_coordinator.api.http.server import create_app

    async def metrics(request: Request) -> Response:
        body = _chunks(scrape() if request.method == "GET" else ())
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        if gzip_accepted(request.headers.get("accept-encoding", "")):
            return StreamingResponse(_gzipped(body), headers=headers | {"Content-Encoding": "gzip"})
        return StreamingResponse(body, headers=headers)

    async def health() -> Response:
        return PlainTextResponse("ok\n")

    async def refuse(request: Request, _error: Exception) -> Response:
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("use GET\n", 405, {"Allow": "GET, HEAD"})
        return PlainTextResponse("this Hashfleet coordinator serves /metrics and /healthz\n", 404)

    app = create_app(exception_handlers={404: refuse, 405: refuse})
    for ending in ("", "/"):
        app.add_api_route(f"/metrics{ending}", metrics, methods=["GET", "HEAD"])
        app.add_api_route(f"/healthz{ending}", health, methods=["GET", "HEAD"])
    return app


async def serve_metrics(listener: socket.socket, scrape: Scrape) -> None:
    """Serve until cancelled."""
    log.info("metrics are at http://%s/metrics", Address(*listener.getsockname()[:2]))
    await serve_http(listener, lambda: _build_app(scrape))

"""/metrics and /healthz. They are answered on the event loop, so a coordinator that hangs fails both."""

import asyncio
import logging
import socket
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing, suppress
from http import HTTPStatus

import h11
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, gzip_accepted

from hashfleet_proto.channels import Address

log = logging.getLogger(__name__)

Scrape = Callable[[], Iterable[str]]

_EXCHANGE_TIMEOUT_S = 60
# How long a scrape keeps the event loop before it gives way.
_TURN_S = 0.0005
_CHUNK_CHARACTERS = 1 << 19
_READ_BYTES = 1 << 14
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


async def _chunks(pieces: Iterable[str]) -> AsyncIterator[bytes]:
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


class _Exchange:
    """One request and its response. The body is streamed, so no scrape is ever whole in memory."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)
        self._wants_body = True

    async def answer(self, scrape: Scrape) -> None:
        try:
            while (request := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(_READ_BYTES))
        except h11.RemoteProtocolError:
            await self._say(HTTPStatus.BAD_REQUEST, "this port speaks plain HTTP; get /metrics")
        else:
            if isinstance(request, h11.Request):
                await self._route(request, scrape)

    async def _route(self, request: h11.Request, scrape: Scrape) -> None:
        path = request.target.partition(b"?")[0].rstrip(b"/")
        self._wants_body = request.method != b"HEAD"
        if request.method not in (b"GET", b"HEAD"):
            await self._say(HTTPStatus.METHOD_NOT_ALLOWED, "use GET", ("Allow", "GET, HEAD"))
        elif path == b"/healthz":
            await self._say(HTTPStatus.OK, "ok")
        elif path != b"/metrics":
            await self._say(HTTPStatus.NOT_FOUND, "this Hashfleet coordinator serves /metrics and /healthz")
        elif gzip_accepted(dict(request.headers).get(b"accept-encoding", b"").decode("latin-1")):
            await self._respond(HTTPStatus.OK, _gzipped(_chunks(scrape())), ("Content-Encoding", "gzip"))
        else:
            await self._respond(HTTPStatus.OK, _chunks(scrape()))

    async def _say(self, status: HTTPStatus, line: str, *headers: tuple[str, str]) -> None:
        await self._respond(status, _chunks([f"{line}\n"]), *headers)

    async def _respond(self, status: HTTPStatus, body: AsyncIterator[bytes], *more: tuple[str, str]) -> None:
        headers = [("Content-Type", CONTENT_TYPE_PLAIN_0_0_4), ("Connection", "close"), *more]
        await self._send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        if self._wants_body:
            async for chunk in body:
                await self._send(h11.Data(chunk))
        await self._send(h11.EndOfMessage())

    async def _send(self, event: h11.Event) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(self._http.send(event) or b"")
        await self._writer.drain()


async def serve_metrics(listener: socket.socket, scrape: Scrape) -> None:
    """Until cancelled."""
    exchanges: set[asyncio.Task[None]] = set()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            try:
                await asyncio.wait_for(_Exchange(reader, writer).answer(scrape), _EXCHANGE_TIMEOUT_S)
            except TimeoutError:
                # Closing would wait for a client that has stopped reading.
                writer.transport.abort()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        exchange = asyncio.create_task(answer(reader, writer))
        exchanges.add(exchange)
        exchange.add_done_callback(exchanges.discard)

    log.info("metrics are at http://%s/metrics", Address(*listener.getsockname()[:2]))
    with closing(await asyncio.start_server(accept, sock=listener)):
        try:
            await asyncio.Future()
        finally:
            for exchange in exchanges:
                exchange.cancel()

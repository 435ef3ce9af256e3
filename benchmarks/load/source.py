"""A Quantus pool that only hands out jobs. Each mining hash begins with the time at which it was sent."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from benchmarks.loopback import LOOPBACK
from hashfleet_kernels.quantus import MINING_HASH, QUANTUS, target_for_difficulty

_STAMP_BYTES = 8
# No simulated device ever meets it, so every share is a proof share.
_DIFFICULTY = 2**60


def sent_at_ns(header: bytes) -> int:
    """By the monotonic clock."""
    return int.from_bytes(header[:_STAMP_BYTES])


def _new_job() -> dict[str, str]:
    stamp = time.monotonic_ns().to_bytes(_STAMP_BYTES)
    return {
        "job_id": stamp.hex(),
        "mining_hash": (stamp + secrets.token_bytes(MINING_HASH.size - _STAMP_BYTES)).hex(),
        "extranonce": "0a0b0c0d",
        "target": QUANTUS.to_bytes(target_for_difficulty(_DIFFICULTY)).hex(),
    }


def _send(writer: asyncio.StreamWriter, message: object) -> None:
    writer.write(json.dumps(message).encode() + b"\n")


class Source:
    port: int

    def __init__(self) -> None:
        self.pushed_at_ns = 0
        self._clients: set[asyncio.StreamWriter] = set()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        with closing(await asyncio.start_server(self._serve, LOOPBACK, 0)) as server:
            self.port = server.sockets[0].getsockname()[1]
            yield

    def push_job(self) -> None:
        self.pushed_at_ns = time.monotonic_ns()
        for client in self._clients:
            _send(client, {"method": "job", "params": {"job": _new_job()}})

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            async for line in reader:
                request = json.loads(line)
                if request["method"] == "login":
                    self._clients.add(writer)
                    _send(writer, {"id": request["id"], "result": {"id": "load", "job": _new_job()}})
        self._clients.discard(writer)

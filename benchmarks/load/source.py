"""A Quantus pool for the benchmark. Each mining hash begins with the time at which it was sent."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from benchmarks.loopback import LOOPBACK
from hashfleet_kernels.quantus import MINING_HASH, QUANTUS, target_for_difficulty

_STAMP_BYTES = 8
_EXTRANONCE_BYTES = 4
_BACKLOG = 1024


def sent_at_ns(header: bytes) -> int:
    """Return when a job was sent, on the monotonic clock."""
    return int.from_bytes(header[:_STAMP_BYTES])


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Source:
    """It sends every connection the same job, each with its own extranonce, as a real pool does."""

    port: int

    def __init__(self, difficulty: int) -> None:
        self.pushed_at_ns = 0
        # Shares that came on the connection whose job they solve, and those that did not.
        self.accepted = self.misdirected = 0
        self._target = QUANTUS.to_bytes(target_for_difficulty(difficulty)).hex()
        self._extranonces: dict[asyncio.StreamWriter, str] = {}
        self._users: dict[asyncio.StreamWriter, str] = {}

    @property
    def workers(self) -> int:
        """The number of distinct logins that are connected."""
        return len(set(self._users.values()))

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        with closing(await asyncio.start_server(self._serve, LOOPBACK, 0, backlog=_BACKLOG)) as server:
            self.port = server.sockets[0].getsockname()[1]
            yield

    def push_job(self) -> None:
        self.pushed_at_ns = time.monotonic_ns()
        # The agents run in this process too, so the line is serialised once to keep them waiting less.
        before, after = _line({"method": "job", "params": {"job": self._new_job("@")}}).split(b"@")
        for client, extranonce in self._extranonces.items():
            client.write(before + extranonce.encode() + after)

    def _new_job(self, extranonce: str) -> dict[str, str]:
        stamp = time.monotonic_ns().to_bytes(_STAMP_BYTES)
        return {
            "job_id": stamp.hex(),
            "mining_hash": (stamp + secrets.token_bytes(MINING_HASH.size - _STAMP_BYTES)).hex(),
            "extranonce": extranonce,
            "target": self._target,
        }

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            async for line in reader:
                request = json.loads(line)
                writer.write(_line({"id": request["id"], "result": self._answer(writer, request)}))
        self._extranonces.pop(writer, None)
        self._users.pop(writer, None)

    def _answer(self, client: asyncio.StreamWriter, request: dict[str, Any]) -> dict[str, object]:
        if request["method"] == "login":
            self._users[client] = request["params"]["login"]
            extranonce = self._extranonces[client] = secrets.token_hex(_EXTRANONCE_BYTES)
            return {"id": "load", "extensions": ["keepalive"], "job": self._new_job(extranonce)}
        if request["method"] == "submit":
            is_own = request["params"]["nonce"].startswith(self._extranonces[client])
            self.accepted += is_own
            self.misdirected += not is_own
        return {"status": "OK"}

"""One gRPC stream to a coordinator, from the agent's hello until it closes."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import grpc

from hashfleet_agent.link.outbox import Outbox
from hashfleet_proto.channels import (
    KEEPALIVE_MS,
    KEEPALIVE_TIMEOUT_MS,
    Address,
    call_metadata,
    explain_failure,
    is_untrusted_certificate,
    open_channel,
)
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse
from hashfleet_proto.v1.agent_pb2_grpc import AgentServiceStub

_SHORTEST_REPORT_INTERVAL_S = 0.05
_EXPULSIONS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
_REFUSALS = (
    *_EXPULSIONS,
    grpc.StatusCode.ALREADY_EXISTS,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
)


class Client(Protocol):
    """The agent, as a stream sees it."""

    outbox: Outbox

    def introduce(self) -> ConnectRequest:
        """Return the first message of a new stream."""

    def receive(self, response: ConnectResponse) -> None: ...

    def report(self, *, everything: bool) -> ConnectRequest:
        """Return what has changed since the last report. With `everything`, include every status."""

    def lose_coordinator(self, reason: str) -> None: ...


class StreamEnded(Exception):
    """The stream is over. The message tells the operator why."""

    def __init__(
        self,
        reason: str,
        *,
        is_refusal: bool = False,
        code: grpc.StatusCode | None = None,
        silent_s: float = 0,
    ) -> None:
        super().__init__(reason)
        # The coordinator ended the stream on purpose, so it is not down.
        self.is_answer = code in (*_REFUSALS, grpc.StatusCode.RESOURCE_EXHAUSTED)
        # The agent has been revoked, or is no longer known.
        self.is_expulsion = code in _EXPULSIONS
        # How long the coordinator may have been gone before the agent noticed.
        self.silent_s = silent_s
        # The coordinator refused the agent, so retrying will not help until the operator acts.
        self.is_refusal = is_refusal


class WelcomeOverdue(StreamEnded):
    """The coordinator did not answer the hello in time."""


def _free_connection(ended_call: object) -> None:
    """Free an ended call's connection now, without waiting for the garbage collector.

    grpc.aio keeps each call in a reference cycle, and a live call keeps its closed channel reconnecting.
    A coordinator that came back would then get a connection from every attempt made while it was away.
    """
    parts = vars(ended_call)
    its_tasks = [part for part in parts.values() if isinstance(part, asyncio.Task)]
    asyncio.gather(*its_tasks, return_exceptions=True).add_done_callback(lambda _: parts.clear())


class Stream:
    """A gRPC stream. Open it with `async with`, then call `greet` and `exchange`. Both raise StreamEnded."""

    def __init__(self, address: Address, token: Token, identity: Mapping[str, str], client: Client) -> None:
        self._address = address
        self._client = client
        self._channel = open_channel(address, token)
        self._call = AgentServiceStub(self._channel).Connect(metadata=call_metadata(token, identity))

    async def __aenter__(self) -> "Stream":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()
        _free_connection(self._call)

    async def greet(self, deadline_s: float) -> ConnectResponse:
        try:
            async with asyncio.timeout(deadline_s):
                await self._write(self._client.introduce())
                response = await self._read()
        except TimeoutError:
            raise WelcomeOverdue(
                explain_failure(self._address, grpc.StatusCode.DEADLINE_EXCEEDED, "")
            ) from None
        if not response.HasField("welcome"):
            raise StreamEnded(f"the coordinator at {self._address} did not begin with a welcome")
        return response

    async def exchange(self, first: ConnectResponse, leaving: asyncio.Event) -> None:
        """Pass messages both ways. Once `leaving` is set, send a last report and wait for the end."""
        self._client.receive(first)
        interval_s = max(first.welcome.report_interval_s, _SHORTEST_REPORT_INTERVAL_S)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_reporting(interval_s, leaving))
                while True:
                    self._client.receive(await self._read())
        # Avoid `except*`: Python 3.11.2 (Debian 12) wraps an exception from its handler in another group.
        except ExceptionGroup as errors:
            if all(isinstance(error, StreamEnded) for error in errors.exceptions):
                raise errors.exceptions[0] from None
            raise

    async def _keep_reporting(self, interval_s: float, leaving: asyncio.Event) -> None:
        outbox, clock = self._client.outbox, asyncio.get_running_loop().time
        due_at = clock()
        while not leaving.is_set():
            outbox.is_urgent.clear()
            if is_due := clock() >= due_at:
                due_at = clock() + interval_s
            # Send a due report even if it is empty, because a coordinator drops a silent agent.
            if (request := self._client.report(everything=is_due)).ListFields() or is_due:
                await self._write(request)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due_at):
                    await outbox.is_urgent.wait()
        await self._write(self._client.report(everything=True))
        while shares := outbox.take_shares():
            await self._write(ConnectRequest(shares=shares))
        await self._call.done_writing()

    async def _write(self, request: ConnectRequest) -> None:
        # A failed write is ignored, because the next read gives a better reason for the stream's end.
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await self._call.write(request)

    async def _read(self) -> ConnectResponse:
        try:
            response = await self._call.read()
        except grpc.aio.AioRpcError as error:
            raise self._explain(error.code(), error.details() or "") from None
        if not isinstance(response, ConnectResponse):
            raise StreamEnded(f"the coordinator at {self._address} ended the stream")
        return response

    def _explain(self, code: grpc.StatusCode, details: str) -> StreamEnded:
        reason = explain_failure(self._address, code, details)
        if code in _REFUSALS:
            return StreamEnded(
                f"the coordinator at {self._address} refused this agent: {reason}", is_refusal=True, code=code
            )
        if str(self._address) not in reason:
            reason = f"lost the coordinator at {self._address}: {reason}"
        is_unanswered_ping = re.search(r"keepalive|\bping\b", details, re.IGNORECASE)
        silent_s = (KEEPALIVE_MS + KEEPALIVE_TIMEOUT_MS) / 1000 if is_unanswered_ping else 0
        return StreamEnded(reason, is_refusal=is_untrusted_certificate(details), code=code, silent_s=silent_s)

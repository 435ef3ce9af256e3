"""How `coordinatorctl` finds its coordinator and calls it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import grpc
import typer

from hashfleet.failures import CommandError, NoAnswer
from hashfleet.service.layout import installed_coordinator
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.channels import (
    DEFAULT_PORT,
    Address,
    call_metadata,
    explain_failure,
    open_blocking_channel,
)
from hashfleet_proto.tokens import Token, read_token

Request = TypeVar("Request")
Response = TypeVar("Response")

CALL_TIMEOUT_S = 60
_UNANSWERED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class CoordinatorTooOld(CommandError):
    """The coordinator is of an earlier version, which lacks the call."""


@dataclass
class Connection:
    """A connection to one coordinator. It opens at the first call, so that `--help` needs no coordinator."""

    given_address: Address | None
    token_file: Path | None
    state_dir: Path

    @cached_property
    def address(self) -> Address:
        return (
            self.given_address or StateFolder(self.state_dir).address() or Address("127.0.0.1", DEFAULT_PORT)
        )

    @cached_property
    def token(self) -> Token:
        local_token = StateFolder(self.state_dir).admin_token
        if not self.token_file and not local_token.exists():
            if service := installed_coordinator():
                raise CommandError(f"only root can read the token of {service.name}; put sudo before this")
            raise CommandError(
                f"there is no admin token at {local_token}; on the coordinator's host pass its --state-dir,"
                " and elsewhere --coordinator and --token-file"
            )
        return read_token(self.token_file or local_token)

    @cached_property
    def channel(self) -> grpc.Channel:
        return open_blocking_channel(self.address, self.token)

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        timeout_s: float | None = CALL_TIMEOUT_S,
    ) -> Response:
        try:
            return method(request, metadata=call_metadata(self.token), timeout=timeout_s)
        except grpc.RpcError as error:
            raise self._failure(error) from None

    def stream(
        self, method: "grpc.UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> Iterator[Response]:
        try:
            yield from method(request, metadata=call_metadata(self.token))
        except grpc.RpcError as error:
            raise self._failure(error) from None

    def _failure(self, error: grpc.RpcError) -> CommandError:
        message = explain_failure(self.address, error.code(), error.details())
        if error.code() is grpc.StatusCode.UNAVAILABLE:
            # Drop the cached address and channel. The coordinator may return on another port, and a new
            # channel connects without a back-off delay.
            for cached in ("address", "channel"):
                vars(self).pop(cached, None)
        if error.code() in _UNANSWERED:
            return NoAnswer(message)
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return CoordinatorTooOld(message)
        return CommandError(message, status=2 if error.code() is grpc.StatusCode.INVALID_ARGUMENT else 1)


def connection_of(context: typer.Context) -> Connection:
    connection: Connection = context.obj
    return connection

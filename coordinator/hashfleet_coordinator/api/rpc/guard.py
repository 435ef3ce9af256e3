"""Checks every administrative call's token, and turns our errors into gRPC statuses."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import MethodOptions

from hashfleet_coordinator import errors
from hashfleet_coordinator.auth.tokens import Role, StoredToken, TokenStore
from hashfleet_proto.protocol import AUTHORIZATION_KEY

ServicerContext = grpc.aio.ServicerContext[Any, Any]

# These services need no token. An agent authenticates with its own key, and health checks are public.
_UNGUARDED = ("/hashfleet.v1.AgentService/", "/hashfleet.v1.DownloadService/", "/grpc.health.v1.Health/")
_CODES = {
    errors.BadInput: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Conflict: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    errors.OverLimit: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
# Error details travel in an HTTP/2 header, and clients refuse large headers.
_MAX_DETAILS_BYTES = 2500

_caller: ContextVar[StoredToken] = ContextVar("caller")


def caller_name() -> str:
    """Return the name of the token that made the present call."""
    return _caller.get().name


def caller_is_peer() -> bool:
    """Tell whether another coordinator made the present call. It wants only this coordinator's part."""
    return _caller.get().role == Role.PEER


def metadata_text(context: ServicerContext, key: str) -> str:
    return next((str(value) for name, value in context.invocation_metadata() or () if name == key), "")


@asynccontextmanager
async def errors_as_status(context: ServicerContext) -> AsyncIterator[None]:
    try:
        yield
    except errors.CoordinatorError as error:
        code = next(
            (code for kind, code in _CODES.items() if isinstance(error, kind)), grpc.StatusCode.UNAVAILABLE
        )
        await context.abort(code, str(error).encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore"))


def _roles_allowed(path: str) -> set[Role]:
    service, _, method = path.lstrip("/").partition("/")
    descriptor = descriptor_pool.Default().FindServiceByName(service).methods_by_name[method]
    changes_nothing = descriptor.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
    return {Role.ADMIN, Role.PEER, Role.READ_ONLY} if changes_nothing else {Role.ADMIN, Role.PEER}


class Guard(grpc.aio.ServerInterceptor):
    """Lets a call through only with a token whose role allows it."""

    def __init__(self, tokens: TokenStore) -> None:
        self._tokens = tokens

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(details)
        if handler is None or details.method.startswith(_UNGUARDED):
            return handler
        allowed = _roles_allowed(details.method)

        async def answer(request: object, context: ServicerContext) -> object:
            async with errors_as_status(context):
                await self._authorize(context, allowed)
                return await handler.unary_unary(request, context)

        async def stream(request: object, context: ServicerContext) -> None:
            async with errors_as_status(context):
                await self._authorize(context, allowed)
                async for response in handler.unary_stream(request, context):
                    # A token that expires or is revoked during the stream gets no more responses.
                    await self._authorize(context, allowed)
                    await context.write(response)

        codecs = (handler.request_deserializer, handler.response_serializer)
        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(answer, *codecs)

    async def _authorize(self, context: ServicerContext, allowed: set[Role]) -> None:
        token = await self._tokens.authenticate(metadata_text(context, AUTHORIZATION_KEY))
        if token.role not in allowed:
            raise errors.Forbidden(
                f"token {token.name} is a {token.role} token, which cannot do this; use an admin token"
            )
        _caller.set(token)

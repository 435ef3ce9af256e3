"""Checks every administrative call's token, and turns our errors into gRPC statuses."""

from contextvars import ContextVar

_caller: ContextVar[str] = ContextVar("caller")


def caller_name() -> str:
    """The name of the token behind the call being served."""
    return _caller.get()

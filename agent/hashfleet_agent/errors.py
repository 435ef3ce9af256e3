"""Errors that the user can fix. Each message says what failed, why, and what to do next."""

NO_USABLE_GPU = "no usable GPU was found; run `hashfleet doctor`, or pass --devices cpu"


class AgentError(Exception):
    """The base of the agent's errors. The command exits with status 1."""


class BadUsage(AgentError):
    """A flag is wrong. The command exits with status 2."""

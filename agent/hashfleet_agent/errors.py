"""Failures that an operator can mend. Each message names the thing, the cause and the next step."""


class AgentError(Exception):
    """The command exits with status 1."""


class BadUsage(AgentError):
    """A flag is wrong. The command exits with status 2."""

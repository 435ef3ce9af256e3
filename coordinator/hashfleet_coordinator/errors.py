"""Failures that an operator can fix. Each message names the thing, the cause and the next step."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_LISTED = 6


class CoordinatorError(Exception):
    """The base of the coordinator's errors. The command exits with status 1."""


class BadInput(CoordinatorError):
    """A flag, a request or a file is wrong. The command exits with status 2."""


class NotFound(CoordinatorError):
    """Nothing has that name, or matches that selector."""


class Conflict(CoordinatorError):
    """The request is well formed, but the present state forbids it."""


class Unauthenticated(CoordinatorError):
    """The caller's credential is missing, unknown, expired or revoked."""


class Forbidden(CoordinatorError):
    """The caller's credential does not allow this."""


class OverLimit(CoordinatorError):
    """An agent went past a stated limit."""


class DatabaseUnavailable(CoordinatorError):
    """The database cannot be reached or written just now."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a question about the nearest known name, with a space after it, or nothing if none is near."""
    near = get_close_matches(name, known, n=1)
    return f"did you mean {near[0]}? " if near else ""


def listed(names: Sequence[str]) -> str:
    """Join names for a message, as in "a, b, c, d, e, f and 3 more"."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")

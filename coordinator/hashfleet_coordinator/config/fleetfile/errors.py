"""Errors in a fleet file, and helpers that word them without repeating a secret."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

# The keys and list positions that lead from the top of a file to one value.
KeyPath = tuple[str | int, ...]

_LONGEST_LIST = 12


class FieldError(ValueError):
    """An error in the value at `path`. The path starts at the entry that is being checked."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path

    def under(self, *parents: str | int) -> "FieldError":
        """Return the same error, with `parents` in front of its path."""
        return type(self)(str(self), *parents, *self.path)


class BadKey(FieldError):
    """An error in a key itself. Its path ends with that key, which could be part of a password."""


def dotted(path: KeyPath) -> str:
    """Return a path as people read it, such as "pools.main.user"."""
    return ".".join(key for key in path if isinstance(key, str))


def shown(text: object) -> str:
    """Quote a wrong value for a message, or return "this" if the value could hold a password.

    Wrong indentation can fold a `password:` line into any value.
    """
    is_harmless = re.fullmatch(r"(?:[\w .,%+°*/'€£¥-]|(?<=\d):){1,48}", str(text))
    return f'"{text}"' if is_harmless and "password" not in str(text)[1:] else "this"


def closest(word: str, valid: Iterable[str]) -> str | None:
    """Return the valid word that `word` is most likely a misspelling of."""
    spellings = {each.lower(): each for each in valid}
    return next((spellings[each] for each in get_close_matches(word.lower()[:200], spellings, n=1)), None)


def nearest(word: str, valid: Iterable[str]) -> str:
    """Return advice for a word that is not valid: the nearest spelling, or else the choices."""
    choices = list(dict.fromkeys(valid))
    if near := closest(word, choices):
        return f"did you mean {near}?"
    if not choices:
        return "there are none"
    return f"choose from {', '.join(choices[:_LONGEST_LIST])}{', ...' if choices[_LONGEST_LIST:] else ''}"


def walk(content: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Yield every value inside nested mappings and lists, with its path."""
    yield path, content
    if isinstance(content, dict):
        for key, value in content.items():
            yield from walk(value, (*path, key))
    elif isinstance(content, list):
        for index, value in enumerate(content):
            yield from walk(value, (*path, index))

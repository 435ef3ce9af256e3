"""What can be wrong with a fleet file, in words that never repeat a secret."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# The keys and list positions that lead from the top of a file to one value.
KeyPath = tuple[str | int, ...]

_LONGEST_LIST = 12


class Problem(ValueError):
    """A fault at `path`, which starts at whatever is being checked."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path


def shown(text: object) -> str:
    """A wrong value for a message. A slip of indentation can fold a `password:` line into any value."""
    is_harmless = re.fullmatch(r"(?:[\w .,%+°*/'-]|(?<=\d):){1,48}", str(text))
    return f'"{text}"' if is_harmless and "password" not in str(text)[1:] else "this"


def nearest(word: str, valid: Iterable[str]) -> str:
    """The next step after a word that is not one of `valid`."""
    spellings = {each.lower(): each for each in valid}
    if near := get_close_matches(word.lower()[:200], spellings, n=1):
        return f"did you mean {spellings[near[0]]}?"
    if not spellings:
        return "there are none"
    listed = list(spellings.values())
    return f"choose from {', '.join(listed[:_LONGEST_LIST])}{', ...' if listed[_LONGEST_LIST:] else ''}"

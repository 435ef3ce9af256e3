"""Finds the characters that web pages, chat programs and word processors put into pasted text.

They look like a quote, a hyphen or nothing at all, but YAML keeps them as part of the value. In a login they
send the earnings nowhere, and in a `match` they make a profile fit no device.
"""

import re
import unicodedata
from collections.abc import Iterator

from hashfleet_coordinator.config.fleetfile.errors import BadKey, FieldError, KeyPath, walk

_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2039\u203a\u2032\u2033\u00b4"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_ELLIPSIS = "\u2026"
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
# Format characters, and every kind of space or line break.
_INVISIBLE_CATEGORIES = ("Cf", "Zs", "Zl", "Zp")


def _is_invisible(character: str) -> bool:
    return character != " " and unicodedata.category(character) in _INVISIBLE_CATEGORIES


def _advice(character: str) -> str:
    """Return what to do about a pasted character, or "" for any other character."""
    if character in _QUOTES:
        return 'use straight quotes (") in place of curly quotes, or none'
    if character in _DASHES:
        return "type a plain hyphen (-) in place of this dash"
    if character == _ELLIPSIS:
        return "the text was shortened for display, so copy the whole of it"
    if _FULL_WIDTH.match(character):
        return f"type a plain {unicodedata.normalize('NFKC', character)} in its place"
    return "it is invisible, so retype this text" if _is_invisible(character) else ""


def describe_pasted(text: str) -> str:
    """Name the first pasted character in `text`, with the cure. Return "" if there is none."""
    for character in "" if text.isascii() else text:
        if advice := _advice(character):
            name = unicodedata.name(character, "character").lower()
            return f"this holds a pasted {name} (U+{ord(character):04X}); {advice}"
    return ""


def _suspect_part(text: str, path: KeyPath) -> str:
    """Return the part of a valid value in which a pasted character cannot be meant."""
    keys = [key for key in path if isinstance(key, str)]
    # Days and hours have been parsed already, and their ranges may be written with any dash.
    if keys[-2:] in (["when", "days"], ["when", "hours"]):
        return ""
    # A password or a label is free text, in which a dash or an apostrophe may be meant.
    if keys[-1:] == ["password"] or keys[-2:-1] == ["labels"]:
        is_quoted = text[0] in _QUOTES and text[-1] in _QUOTES
        return text[0] if is_quoted else "".join(filter(_is_invisible, text))
    return text


def pasted_characters(stated: object) -> Iterator[FieldError]:
    """Yield an error for each key or value of a valid entry that holds a pasted character."""
    for path, value in walk(stated):
        if path and isinstance(path[-1], str) and (cause := describe_pasted(path[-1])):
            yield BadKey(cause, *path)
        elif isinstance(value, str) and value and (cause := describe_pasted(_suspect_part(value, path))):
            yield FieldError(cause, *path)

"""Finds the characters that web pages, chat programs and word processors put into pasted text.

They look like a quote, a hyphen or nothing at all, but YAML keeps them as part of the value. In a login they
send the earnings nowhere, and in a `match` they make a profile fit no device.
"""

import re
import unicodedata
from collections.abc import Iterator

from hashfleet_coordinator.config.fleetfile.errors import BadKey, FieldError, KeyPath, walk

_QUOTES = (
    "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2039\u203a\u2032\u2033\u00b4"
    "\u02b9\u02ba\u02bc\u275b\u275c\u275d\u275e\u300c\u300d\u300e\u300f\u301d\u301e\u301f"
)
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\ufe58\ufe63"
_ELLIPSIS = "\u2026"
_IDEOGRAPHIC_FULL_STOP = "\u3002"
# Full-width, small and mathematical forms of ASCII, and the ligatures of a PDF file.
_OTHER_FORMS = re.compile(
    "[\u2024\ufb00-\ufb06\ufe52\uff01-\uff5e\U0001d400-\U0001d6a3\U0001d7ce-\U0001d7ff]"
)
# What is left of a curly quote, a dash or a byte order mark that was saved in the wrong encoding.
_GARBLED = re.compile("\ufffd|\u00e2(?=\u20ac)|\u00ef(?=\u00bb\u00bf)")
# A Greek or Cyrillic letter beside a Latin one. Many of them look the same.
_LOOKALIKE = re.compile("(?<=[A-Za-z])[\u0391-\u04ff]|[\u0391-\u04ff](?=[0-9]*[A-Za-z])")
# Variation selectors and fillers, which Unicode counts as marks, letters or symbols.
_BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc]")
# Format characters, and every kind of space or line break.
_INVISIBLE_CATEGORIES = ("Cf", "Zs", "Zl", "Zp")


def _is_invisible(character: str) -> bool:
    is_blank = unicodedata.category(character) in _INVISIBLE_CATEGORIES or bool(_BLANKS.match(character))
    return is_blank and character != " "


def _advice(character: str) -> str:
    """Return what to do about a pasted character, or "" for any other character."""
    if character in _QUOTES:
        return 'use straight quotes (") in place of curly quotes, or none'
    if character in _DASHES:
        return "type a plain hyphen (-) in place of this dash"
    if character == _ELLIPSIS:
        return "the text was shortened for display, so copy the whole of it"
    if character == _IDEOGRAPHIC_FULL_STOP:
        return "type a plain . in its place"
    if _OTHER_FORMS.match(character):
        return f"type a plain {unicodedata.normalize('NFKC', character)} in its place"
    return "it is invisible, so retype this text" if _is_invisible(character) else ""


def describe_pasted(text: str) -> str:
    """Name the first pasted character in `text`, with the cure. Return "" if there is none."""
    if garbled := _GARBLED.search(text):
        return _named(garbled[0], "the text was saved in the wrong encoding, so retype it")
    for character in "" if text.isascii() else text:
        if advice := _advice(character):
            return _named(character, advice)
    return ""


def _named(character: str, advice: str) -> str:
    name = unicodedata.name(character, "character").lower()
    return f"this holds a pasted {name} (U+{ord(character):04X}); {advice}"


def _suspect_part(text: str, path: KeyPath) -> str:
    """Return the part of a valid value to search for pasted characters."""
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
    """Yield an error for each key or value that holds a pasted character."""
    for path, value in walk(stated):
        if path and isinstance(path[-1], str) and (cause := describe_pasted(path[-1])):
            yield BadKey(cause, *path)
        elif isinstance(value, str) and value and (cause := describe_pasted(_suspect_part(value, path))):
            yield FieldError(cause, *path)
        elif path[-1:] == ("user",) and (letter := _LOOKALIKE.search(str(value).partition(".")[0])):
            yield FieldError(
                _named(letter[0], "it only looks Latin, so copy the wallet address again"), *path
            )

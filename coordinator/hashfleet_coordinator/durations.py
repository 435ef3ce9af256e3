"""Parses and formats durations such as "1h30m"."""

import re

_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("y", "year", "years"), 365 * 86400),
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_TERM = rf"({_NUMBER})\s*([a-z]+)\s*"
_LONGEST_S = 100 * _SECONDS["y"]


def parse_duration(text: str) -> float:
    """Convert "90", "30s", "15 min" or "1h30m" to seconds. Raise ValueError with a message for the user."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        cleaned += "s"
    terms = re.findall(_TERM, cleaned) if re.fullmatch(f"(?:{_TERM})+", cleaned) else []
    if not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f'"{text}" is not a length of time; write it like 30s, 15m, 1h30m or 7d')
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in terms)
    if seconds > _LONGEST_S:
        raise ValueError(f'"{text}" is longer than the limit of 100 years')
    return seconds

"""Quantities as people read them, in terminals, pages and messages."""

_RATE_UNITS = {"hashes": "H/s", "solutions": "Sol/s"}
_PREFIXES = ("", "k", "M", "G", "T", "P", "E", "Z", "Y")
_TIME_UNITS = (("y", 365.25 * 86400), ("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def scaled(value: float, unit: str = "") -> str:
    """Write a value with an SI prefix: 36500000000 and "H/s" give "36.5 GH/s"."""
    for prefix in _PREFIXES:
        if abs(value) < 999.95:
            return f"{value:.4g} {prefix}{unit}".rstrip()
        value /= 1000
    return f"{value * 1000 ** len(_PREFIXES):.3g} {unit}".rstrip()


def rate(value: float, unit: str) -> str:
    """Write a rate of work. `unit` is an algorithm's: "hashes" or "solutions"."""
    return scaled(value, _RATE_UNITS.get(unit, f"{unit}/s"))


def duration(seconds: float) -> str:
    """Write a length of time in the largest unit that it fills."""
    for name, size in _TIME_UNITS:
        if seconds >= size:
            return f"{seconds / size:.3g} {name}"
    return f"{seconds * 1000:.0f} ms"


def counted(number: int, noun: str) -> str:
    """Write "1 device" or "2 devices"."""
    return f"{number} {noun}{'s' * (number != 1)}"

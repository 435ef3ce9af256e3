"""Values as people read them."""

from datetime import datetime

_RATE_UNITS = {"hashes": "H/s", "solutions": "Sol/s"}
_PREFIXES = ("", "k", "M", "G", "T", "P", "E", "Z", "Y")
_TIME_UNITS = (("y", 365.25 * 86400), ("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def plain(text: str) -> str:
    """Others' text, with each character that a terminal would act on written as an escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def scaled(value: float, unit: str = "") -> str:
    """36500000000 and "H/s" give "36.5 GH/s"."""
    for prefix in _PREFIXES:
        if abs(value) < 999.95:
            return f"{value:.4g} {prefix}{unit}".rstrip()
        value /= 1000
    return f"{value * 1000 ** len(_PREFIXES):.3g} {unit}".rstrip()


def rate(value: float, unit: str) -> str:
    """`unit` is an algorithm's: "hashes" or "solutions"."""
    return scaled(value, _RATE_UNITS.get(unit, f"{unit}/s"))


def duration(seconds: float) -> str:
    for name, size in _TIME_UNITS:
        if seconds >= size:
            return f"{seconds / size:.3g} {name}"
    return f"{seconds * 1000:.0f} ms"


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")

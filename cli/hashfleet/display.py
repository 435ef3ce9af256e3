"""Values and others' text as a terminal shows them."""

from datetime import datetime

from hashfleet_coordinator.queries.units import duration, rate, scaled

__all__ = ["duration", "local_time", "plain", "rate", "scaled"]


def plain(text: str) -> str:
    """Make others' text safe to print, by writing each control character as an escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")

"""Time windows: days and hours in a time zone, as a time-of-use tariff states them."""

import re
from datetime import datetime
from functools import cached_property
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator

from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.config.fleetfile.values import Entry, Word, comma_separated

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {"weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun", "daily": "mon-sun"}
_MINUTES_A_DAY = 24 * 60
_RANGE_MARK = re.compile(r"\s*[-\N{EN DASH}\N{EM DASH}]\s*|\s+to\s+")
_CLOCK = re.compile(r"(\d\d?)(?:[:.]([0-5]\d))?\s*(am|pm)?")


def _day(name: str) -> int:
    for index, day in enumerate(_DAYS):
        if len(name) >= 2 and day.startswith(name):
            return index
    raise ValueError(f"{shown(name)} is not a day; {nearest(name[:3], (day[:3] for day in _DAYS))}")


def _days(span: str) -> list[int]:
    ends = _RANGE_MARK.split(_DAY_GROUPS.get(span.lower(), span.lower()), maxsplit=1)
    first, last = _day(ends[0]), _day(ends[-1])
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


def minute_of_day(clock: str) -> int | None:
    """Read a time such as "16:30" or "4pm". Return None if it is not one."""
    found = _CLOCK.fullmatch(clock)
    if not found or (found[3] and not 1 <= int(found[1]) <= 12):
        return None
    hour = int(found[1]) % 12 + 12 * (found[3] == "pm") if found[3] else int(found[1])
    minute = hour * 60 + int(found[2] or 0)
    return minute if minute <= _MINUTES_A_DAY else None


def _minutes(span: str) -> range:
    """Return a span's minutes, counted from the start of its day. A night therefore runs past 24:00."""
    match [minute_of_day(clock) for clock in _RANGE_MARK.split(span.lower())]:
        case [int(start), int(end)] if start != end:
            start %= _MINUTES_A_DAY
            return range(start, end if end > start else end + _MINUTES_A_DAY)
    raise ValueError(f'{shown(span)} is not a span of hours; write it like "16:00-21:00" or "22:00-06:00"')


def _checked_days(value: object) -> tuple[str, ...]:
    return tuple(span for span in comma_separated(value) if _days(span))


def _checked_hours(value: object) -> tuple[str, ...]:
    return tuple(span for span in comma_separated(value) if _minutes(span))


def _checked_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in sorted(available_timezones())}
    if name.lower() not in zones:
        raise ValueError(f"{shown(name)} is not a time zone; {nearest(name, zones.values())}")
    return zones[name.lower()]


Zone = Annotated[Word, AfterValidator(_checked_zone)]


class TimeWindow(Entry):
    """A weekly schedule. Hours that pass midnight belong to the day on which they start."""

    days: Annotated[tuple[str, ...], BeforeValidator(_checked_days)] = ("mon-sun",)
    hours: Annotated[tuple[str, ...], BeforeValidator(_checked_hours)] = ("00:00-24:00",)
    # The zone is required, since coordinators that share a database may be in different time zones.
    zone: Zone

    @cached_property
    def _minutes_of_week(self) -> list[range]:
        return [
            range(day * _MINUTES_A_DAY + minutes.start, day * _MINUTES_A_DAY + minutes.stop)
            for day in {day for span in self.days for day in _days(span)}
            for minutes in map(_minutes, self.hours)
        ]

    def contains(self, time: float) -> bool:
        """Return whether the window is open at a Unix time."""
        local = datetime.fromtimestamp(time, ZoneInfo(self.zone))
        minute = local.weekday() * _MINUTES_A_DAY + local.hour * 60 + local.minute
        return any(minute in span or minute + 7 * _MINUTES_A_DAY in span for span in self._minutes_of_week)

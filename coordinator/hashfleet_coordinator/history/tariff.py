"""Applies electricity prices to the minutes and hours of the history."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

from hashfleet_coordinator.config.fleetfile.prices import Price, price_per_kwh
from hashfleet_coordinator.history.work_sums import DAY_S, HOUR_S, MINUTE_S

_JOULES_PER_KWH = 3.6e6

# A band is a set of minutes in which the same time windows are open. It is identified by one of those
# minutes.
Band = int
# The fraction of a stretch of time that falls in each band.
Mix = tuple[tuple[Band, float], ...]


def mix_of(bands: Sequence[Band]) -> Mix:
    return tuple((band, count / len(bands)) for band, count in sorted(Counter(bands).items()))


class Tariff:
    def __init__(self, prices: Mapping[str, Price], labels: Mapping[str, Mapping[str, str]]) -> None:
        self._windows = [price.match.when for price in prices.values() if price.match.when]
        self._zones = [ZoneInfo(name) for name in {window.zone for window in self._windows}]
        self._bands: dict[tuple[bool, ...], Band] = {}
        self._hours: dict[object, list[Band]] = {}
        self._price = cache(lambda agent, band: price_per_kwh(prices, agent, labels.get(agent, {}), band))

    def bands_of_hour(self, start: int) -> list[Band]:
        """Return the band of each minute."""
        minutes = range(start, start + HOUR_S, MINUTE_S)
        # Price windows repeat every week, except across a daylight-saving change.
        offsets = [
            datetime.fromtimestamp(minutes[end], zone).utcoffset() for zone in self._zones for end in (0, -1)
        ]
        key = (start % (7 * DAY_S), *offsets)
        if key not in self._hours:
            self._hours[key] = [
                self._bands.setdefault(tuple(window.contains(minute) for window in self._windows), minute)
                for minute in minutes
            ]
        return self._hours[key]

    def charge(self, agent: str, mix: Mix, energy_j: float) -> tuple[float, float]:
        """Return the cost of energy drawn evenly over `mix`, and the joules that had a price."""
        cost = priced_j = 0.0
        for band, share in mix:
            if (price := self._price(agent, band)) is not None:
                cost += price * share * energy_j / _JOULES_PER_KWH
                priced_j += share * energy_j
        return cost, priced_j

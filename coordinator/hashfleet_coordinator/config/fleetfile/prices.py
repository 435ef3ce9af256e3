"""What electricity costs, by host and time."""

from collections.abc import Mapping
from typing import Annotated

from hashfleet_coordinator.config.fleetfile.matching import TimedHostMatch
from hashfleet_coordinator.config.fleetfile.values import Entry, Priority, number


class Price(Entry):
    match: TimedHostMatch = TimedHostMatch()
    priority: Priority = 0
    # In the operator's own currency. Spot prices can be negative.
    per_kwh: Annotated[float, number(-1e6, 1e6)]


def price_per_kwh(
    prices: Mapping[str, Price], agent: str, labels: Mapping[str, str], time: float
) -> float | None:
    """Return a host's price at a Unix time, or None if it has none. Prices rank as profiles do."""
    fitting = [
        price
        for price in prices.values()
        if price.match.fits_host(agent, labels) and price.match.is_open(time)
    ]
    fitting.sort(key=lambda price: (price.priority, price.match.conditions))
    return fitting[-1].per_kwh if fitting else None

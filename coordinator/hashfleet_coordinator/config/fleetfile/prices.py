"""What electricity costs, by host and time."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from hashfleet_coordinator.config.fleetfile.matching import TimedHostMatch
from hashfleet_coordinator.config.fleetfile.values import (
    ANY_CURRENCY,
    PERCENT,
    WATTS,
    Entry,
    Priority,
    number,
)


class Price(Entry):
    match: TimedHostMatch = TimedHostMatch()
    priority: Priority = 0
    # The price in the user's own currency. Spot prices can be negative.
    per_kwh: Annotated[float, number(-1e6, 1e6), ANY_CURRENCY]
    # What the rest of the host draws from its power supply: the board, the CPU and the case fans.
    host_watts: Annotated[float, number(0, 1e5, WATTS)] | None = None
    supply_efficiency_percent: Annotated[float, number(50, 100, PERCENT)] | None = None


class HostTariff(NamedTuple):
    """What one host pays for electricity at one time."""

    # None when no price covers the host at that time.
    per_kwh: float | None = None
    host_watts: float = 0.0
    # From 0.5 to 1.
    supply_efficiency: float = 1.0

    def cost_per_day(self, supplied_w: float) -> float | None:
        """Return the cost of watts that are drawn from the power supply, with the supply's loss."""
        return (
            None if self.per_kwh is None else supplied_w / self.supply_efficiency * 24 / 1000 * self.per_kwh
        )


def host_tariff(
    prices: Mapping[str, Price], agent: str, labels: Mapping[str, str], time: float
) -> HostTariff:
    """Return a host's tariff at a Unix time. Ties go as they do among profiles.

    A host's watts and its supply do not change with the hour. So when the price in force leaves them out,
    they come from any other price that fits the host.
    """
    fitting = [
        (price.match.is_open(time), price)
        for price in prices.values()
        if price.match.fits_host(agent, labels)
    ]
    fitting.sort(key=lambda each: (each[0], each[1].priority, each[1].match.conditions))
    per_kwh, host_watts, percent = None, 0.0, 100.0
    for is_open, price in fitting:
        per_kwh = price.per_kwh if is_open else None
        host_watts = host_watts if price.host_watts is None else price.host_watts
        percent = price.supply_efficiency_percent or percent
    return HostTariff(per_kwh, host_watts, percent / 100)


def price_per_kwh(
    prices: Mapping[str, Price], agent: str, labels: Mapping[str, str], time: float
) -> float | None:
    """Return None when no price covers that host at that Unix time."""
    return host_tariff(prices, agent, labels, time).per_kwh

"""Queries that more than one dashboard needs."""

from grafana_foundation_sdk.builders import timeseries

from grafana.generator.panels import Query, graph

# Grafana's units for work, by the `unit` of hashfleet_algorithm_info.
RATE_UNITS = {"hashes": "Hs", "solutions": "si:Sol/s"}
EFFICIENCY_UNITS = {"hashes": "si:H/J", "solutions": "si:Sol/J"}
AMOUNT_UNITS = {"hashes": "si:H", "solutions": "si:Sol"}


def rate(counter: str, by: str, window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate({counter}[{window}]))"


def by_unit(expression: str, legend: str, units: dict[str, str]) -> list[Query]:
    """One query for hashes and one for solutions. The expression keeps its `algorithm` label."""
    return [
        Query(f'({expression}) and on (algorithm) hashfleet_algorithm_info{{unit="{name}"}}', legend, unit)
        for name, unit in units.items()
    ]


def claimed_against_verified(selector: str, by: str, legend: str) -> timeseries.Panel:
    claimed = rate(f"hashfleet_hashes_total{{{selector}}}", by, "30m")
    verified = rate(f"hashfleet_verified_hashes_total{{{selector}}}", by, "30m")
    return graph(
        "Claimed against verified, 30 min",
        *by_unit(claimed, f"{legend} claimed", RATE_UNITS),
        *by_unit(verified, f"{legend} verified", RATE_UNITS),
    ).description(
        "Verified work rests on about 90 shares a device in 30 minutes, so luck moves it by about 10% for"
        " one device and 1% for a hundred."
    )


def work_per_joule(devices: str, by: str, legend: str) -> list[Query]:
    """Work per joule. Both the work and the watts count only devices that mine and have a meter."""
    work = rate(f'hashfleet_hashes_total{{{devices}, algorithm=~"$algorithm"}}', "agent, device, algorithm")
    watts = rate(f"hashfleet_device_energy_joules_total{{{devices}}}", "agent, device")
    metered_work = f"{work} and on (agent, device) {watts}"
    # The power of 0 turns a rate into a 1 that carries the algorithm over to the watts.
    working_watts = f"({work} > 0) ^ 0 * on (agent, device) group_left {watts}"
    ratio = f"sum by ({by}) ({metered_work}) / (sum by ({by}) ({working_watts}) > 0)"
    return by_unit(ratio, legend, EFFICIENCY_UNITS)


def percentiles(histogram: str, selector: str, by: str) -> list[Query]:
    buckets = rate(f"{histogram}_bucket{{{selector}}}", f"{by}, le", "15m")
    return [
        Query(f"histogram_quantile({part}, {buckets})", f"{{{{{by}}}}} {name}", "s")
        for name, part in (("median", 0.5), ("99th percentile", 0.99))
    ]

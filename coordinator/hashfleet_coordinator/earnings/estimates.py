"""What devices make a day: at their present rates and watts, and on other coins according to benches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median

from hashfleet_coordinator.config.fleetfile.coins import PRACTICE, TESTNET
from hashfleet_coordinator.config.fleetfile.prices import HostTariff, Price, host_tariff
from hashfleet_coordinator.earnings.market import Market, WorkValue
from hashfleet_coordinator.history.work_sums import DAY_S
from hashfleet_coordinator.queries.snapshot import device_name, reading
from hashfleet_kernels.registry import ALGORITHMS, UnknownAlgorithm, choose
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DEVICE_STATE_MISSING, DEVICE_STATE_OFFLINE
from hashfleet_proto.v1.earnings_pb2 import CoinComparison, DeviceEarnings
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.tasks_pb2 import Benchmark

NO_METER = "the cost is unknown: the device reports no watts"
NO_TARIFF = "the cost is unknown: set per_kwh under prices"

_IDLE = WorkValue("")
# Merging this gives a view its `earnings`. Reading the unset field instead would attach a block of the C heap
# to the view, as `LocalViews` explains.
_EMPTY_EARNINGS = DeviceView(earnings=DeviceEarnings()).SerializeToString()


def _fill(
    earnings: DeviceEarnings, value: WorkValue, rate: float, watts: float | None, tariff: HostTariff
) -> None:
    earnings.coin = value.coin
    if value.coins_per_work is not None:
        earnings.coins_per_day = rate * DAY_S * value.coins_per_work
    if value.revenue_per_work is not None:
        earnings.revenue_per_day = rate * DAY_S * value.revenue_per_work
    else:
        earnings.unknown.append(value.unknown)
    if watts is None:
        earnings.unknown.append(NO_METER)
        return
    earnings.wall_power_w = watts / tariff.supply_efficiency
    if (cost := tariff.cost_per_day(watts)) is None:
        earnings.unknown.append(NO_TARIFF)
    else:
        earnings.cost_per_day = cost


def estimate_devices(
    views: Sequence[DeviceView], market: Market, prices: Mapping[str, Price], now: float
) -> None:
    """Fill in `earnings` for each connected device. `views` must hold whole agents.

    A host's own watts are shared equally among its devices, so that any grouping counts them once.
    """
    connected = [view for view in views if view.state != DEVICE_STATE_OFFLINE]
    devices_of = Counter(view.agent for view in connected)
    tariffs: dict[str, HostTariff] = {}
    for view in connected:
        agent = view.agent
        if agent not in tariffs:
            tariffs[agent] = host_tariff(prices, agent, view.labels, now)
        watts = 0.0 if view.state == DEVICE_STATE_MISSING else reading(view, "power_w")
        if watts is not None:
            watts += tariffs[agent].host_watts / devices_of[agent]
        value = market.at_pool(view.pool) if view.state == DEVICE_STATE_MINING and view.pool else _IDLE
        if value.algorithm not in ("", view.algorithm):
            # The rate still belongs to the previous algorithm, so it cannot be valued in this coin.
            value = WorkValue(value.coin, "", None, None, "it is between two pools")
        view.MergeFromString(_EMPTY_EARNINGS)
        _fill(view.earnings, value, view.claimed_rate, watts, tariffs[agent])


def _comparable_coins(market: Market) -> Iterator[WorkValue]:
    """Yield each coin's value at its first pool or, for a coin that has no pool, with no fee."""
    first_pools = {value.coin: value for value in reversed(market.pools.values())}
    yield from (value for coin, value in first_pools.items() if coin not in (PRACTICE, TESTNET))
    for coin in market.coins.keys() - first_pools.keys():
        with suppress(UnknownAlgorithm):
            yield market.work_value(coin, choose(coin).algorithm.name)


def compare_coins(
    views: Iterable[DeviceView],
    benches: Iterable[Benchmark],
    market: Market,
    prices: Mapping[str, Price],
    now: float,
) -> list[CoinComparison]:
    """Rank the coins for each model. `benches` holds each device's newest result for each algorithm."""
    by_model: defaultdict[tuple[str, str], list[Benchmark]] = defaultdict(list)
    for bench in sorted(benches, key=lambda each: median(each.measurement.window_rates)):
        by_model[bench.model, bench.measurement.algorithm].append(bench)
    examples: dict[str, DeviceView] = {}
    for view in sorted(views, key=lambda each: each.state in (DEVICE_STATE_OFFLINE, DEVICE_STATE_MISSING)):
        examples.setdefault(view.info.model, view)

    comparisons = []
    for model, view in sorted(examples.items()):
        tariff = host_tariff(prices, view.agent, view.labels, now)
        ranked = [
            _comparison(view, value, by_model[model, value.algorithm], tariff)
            for value in _comparable_coins(market)
        ]
        comparisons += sorted(ranked, key=_rank)
    return comparisons


def _comparison(
    view: DeviceView, value: WorkValue, benches: Sequence[Benchmark], tariff: HostTariff
) -> CoinComparison:
    """Estimate what one model earns on one coin, from its median card. `benches` is sorted by rate."""
    unit = ALGORITHMS[value.algorithm].unit
    comparison = CoinComparison(model=view.info.model, algorithm=value.algorithm, unit=unit)
    if view.state not in (DEVICE_STATE_OFFLINE, DEVICE_STATE_MISSING):
        comparison.device = device_name(view)
    if not benches:
        comparison.earnings.coin = value.coin
        comparison.earnings.unknown.extend(filter(None, ("it has no bench yet", value.unknown)))
        return comparison
    bench = benches[len(benches) // 2]
    comparison.rate = median(bench.measurement.window_rates)
    comparison.measured.CopyFrom(bench.time)
    _fill(comparison.earnings, value, comparison.rate, bench.measurement.power_w or None, tariff)
    return comparison


def _rank(comparison: CoinComparison) -> tuple[bool, float, str]:
    """Order by profit, or by revenue where the cost is unknown. Unknown revenue comes last."""
    earnings = comparison.earnings
    return (
        not earnings.HasField("revenue_per_day"),
        earnings.cost_per_day - earnings.revenue_per_day,
        earnings.coin,
    )

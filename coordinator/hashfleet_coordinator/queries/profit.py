"""Profit as the rows that `coordinatorctl profit` prints, the JSON API serves and the pages show.

Every amount is an estimate in the fleet file's currency, and None stands for unknown. Like `rows`, this
module does no I/O and imports nothing slow.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import sqrt
from typing import Self

from google.protobuf.message import Message

from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.rows import Row, moment, optional
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, Profit, known_sum
from hashfleet_proto.v1.earnings_pb2 import (
    CoinComparison,
    CoinView,
    DeviceEarnings,
    EarningsTotals,
    SumEarningsRequest,
)
from hashfleet_proto.v1.fleet_pb2 import DeviceView, PoolView

NAME_KEYS = ("agent", "device", "model", "coin")
GROUPS = ("fleet", *NAME_KEYS, "day")
ESTIMATE_NOTICE = "These are estimates, not your pool's balance."
# No pool, practice work and test networks.
UNPAID_COINS = ("", "practice", "testnet")

_DAY_S = 86400
_JOULES_PER_KWH = 3.6e6
_COIN_INPUTS = ("price", "block_reward", "work_per_block")
# The verified rate disagrees with the claimed rate when it differs by both this fraction and this many
# standard errors.
_TOLERATED_GAP = 0.05
_TOLERATED_ERRORS = 3.5


def money(amount: float | None) -> str:
    """Write an amount with two decimals, or with two digits if it is smaller than that can show."""
    if amount is None:
        return "unknown"
    return f"{amount:.2f}" if amount == 0 or abs(amount) >= 0.095 else f"{amount:#.2g}"


@dataclass(frozen=True, slots=True)
class ProfitQuery:
    """A question about profit, as people type it. Build it with `parse`."""

    groups: frozenset[str] = frozenset()
    since: str | None = None
    until: str | None = None
    compare: bool = False

    @classmethod
    def parse(
        cls, by: Iterable[str] = (), since: str | None = None, until: str | None = None, compare: bool = False
    ) -> Self:
        """Raises BadInput. `by` holds groups, such as ["day,agent"]."""
        typed = {word for each in by for word in each.lower().replace(",", " ").split()}
        if wrong := sorted(word for word in typed if word.removesuffix("s") not in GROUPS):
            raise BadInput(f'cannot group by "{wrong[0]}"; choose from {", ".join(GROUPS)}')
        query = cls(frozenset(word.removesuffix("s") for word in typed), since, until, compare)
        if compare and (query.is_past or query.groups - {"model", "coin"}):
            raise BadInput(
                "--compare ranks today's coins for each model; leave out --since, --until and --by"
            )
        return query

    @property
    def is_past(self) -> bool:
        return bool(self.since or self.until or "day" in self.groups)

    @property
    def name_keys(self) -> list[str]:
        return _name_keys(self.groups)

    def past_request(self) -> SumEarningsRequest:
        work = HistoryQuery(self.since, self.until, groups=self.groups & {"day"}).work_request()
        return SumEarningsRequest(
            since=work.filter.since,
            until=work.filter.until if work.filter.HasField("until") else None,
            period_starts=work.grouping.period_starts,
            groups=self.name_keys,
        )

    def past_row(self, totals: EarningsTotals) -> Row:
        day = (
            {"day": moment(totals.period_start).astimezone().date().isoformat()}
            if "day" in self.groups
            else {}
        )
        coins = dict(sorted(totals.coins.items()))
        sums = {
            "coins": next(iter(coins.values())) if len(coins) == 1 else None,
            **{key: _amount(totals, key) for key in ("revenue", "cost", "profit")},
        }
        days = totals.span_s / _DAY_S
        kwh = totals.wall_energy_j / _JOULES_PER_KWH if totals.HasField("wall_energy_j") else None
        is_complete = not (totals.unknown_revenue_part or totals.unknown_cost_part)
        return {
            **day,
            "coin": ",".join(coins),
            **{key: totals.names.get(key, "") for key in self.name_keys},
            "devices": totals.devices,
            **sums,
            **{f"{key}_per_day": _ratio(amount, days) for key, amount in sums.items()},
            "break_even_per_kwh": None if totals.unknown_revenue_part else _ratio(sums["revenue"], kwh),
            "energy_kwh": kwh,
            "expected_revenue": _amount(totals, "expected_revenue"),
            "expected_blocks": _amount(totals, "expected_blocks"),
            "blocks_found": optional(totals, "blocks_found"),
            "each_coin": coins,
            "days": days,
            "is_complete": is_complete,
            "note": "; ".join(past_notes(totals)),
        }


def _name_keys(groups: Iterable[str]) -> list[str]:
    chosen = set(groups)
    return [key for key in NAME_KEYS if key in chosen or (key == "agent" and "device" in chosen)]


def _amount(message: Message, field: str) -> float | None:
    return known_sum([message], field)


def _ratio(amount: float | None, per: float | None) -> float | None:
    return amount / per if amount is not None and per else None


def past_notes(totals: EarningsTotals) -> Iterator[str]:
    """Yield what a reader must know about a period's totals, such as the hours that they leave out."""
    for name, part, lacking in (
        ("revenue", totals.unknown_revenue_part, "the coin's value under coins"),
        ("cost", totals.unknown_cost_part, "a power reading or per_kwh under prices"),
    ):
        if part == 1:
            yield f"the {name} is unknown: those hours lacked {lacking}"
        elif part:
            yield f"{name} and profit leave out {max(part, 0.01):.0%} of the hours, which lacked {lacking}"
    if totals.HasField("blocks_found"):
        found, expected = (
            units.counted(totals.blocks_found, "block"),
            money(_amount(totals, "expected_revenue")),
        )
        yield (
            f"solo: {found} found, {totals.expected_blocks:.3g} expected; average luck would bring {expected}"
        )


def profit_rows(fleet: FleetSnapshot, *by: str) -> list[Row]:
    """Return the present estimate for the fleet, or for each agent, device, model or coin.

    Devices whose agent is not connected are left out. A sum is unknown if any part of it is, or if every
    device is left out.
    """
    keys = _name_keys(by)
    groups: defaultdict[tuple[str, ...], list[DeviceView]] = defaultdict(list, {} if keys else {(): []})
    for view in fleet.devices:
        if view.HasField("earnings"):
            groups[tuple(_name_of(view, key) for key in keys)].append(view)
    if not keys and fleet.devices and not groups[()]:
        # Rigs that are cut off may be mining alone, so their sum is not 0.
        row = profit_row([])
        return [{**row, **dict.fromkeys(("coins_per_day", *_figures([]))), "note": "no device is connected"}]
    solo_pools = {pool.name: pool for pool in fleet.merged_pools if pool.solo}
    return [
        profit_row(views, dict(zip(keys, names, strict=True)), solo_pools)
        for names, views in sorted(groups.items())
    ]


def _name_of(view: DeviceView, key: str) -> str:
    if key == "agent":
        return view.agent
    return view.earnings.coin if key == "coin" else view.info.model if key == "model" else view.info.address


def profit_row(
    views: Sequence[DeviceView], names: Mapping[str, str] = {}, solo_pools: Mapping[str, PoolView] = {}
) -> Row:
    """Return the sums over some connected devices."""
    parts = [view.earnings for view in views]
    coins = {
        coin: known_sum([each for each in parts if each.coin == coin], "coins_per_day")
        for coin in sorted({each.coin for each in parts}.difference(UNPAID_COINS))
    }
    figures = _figures(parts)
    known = [each for each in parts if not each.unknown]
    verified, disagreement = _verification(views)
    solo = (
        [solo_pools[name] for name in sorted({view.pool for view in views} & solo_pools.keys())]
        if solo_pools
        else []
    )
    return {
        **names,
        "coin": names.get("coin", ",".join(coins) or ",".join(sorted({each.coin for each in parts} - {""}))),
        "devices": len(views),
        # Different coins are never added together.
        "coins_per_day": None if len(coins) > 1 else next(iter(coins.values()), 0.0),
        **figures,
        "each_coin_per_day": coins,
        "verified_revenue_per_day": verified if figures["revenue_per_day"] is not None else None,
        "verified_disagrees": bool(disagreement),
        "unknown_devices": len(parts) - len(known),
        "known_profit_per_day": sum(each.revenue_per_day - each.cost_per_day for each in known)
        if known
        else None,
        "blocks_found": sum(pool.blocks_submitted for pool in solo) if solo else None,
        "note": "; ".join(filter(None, (*_unknown_notes(parts), disagreement, *map(_solo_note, solo)))),
    }


def _figures(parts: Sequence[DeviceEarnings]) -> dict[str, float | None]:
    profit, watts = Profit.of(parts), known_sum(parts, "wall_power_w")
    return {
        **profit._asdict(),
        "break_even_per_kwh": _ratio(profit.revenue_per_day, watts and watts * 24 / 1000),
        "wall_power_w": watts,
    }


def _unknown_notes(parts: Sequence[DeviceEarnings]) -> Iterator[str]:
    for note, count in Counter(note for each in parts for note in each.unknown).items():
        yield note if count == len(parts) else f"for {units.counted(count, 'device')} {note}"
    for coin, words in (("practice", "practice work"), ("testnet", "a test network")):
        if any(each.coin == coin for each in parts):
            yield f"{words} earns nothing"


def _verification(views: Iterable[DeviceView]) -> tuple[float | None, str]:
    """Return the revenue at the verified rates, and a note if it differs by more than luck explains."""
    claimed = verified = variance = unchecked = 0.0
    for view in views:
        revenue, rate = view.earnings.revenue_per_day, view.claimed_rate
        if not (revenue and rate and view.verified_rate):
            unchecked += revenue
            continue
        claimed += revenue
        verified += revenue * view.verified_rate / rate
        # Shares are a Poisson count, so this is the variance for a card whose claimed rate is true.
        variance += (revenue * view.verified_rate_error / rate) ** 2 * rate / view.verified_rate
    if not claimed:
        return None, ""
    gap = verified - claimed
    if abs(gap) <= max(_TOLERATED_GAP * claimed, _TOLERATED_ERRORS * sqrt(variance)):
        return verified + unchecked, ""
    direction = "higher" if gap > 0 else "lower"
    note = f"the verified rate is {abs(gap) / claimed:.0%} {direction}, which would bring"
    return verified + unchecked, f"{note} {money(verified + unchecked)} a day"


def _solo_note(pool: PoolView) -> str:
    found = units.counted(pool.blocks_submitted, "block")
    note = f"solo on {pool.name}, so this is the average to expect: {found} found"
    if pool.HasField("expected_block_time_s"):
        note += f", one expected every {units.duration(pool.expected_block_time_s)}"
    return note


def profit_summary(fleet: FleetSnapshot) -> str:
    """Return the fleet's profit as one line. It is empty when no connected device has an estimate."""
    row = profit_rows(fleet)[0]
    if not row["devices"]:
        return ""
    parts = f"revenue {money(row['revenue_per_day'])}, electricity {money(row['cost_per_day'])}"
    if row["profit_per_day"] is not None:
        return f"an estimated {money(row['profit_per_day'])} a day ({parts})"
    if row["known_profit_per_day"] is not None:
        others = units.counted(row["unknown_devices"], "device")
        return (
            f"unknown for {others}, and an estimated {money(row['known_profit_per_day'])} a day for the rest"
        )
    if row["revenue_per_day"] is None and row["cost_per_day"] is None:
        return "unknown"
    return f"unknown (estimated a day: {parts})"


def coin_row(view: CoinView) -> Row:
    """Return a coin's three inputs, each with its source and the time at which the source gave it."""
    row: dict[str, object] = {"coin": view.name}
    for key in _COIN_INPUTS:
        known = getattr(view, key)
        row[key] = known.value if known.source else None
        row[f"{key}_source"] = known.source
        row[f"{key}_time"] = optional(known, "time", moment)
    return row


def comparison_rows(comparisons: Iterable[CoinComparison]) -> list[Row]:
    return [
        comparison_row(comparison, rank)
        for _, ranked in groupby(comparisons, lambda each: each.model)
        for rank, comparison in enumerate(ranked, 1)
    ]


def comparison_row(comparison: CoinComparison, rank: int = 0) -> Row:
    earnings = comparison.earnings
    return {
        "model": comparison.model,
        "rank": rank if earnings.HasField("revenue_per_day") else None,
        "coin": earnings.coin,
        "algorithm": comparison.algorithm,
        "unit": comparison.unit,
        "rate": optional(comparison, "rate"),
        "measured": optional(comparison, "measured", moment),
        "coins_per_day": _amount(earnings, "coins_per_day"),
        **_figures([earnings]),
        "bench_device": comparison.device,
        "note": "; ".join(earnings.unknown),
    }

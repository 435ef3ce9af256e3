"""Compares a simulated month of noisy prices, tariffs and feed outages with perfect foresight.

    python -m benchmarks.profit_month --seeds 1-5

The fleet file, the feed's checks, the market and the decisions are the product's own. The cards and the
markets are models. Income is what mining adds: revenue less the electricity above idle. Perfect foresight
takes each card's best coin or idleness in every minute from the true values, and moves for free. Our cards
pay for each move and each resumption with their mining watts and no revenue.

A seed fixes the market, which moves once a minute however often the cards are judged. A coordinator judges
them every second. Nothing but the meters changes within a minute, so `--step 60` stands for that.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, field, replace
from math import exp, sqrt
from random import Random
from typing import NamedTuple

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.fleetfile.prices import host_tariff
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.state import Snapshot, State
from hashfleet_coordinator.earnings.feed import FeedError, FeedState
from hashfleet_coordinator.earnings.figures import FigureBook
from hashfleet_coordinator.earnings.market import Market, SeenJob
from hashfleet_coordinator.earnings.planning import Planner
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_coordinator.options import StartupConfiguration
from hashfleet_kernels.registry import choose
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView

DAY_S = 86400
# Midnight UTC on 1 February 2027.
START = 1_801_440_000
FLEET_FILE = b"""
pools:
  quantus: {algorithm: quantus, url: "stratum+tcp://quantus.example:1", user: w, fee_percent: 1}
  zclassic: {algorithm: zclassic, url: "stratum+tcp://zclassic.example:1", user: w, fee_percent: 2}
  ycash: {algorithm: ycash, url: "stratum+tcp://ycash.example:1", user: w, fee_percent: 1}
coins:
  quantus: {feed: whattomine}
  zclassic: {feed: whattomine}
  ycash: {feed: whattomine}
prices:
  flat: {per_kwh: 0.12, host_watts: 60, supply_efficiency_percent: 92}
  home: {match: {agent: home}, per_kwh: 0.20}
  home-peak: {match: {agent: home, when: {hours: "16:00-21:00", zone: UTC}}, per_kwh: 0.48}
profiles:
  default: {pool_choice: profit, min_profit_per_day: 0}
"""

_MARKET_STEP_S = 60
_MOVE_S = 30
_BTC_DOLLARS = 80_000
# Standard deviations of the logarithm.
_PRICE_WALK_A_DAY = 0.08
_PRICE_NOISE = 0.02
_DIFFICULTY_SWING = 0.08
_DIFFICULTY_SWING_S = 6 * 3600
_BLOCK_NOISE = 0.03
_METER_NOISE = 0.02
_OUTAGES_A_DAY = 0.3
_MEAN_OUTAGE_S = 3 * 3600
_FAULTS = ("down", "down", "lagging", "frozen", "malformed", "zero", "tenfold", "tenth")


class Model(NamedTuple):
    name: str
    idle_w: float
    # The rate and the watts, by algorithm.
    figures: dict[str, tuple[float, float]]


_BIG = Model("big", 25, {"quantus": (700e6, 380), "equihash-192-7": (150, 300)})
_MIDDLE = Model("middle", 18, {"quantus": (300e6, 200), "equihash-192-7": (80, 175)})
_OLD = Model("old", 12, {"quantus": (130e6, 160), "equihash-192-7": (48, 150)})
CARDS = (("shed", _BIG), ("shed", _OLD), ("home", _BIG), ("home", _MIDDLE), ("home", _OLD))


@dataclass
class _Coin:
    """One coin's true market, and its feed."""

    name: str
    price: float
    reward: float
    usual_work: float
    rng: Random
    swing: float = 0.0
    work: float = 0.0
    fault: str = ""
    fault_since: float = 0.0
    fault_until: float = 0.0
    feed: FeedState = field(default_factory=lambda: FeedState(address=""))

    def advance(self, now: float) -> None:
        rng, step_s = self.rng, _MARKET_STEP_S
        self.price *= exp(rng.gauss(0, _PRICE_WALK_A_DAY * sqrt(step_s / DAY_S)))
        kept = exp(-step_s / _DIFFICULTY_SWING_S)
        self.swing = self.swing * kept + rng.gauss(0, _DIFFICULTY_SWING * sqrt(1 - kept**2))
        self.work = self.usual_work * exp(self.swing + rng.gauss(0, _BLOCK_NOISE))
        if now >= self.fault_until:
            self.fault = rng.choice(_FAULTS) if rng.random() < _OUTAGES_A_DAY * step_s / DAY_S else ""
            self.fault_since = now
            self.fault_until = now + (rng.expovariate(1 / _MEAN_OUTAGE_S) if self.fault else 0)
        if self.feed.is_due(now):
            self._poll(now)

    def _poll(self, now: float) -> None:
        if self.fault == "down":
            self.feed = self.feed.after_failure(FeedError("feed-down", "is down"), now)
            return
        factor = {"zero": 0, "tenfold": 10, "tenth": 0.1}.get(self.fault, 1)
        if self.fault == "frozen" and self.feed.reading:
            price = self.feed.reading.price_dollars
        else:
            price = self.price * exp(self.rng.gauss(0, _PRICE_NOISE)) * factor
        reply = {
            "block_time": "60.0",
            "block_reward": self.reward,
            "nethash": self.work / 60,
            "exchange_rate": price / _BTC_DOLLARS,
            "revenue": "$8.00",
            "btc_revenue": "0.00010000",
            "lagging": self.fault == "lagging",
            "timestamp": self.fault_since if self.fault == "frozen" else now,
        }
        self.feed = self.feed.after_reply(
            b"<html>" if self.fault == "malformed" else json.dumps(reply).encode(), now
        )


class Result(NamedTuple):
    income: float
    perfect_income: float
    # What the first pool alone would bring, with no idling.
    unsteered_income: float
    # Moves between coins, and then pauses and resumptions too, by card and day.
    moves: Counter[tuple[str, int]]
    changes: Counter[tuple[str, int]]
    feed_faults: int


def simulate(seed: int, step_s: int = _MARKET_STEP_S, days: int = 30) -> Result:
    """`step_s` is the time between decisions. It must divide a minute, or be whole minutes."""
    rng, meters, tick_s = Random(seed), Random(f"meters {seed}"), min(step_s, _MARKET_STEP_S)
    configuration = receive_fleet_file(FLEET_FILE, "fleet.yaml", {}).configuration
    # At first the big card grosses about 3 a day on each coin, and the old card is near break-even.
    coins = {
        "quantus": _Coin("quantus", 66, 0.3, 4e14, rng),
        "zclassic": _Coin("zclassic", 0.55, 0.390625, 1e6, rng),
        "ycash": _Coin("ycash", 0.25, 1.484375, 2e6, rng),
    }
    algorithms = {name: choose(name).algorithm for name in coins}
    jobs = {
        name: PoolJob("", algorithm, algorithm.sample_work(rng), 1, None, clean=True, max_age_s=0)
        for name, algorithm in algorithms.items()
    }
    cards = [
        (DeviceFacts(agent, pb.DeviceInfo(address=str(number), model=model.name), {}), model)
        for number, (agent, model) in enumerate(CARDS)
    ]
    practice, state, planner = StartupConfiguration().practice, State(), Planner(FigureBook())
    policy = FleetPolicy(Snapshot(0, state, configuration, configuration), practice, START)
    income = perfect = unsteered = 0.0
    moves, changes, faults = Counter[tuple[str, int]](), Counter[tuple[str, int]](), 0
    doing: dict[str, str] = {}

    def orders() -> list[tuple[str, bool]]:
        """Return each card's pool, and whether it mines."""
        pools = [(device, policy.pools_for(device)[0]) for device, _ in cards]
        return [
            (pool, not policy.directive_for(device, algorithms[pool].name).pause_reason)
            for device, pool in pools
        ]

    ordered = orders()
    for now in range(START, START + days * DAY_S, tick_s):
        if now % _MARKET_STEP_S == 0:
            for coin in coins.values():
                was_sound = not coin.fault
                coin.advance(now)
                faults += was_sound and bool(coin.fault)
        if now % step_s == 0:
            views = [
                _view(device, model, algorithms[pool].name, is_mining, meters)
                for (device, model), (pool, is_mining) in zip(cards, ordered, strict=True)
            ]
            plan = planner.plan(policy, _market(configuration, coins, jobs, now), views, now)
            if plan.decisions:
                state = State(profit_choices=plan.applied_to(state.profit_choices))
                policy = FleetPolicy(Snapshot(0, state, configuration, configuration), practice, now)
                ordered = orders()

        for (device, model), (pool, is_mining) in zip(cards, ordered, strict=True):
            per_kwh = host_tariff(configuration.prices, device.agent, {}, now).per_kwh or 0
            gains, costs = {"": 0.0}, {"": 0.0}
            for name, coin in coins.items():
                rate, watts = model.figures[algorithms[name].name]
                paid = coin.reward * coin.price * (1 - configuration.pools[name].fee_percent / 100)
                costs[name] = (watts - model.idle_w) / 0.92 / 3.6e6 * per_kwh
                gains[name] = rate / coin.work * paid - costs[name]
            mined = pool if is_mining else ""
            income += gains[mined] * tick_s
            perfect += max(gains.values()) * tick_s
            unsteered += gains["quantus"] * tick_s
            if (before := doing.get(device.name, mined)) != mined:
                income -= (gains[mined] + costs[mined]) * _MOVE_S
                changes[device.name, now // DAY_S] += 1
                moves[device.name, now // DAY_S] += bool(before and mined)
            doing[device.name] = mined
    return Result(income, perfect, unsteered, moves, changes, faults)


def _market(
    configuration: Configuration, coins: dict[str, _Coin], jobs: dict[str, PoolJob], now: float
) -> Market:
    """Return what a coordinator would know of the market."""
    # An Equihash job gives the network's difficulty. A Quantus pool's does not.
    seen = {
        name: SeenJob.of(
            job
            if name == "quantus"
            else replace(job, block_target=job.algorithm.target_for(coins[name].work)),
            now,
        )
        for name, job in jobs.items()
    }
    readings = {name: coin.feed.reading for name, coin in coins.items() if coin.feed.reading}
    return Market(configuration, seen, readings, now)


def _view(device: DeviceFacts, model: Model, algorithm: str, is_mining: bool, rng: Random) -> DeviceView:
    rate, watts = model.figures[algorithm] if is_mining else (0, model.idle_w)
    return DeviceView(
        agent=device.agent,
        info=device.info,
        state=pb.DEVICE_STATE_MINING if is_mining else pb.DEVICE_STATE_PAUSED,
        algorithm=algorithm,
        settings_current=True,
        claimed_rate=rate * exp(rng.gauss(0, _METER_NOISE)),
        telemetry=pb.Telemetry(power_w=watts * exp(rng.gauss(0, _METER_NOISE))),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", default="1-5", help="the first and the last seed")
    parser.add_argument("--step", type=int, default=60, help="the seconds between decisions")
    parser.add_argument("--days", type=int, default=30)
    arguments = parser.parse_args()
    if arguments.step < 1 or max(arguments.step, _MARKET_STEP_S) % min(arguments.step, _MARKET_STEP_S):
        parser.error("--step must divide a minute, or be whole minutes")
    first, _, last = arguments.seeds.partition("-")
    print("seed  of perfect  first pool only  feed faults  a card a day: moves (most)  with pauses (most)")
    for seed in range(int(first), int(last or first) + 1):
        result, card_days = simulate(seed, arguments.step, arguments.days), len(CARDS) * arguments.days
        parts = (result.income / result.perfect_income, result.unsteered_income / result.perfect_income)
        counts = (
            f"{each.total() / card_days:.2f} ({max(each.values(), default=0)})"
            for each in (result.moves, result.changes)
        )
        print(
            f"{seed:4}  {parts[0]:10.2%}  {parts[1]:15.2%}  {result.feed_faults:11}",
            *(f"{each:>22}" for each in counts),
            flush=True,
        )


if __name__ == "__main__":
    main()

"""The value of each pool's work at one moment, from typed values, jobs, feeds and built-in rewards."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.config.fleetfile.coins import PRACTICE, TESTNET, Coin, coin_name, coin_of
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.earnings import rewards
from hashfleet_coordinator.earnings.feed import Reading
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_kernels.registry import ALGORITHMS, choose
from hashfleet_proto.v1.earnings_pb2 import CoinInput, CoinView

_INPUTS = ("price", "block_reward", "work_per_block")
# Below this sum, rounding to cents makes a feed's price of BTC more than 0.5% off.
_ROUGH_SAMPLE_DOLLARS = 1.0


class Input(NamedTuple):
    """A number, and where it came from."""

    value: float
    source: str
    # When the source gave it, in Unix seconds. None for a typed value.
    time: float | None = None
    is_stale: bool = False


class SeenJob(NamedTuple):
    """A live pool's present job, and the Unix time at which it came."""

    terms: PoolJob
    time: float


@dataclass(frozen=True, slots=True)
class CoinValue:
    """The numbers that give a coin's work its value. None stands for unknown."""

    name: str
    price: Input | None = None
    block_reward: Input | None = None
    work_per_block: Input | None = None

    @property
    def inputs(self) -> dict[str, Input | None]:
        return {key: getattr(self, key) for key in _INPUTS}

    def to_view(self) -> CoinView:
        view = CoinView(name=self.name)
        for key, known in self.inputs.items():
            if known:
                time = None if known.time is None else Timestamp(seconds=int(known.time))
                getattr(view, key).CopyFrom(CoinInput(value=known.value, source=known.source, time=time))
        return view


@dataclass(frozen=True, slots=True)
class WorkValue:
    """What one hash or solution earns at one pool, after the pool's fee. None stands for unknown."""

    coin: str
    algorithm: str = ""
    coins_per_work: float | None = 0.0
    revenue_per_work: float | None = 0.0
    # Why the revenue is unknown, with the key that would supply it.
    unknown: str = ""
    # Whether the value comes from a feed that has been silent for hours.
    is_stale: bool = False
    is_live: bool = False
    is_solo: bool = False


class Market:
    """Every configured coin and pool, valued at one moment.

    `jobs` is by pool name, and holds only the live pools. `readings` is by coin.
    """

    def __init__(
        self,
        configuration: Configuration,
        jobs: Mapping[str, SeenJob],
        readings: Mapping[str, Reading],
        now: float,
    ) -> None:
        self._entries = {coin_name(name): coin for name, coin in configuration.coins.items()}
        self._readings = readings
        self._now = now
        coins = {name: coin_of(pool) for name, pool in configuration.pools.items()}
        self.coins = {
            coin: self._coin_value(coin, [(name, jobs[name]) for name in jobs if coins.get(name) == coin])
            for coin in dict.fromkeys([*coins.values(), *self._entries])
            if coin not in (PRACTICE, TESTNET)
        }
        self.pools = {
            name: self._pool_value(name, pool, coins[name], jobs.get(name))
            for name, pool in configuration.pools.items()
        }

    def at_pool(self, name: str) -> WorkValue:
        """Return the value of a pool's work. The pool may be the built-in practice pool."""
        if name in self.pools:
            return self.pools[name]
        if self.pools:
            return WorkValue("", "", None, None, "it is between two pools")
        return WorkValue(PRACTICE, is_live=True)

    def work_value(self, coin: str, algorithm: str, fee_percent: float = 0) -> WorkValue:
        value = self.coins.get(coin)
        if value is None:
            return WorkValue(coin, algorithm)
        coins_per_work = revenue_per_work = None
        if value.block_reward and value.work_per_block:
            coins_per_work = value.block_reward.value / value.work_per_block.value * (1 - fee_percent / 100)
            revenue_per_work = coins_per_work * value.price.value if value.price else None
        missing = " and ".join(f"coins.{coin}.{key}" for key, known in value.inputs.items() if not known)
        unknown = f"the value of {coin} is unknown: set {missing}" if missing else ""
        is_stale = any(known and known.is_stale for known in value.inputs.values())
        return WorkValue(coin, algorithm, coins_per_work, revenue_per_work, unknown, is_stale)

    def _pool_value(self, name: str, pool: PoolEntry, coin: str, job: SeenJob | None) -> WorkValue:
        algorithm = job.terms.algorithm if job else choose(pool.algorithm).algorithm
        value = self.work_value(coin, algorithm.name, pool.fee_percent or 0)
        unknown = value.unknown
        if unknown and coin in ALGORITHMS and ALGORITHMS[coin].coins and coin not in self._entries:
            unknown = f"{coin} names no coin: set pools.{name}.coin"
        return WorkValue(
            coin,
            algorithm.name,
            value.coins_per_work,
            value.revenue_per_work,
            unknown,
            value.is_stale,
            is_live=job is not None,
            is_solo=bool(job and job.terms.solo),
        )

    def _coin_value(self, coin: str, jobs: Iterable[tuple[str, SeenJob]]) -> CoinValue:
        """Gather a coin's numbers.

        Typed values win over jobs, jobs over the feed, and the feed over built-in rewards.
        """
        entry, found = self._entries.get(coin, Coin()), {}
        if reward := rewards.built_in_reward(coin, self._now):
            found["block_reward"] = Input(reward, "built in", rewards.REWARDS_CHECKED_AT)
        if entry.feed and (reading := self._readings.get(coin)):
            fed = (self._price(entry, reading), reading.block_reward, reading.work_per_block)
            for key, value in zip(_INPUTS, fed, strict=True):
                found[key] = Input(value, entry.feed, reading.time, reading.is_stale(self._now))
        for name, (terms, time) in reversed(list(jobs)):
            if terms.block_target is not None:
                found["work_per_block"] = Input(
                    terms.algorithm.work_at(terms.block_target), f"pool {name}", time
                )
            if terms.algorithm.name == coin and (reward := rewards.reward_in_job(coin, terms.work.header)):
                found["block_reward"] = Input(reward, f"pool {name}", time)
        for key in _INPUTS:
            if (typed := getattr(entry, key)) is not None:
                found[key] = Input(typed, "typed")
        return CoinValue(coin, **found)

    def _price(self, entry: Coin, reading: Reading) -> float:
        """Return a feed's price in the fleet's currency. One coin's exchange rate serves the others too."""
        basis = reading
        if reading.sample_dollars < _ROUGH_SAMPLE_DOLLARS:
            fresh = (each for each in self._readings.values() if not each.is_stale(self._now))
            basis = max([reading, *fresh], key=lambda each: each.sample_dollars)
        rates = (each.exchange_rate for each in (entry, *self._entries.values()) if each.exchange_rate)
        return reading.price_btc * basis.dollars_per_btc * next(rates, 1.0)

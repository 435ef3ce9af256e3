"""The value of each pool's work at one moment, from typed values, jobs, feeds and built-in rewards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.config.fleetfile.coins import PRACTICE, TESTNET, Coin, coin_name, coin_of
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.earnings import rewards
from hashfleet_coordinator.earnings.feed import Reading, is_plausible
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_kernels.registry import ALGORITHMS, choose
from hashfleet_proto.v1.earnings_pb2 import CoinInput, CoinView
from hashfleet_proto.v1.fleet_pb2 import PoolView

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
    # Set for a feed's value that is far from what another source gave. It says how they differ.
    dispute: str = ""


class SeenJob(NamedTuple):
    """What a pool's newest job says of its coin. None stands for what it does not say."""

    algorithm: str
    work_per_block: float | None
    block_reward: float | None
    is_solo: bool
    # When the job came, in Unix seconds.
    time: float
    # False for the last job of a pool that is down. That job values nothing, but is still evidence.
    is_live: bool = True

    @classmethod
    def of(cls, terms: PoolJob, time: float) -> "SeenJob":
        algorithm, target = terms.algorithm, terms.block_target
        work = None if target is None else algorithm.work_at(target)
        reward = rewards.reward_in_job(algorithm.name, terms.work.header)
        return cls(algorithm.name, work, reward, terms.solo, time)

    @classmethod
    def in_view(cls, view: PoolView, now: float) -> "SeenJob":
        """Read the job of another coordinator's pool."""
        work, reward = view.work_per_block or None, view.block_reward or None
        return cls(view.algorithm, work, reward, view.solo, now - view.job_age_s)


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

    @property
    def doubt(self) -> str:
        """Say why these numbers must not move or idle a card. It is empty if they may."""
        known = [each for each in self.inputs.values() if each]
        if any(each.dispute for each in known):
            return f"the price feed for {self.name} disagrees with what else is known"
        return (
            f"the price feed for {self.name} is out of date" if any(each.is_stale for each in known) else ""
        )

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
    # Why the value, though known, must not move or idle a card.
    doubt: str = ""
    is_live: bool = False
    is_solo: bool = False


class Market:
    """Every configured coin and pool, valued at one moment.

    `jobs` is by pool name, and `readings` is by coin.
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
        coins = {name: self._coin_at(pool, jobs.get(name)) for name, pool in configuration.pools.items()}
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

    def problems(self) -> Iterator[Problem]:
        for coin, value in self.coins.items():
            for key, known in value.inputs.items():
                if known and known.dispute:
                    yield Problem(
                        "feed-disputed",
                        Severity.WARNING,
                        f"the price feed for {coin} gives a {key} of {known.value:.4g}, but {known.dispute}",
                        f"Check that any feed_url is this coin's, or type coins.{coin}.{key}."
                        " Until then no card moves or idles because of this coin.",
                        subject=f"{coin}.{key}",
                    )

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
        return WorkValue(coin, algorithm, coins_per_work, revenue_per_work, unknown, value.doubt)

    def _coin_at(self, pool: PoolEntry, job: SeenJob | None) -> str:
        """Return the coin that a pool pays. Its job can show a test network, but typed values win."""
        coin = coin_of(pool)
        if not (job and rewards.is_too_easy(coin, job.work_per_block)):
            return coin
        is_typed = pool.network or (coin in self._entries and self._entries[coin].work_per_block)
        return coin if is_typed else TESTNET

    def _pool_value(self, name: str, pool: PoolEntry, coin: str, job: SeenJob | None) -> WorkValue:
        algorithm = job.algorithm if job else choose(pool.algorithm).algorithm.name
        value = self.work_value(coin, algorithm, pool.fee_percent or 0)
        unknown = value.unknown
        if unknown and coin in ALGORITHMS and ALGORITHMS[coin].coins and coin not in self._entries:
            unknown = f"{coin} names no coin: set pools.{name}.coin"
        return WorkValue(
            coin,
            algorithm,
            value.coins_per_work,
            value.revenue_per_work,
            unknown,
            value.doubt,
            is_live=bool(job and job.is_live),
            is_solo=bool(job and job.is_solo),
        )

    def _coin_value(self, coin: str, jobs: Sequence[tuple[str, SeenJob]]) -> CoinValue:
        """Gather a coin's numbers.

        Typed values win over jobs, jobs over the feed, and the feed over built-in rewards.
        """
        entry, found = self._entries.get(coin, Coin()), {}
        if reward := rewards.built_in_reward(coin, self._now):
            found["block_reward"] = Input(reward, "built in", rewards.REWARDS_CHECKED_AT)
        if entry.feed and (reading := self._readings.get(coin)):
            # A feed's first reply has no earlier one to be checked against, so other sources check it.
            others = found | _inputs_in_jobs(coin, jobs)
            fed = (self._price(entry, reading), reading.block_reward, reading.work_per_block)
            for key, value in zip(_INPUTS, fed, strict=True):
                dispute = _dispute(value, others.get(key))
                found[key] = Input(value, entry.feed, reading.time, reading.is_stale(self._now), dispute)
        found |= _inputs_in_jobs(coin, [(name, job) for name, job in jobs if job.is_live])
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


def _inputs_in_jobs(coin: str, jobs: Sequence[tuple[str, SeenJob]]) -> dict[str, Input]:
    """Return what the jobs of a coin's pools say. An earlier pool's word wins."""
    found = {}
    for name, job in reversed(jobs):
        if job.work_per_block:
            found["work_per_block"] = Input(job.work_per_block, f"pool {name}", job.time)
        if job.block_reward and job.algorithm == coin:
            found["block_reward"] = Input(job.block_reward, f"pool {name}", job.time)
    return found


def _dispute(fed: float, other: Input | None) -> str:
    if other is None or is_plausible(fed, other.value):
        return ""
    return f"it was last known to be {other.value:.4g} ({other.source})"

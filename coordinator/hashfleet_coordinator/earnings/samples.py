"""Samples of the market: what each pool's work was worth at one time."""

from collections.abc import Mapping
from typing import NamedTuple

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.earnings.market import CoinValue, Input, Market


class PoolSample(NamedTuple):
    """The value of one pool's work at one time. These names are a stored format."""

    coin: str
    price: float | None = 0.0
    block_reward: float | None = 0.0
    work_per_block: float | None = 1.0
    fee_percent: float = 0.0
    is_solo: bool = False

    @property
    def is_complete(self) -> bool:
        return None not in self

    def coins_for(self, blocks: float | None) -> float | None:
        return product(blocks, self.block_reward, 1 - self.fee_percent / 100)

    def blocks_in(self, work: float) -> float | None:
        return work / self.work_per_block if self.work_per_block else None


class Sample(NamedTuple):
    time: float
    revision: int
    pools: Mapping[str, PoolSample]


def sample_of(market: Market, configuration: Configuration, revision: int, now: float) -> Sample:
    pools = {}
    for name, value in market.pools.items():
        free = Input(0.0, "")
        coin = market.coins.get(value.coin) or CoinValue(value.coin, free, free, Input(1.0, ""))
        price, reward, work = (known.value if known else None for known in coin.inputs.values())
        fee_percent = configuration.pools[name].fee_percent or 0.0
        pools[name] = PoolSample(value.coin, price, reward, work, fee_percent, value.is_solo)
    return Sample(now, revision, pools)


def product(*factors: float | None) -> float | None:
    """Multiply values, of which None is unknown."""
    result = 1.0
    for factor in factors:
        if factor is None:
            return None
        result *= factor
    return result

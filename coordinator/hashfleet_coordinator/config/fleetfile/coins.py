"""A coin's entry in the fleet file: what its work is worth, or which feed says so."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, model_validator

from hashfleet_coordinator.config.fleetfile.errors import FieldError, nearest, shown
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.config.fleetfile.values import Entry, Word, text
from hashfleet_coordinator.pools.urls import PRACTICE_URL
from hashfleet_kernels.registry import UnknownAlgorithm, canonical_name

# Work on these two "coins" earns nothing.
PRACTICE = "practice"
TESTNET = "testnet"

_FEED = "whattomine"
_FEED_ADDRESS = "https://whattomine.com"
# The feed's number for each coin. A ticker will not do, since two coins can share one.
_FEED_IDS = {"quantus": 473, "zclassic": 167, "ycash": 339}

_AMOUNT = re.compile(r"([+-]?(?:\d[\d_]{0,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,3})?) ?([kKMGTPE]?)")
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}


def amount(lowest: float, highest: float) -> BeforeValidator:
    """Return a validator for money or work, which can be far smaller or larger than other numbers.

    A currency sign is allowed and ignored. An SI prefix may follow the digits, as in 400T.
    """

    def read(value: object) -> float:
        typed = text(value).replace("\N{MINUS SIGN}", "-")
        if re.search(r"\d,\d", typed):
            raise ValueError(f"the comma in {shown(value)} is ambiguous; write 1500 or 1.5")
        if not (found := _AMOUNT.fullmatch(re.sub("[$€£¥]", "", typed).strip())):
            raise ValueError(f"{shown(value)} is not a number; write it like 38.5 or 4.0e14")
        number = float(found[1]) * _PREFIXES[found[2]]
        if not lowest <= number <= highest:
            raise ValueError(f"{number:.12g} is out of range; give {lowest:g} to {highest:g}")
        return number

    return BeforeValidator(read)


@lru_cache(maxsize=1024)
def coin_name(typed: str) -> str:
    """Return a coin's one name, such as "zclassic" for "ZCL". A coin that is not built in keeps its own."""
    with suppress(UnknownAlgorithm):
        return canonical_name(typed)
    return typed.lower()


def coin_of(pool: PoolEntry) -> str:
    if pool.url == str(PRACTICE_URL):
        return PRACTICE
    if pool.network not in (None, "mainnet"):
        return TESTNET
    return coin_name(pool.coin or pool.algorithm)


def _feed(name: str) -> str:
    if name.lower().removesuffix(".com") != _FEED:
        raise ValueError(f"{shown(name)} is not a feed; {nearest(name, [_FEED])}")
    return _FEED


def _feed_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.netloc
        ):
            return url
    raise ValueError(f"this must be a web address with no password, such as {_FEED_ADDRESS}/coins/167.json")


class Coin(Entry):
    """A typed value wins over a feed's, and over what jobs say."""

    price: Annotated[float, amount(0, 1e15)] | None = None
    # The coins that the miner of one block gets.
    block_reward: Annotated[float, amount(0, 1e15)] | None = None
    # The hashes, or Equihash solutions, that one block takes on average.
    work_per_block: Annotated[float, amount(1, 1e40)] | None = None
    feed: Annotated[Word, AfterValidator(_feed)] | None = None
    feed_url: Annotated[Word, AfterValidator(_feed_url)] | None = None
    # What one dollar of a feed's price is worth in the fleet's currency.
    exchange_rate: Annotated[float, amount(1e-9, 1e9)] | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for key in ("feed_url", "exchange_rate"):
            if getattr(self, key) is not None and not self.feed:
                raise FieldError(f"this has no effect without a feed; add `feed: {_FEED}`, or remove it", key)
        return self

    def feed_address(self, name: str) -> str | None:
        """Return the address to poll. None when there is no feed, or the feed does not list the coin."""
        if not self.feed:
            return None
        if self.feed_url and urlsplit(self.feed_url).path.strip("/"):
            return self.feed_url
        feed_id = _FEED_IDS.get(coin_name(name))
        return f"{(self.feed_url or _FEED_ADDRESS).rstrip('/')}/coins/{feed_id}.json" if feed_id else None


def coin_objections(coins: Mapping[str, Coin]) -> Iterator[FieldError]:
    """Yield the errors in the `coins` section that no entry can see by itself."""
    first_names: dict[str, str] = {}
    for name, coin in coins.items():
        if (first := first_names.setdefault(coin_name(name), name)) != name:
            yield FieldError(f"this is the same coin as {first}; keep one", "coins", name)
        if coin.feed and not coin.feed_address(name):
            advice = f"add feed_url, such as {_FEED_ADDRESS}/coins/167.json with this coin's number"
            yield FieldError(
                f"the feed's number for this coin is not built in; {advice}", "coins", name, "feed"
            )

"""A price feed: reading WhatToMine's reply, and deciding whether to believe it."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_proto.pacing import doubled_s

POLL_INTERVAL_S = 600
_LONGEST_BACKOFF_S = 3600
# Older values are still shown, with their age, but decide nothing.
STALE_AFTER_S = 2 * 3600
_CLOCK_SLACK_S = 3600
# The largest believable jump. It is a little under ten, to catch a misplaced digit even while the true value
# drifts.
_IMPLAUSIBLE_FACTOR = 9

_KEEPS_MINING = "Cards keep mining, and the last good values stay in use."
_ADVICE = {
    "feed-down": f"Check this host's network and any feed_url, or type the coin's values. {_KEEPS_MINING}",
    "feed-stale": f"Wait for the feed to catch up, or type the coin's values. {_KEEPS_MINING}",
    "feed-invalid": f"Check that the feed still lists the coin, or type its values. {_KEEPS_MINING}",
    "feed-jumped": (
        "If the change is real, run `coordinatorctl delete coins NAME` and apply the fleet file again."
        f" {_KEEPS_MINING}"
    ),
}


class FeedError(Exception):
    """A poll gave nothing usable. `kind` is the problem's kind."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def _without_marks(value: object) -> object:
    return value.replace("$", "").replace(",", "") if isinstance(value, str) else value


_Positive = Annotated[float, BeforeValidator(_without_marks), Field(gt=1e-30, lt=1e40)]


class _Reply(BaseModel):
    block_time: _Positive
    block_reward: _Positive
    nethash: _Positive
    # The coin's price in BTC.
    exchange_rate: _Positive
    # One example rig's income in dollars and in BTC. Their ratio is the only price of BTC in the reply.
    revenue: _Positive
    btc_revenue: _Positive
    lagging: bool = False
    timestamp: _Positive


class Reading(BaseModel):
    """One feed reply that passed the checks. It is stored as JSON, so a new field needs a default."""

    model_config = ConfigDict(frozen=True)

    time: float
    block_reward: float
    work_per_block: float
    price_btc: float
    dollars_per_btc: float
    # The dollar amount from which `dollars_per_btc` was worked out. The feed rounds it to cents, so a small
    # amount gives a rough price.
    sample_dollars: float

    @property
    def price_dollars(self) -> float:
        return self.price_btc * self.dollars_per_btc

    def is_stale(self, now: float) -> bool:
        return now - self.time > STALE_AFTER_S


def read_reply(body: bytes, now: float) -> Reading:
    """Parse a feed's reply. Raises FeedError if it is malformed, zero, lagging or old."""
    try:
        reply = _Reply.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise FeedError("feed-invalid", "sent something that is not a coin's JSON") from None
        fault = "gives zero or less for" if first["type"] == "greater_than" else "gives no usable"
        raise FeedError("feed-invalid", f"{fault} {first['loc'][0]}") from None
    if reply.lagging:
        raise FeedError("feed-stale", "says that its figures are lagging")
    if reply.timestamp > now + _CLOCK_SLACK_S:
        raise FeedError("feed-invalid", "dates its figures in the future; check this host's clock")
    reading = Reading(
        time=min(reply.timestamp, now),
        block_reward=reply.block_reward,
        work_per_block=reply.nethash * reply.block_time,
        price_btc=reply.exchange_rate,
        dollars_per_btc=reply.revenue / reply.btc_revenue,
        sample_dollars=reply.revenue,
    )
    if reading.is_stale(now):
        raise FeedError("feed-stale", f"sent figures that are {units.duration(now - reading.time)} old")
    return reading


def is_plausible(value: float, known: float) -> bool:
    return known / _IMPLAUSIBLE_FACTOR < value < known * _IMPLAUSIBLE_FACTOR


def _compared(reading: Reading) -> dict[str, float]:
    return {
        "price": reading.price_dollars,
        # This one may be combined with another coin's price of BTC, so it must be plausible by itself.
        "price in BTC": reading.price_btc,
        "block reward": reading.block_reward,
        "work per block": reading.work_per_block,
        "income for the same work": reading.price_dollars * reading.block_reward / reading.work_per_block,
    }


class FeedState(BaseModel):
    """What is known of one coin's feed. It is stored as JSON, so a new field needs a default."""

    model_config = ConfigDict(frozen=True)

    address: str
    reading: Reading | None = None
    polled_at: float | None = None
    # These three describe the failed polls since the last good one.
    failures: int = 0
    error_kind: str = ""
    error: str = ""

    def is_due(self, now: float) -> bool:
        wait_s = doubled_s(POLL_INTERVAL_S, max(self.failures - 1, 0), _LONGEST_BACKOFF_S)
        # A poll that is dated far ahead means that the clock was set back.
        return self.polled_at is None or abs(now - self.polled_at) >= wait_s

    def after_reply(self, body: bytes, now: float) -> "FeedState":
        try:
            reading = read_reply(body, now)
            self._refuse_jump(reading)
        except FeedError as error:
            return self.after_failure(error, now)
        return FeedState(address=self.address, reading=reading, polled_at=now)

    def after_failure(self, error: FeedError, now: float) -> "FeedState":
        failed = {"failures": self.failures + 1, "error_kind": error.kind, "error": str(error)}
        return self.model_copy(update={"polled_at": now, **failed})

    def _refuse_jump(self, reading: Reading) -> None:
        for name, before in _compared(self.reading).items() if self.reading else ():
            after = _compared(reading)[name]
            if not is_plausible(after, before):
                message = f"moved its {name} from {before:.4g} to {after:.4g}, which is not believed"
                raise FeedError("feed-jumped", message)


def feed_problems(feeds: Mapping[str, FeedState], now: float) -> Iterator[Problem]:
    for coin, feed in feeds.items():
        kind, error = feed.error_kind, feed.error
        if not kind and feed.reading and feed.reading.is_stale(now):
            kind, error = "feed-stale", "has sent nothing new"
        if kind:
            last = "it has given no values yet"
            if feed.reading:
                last = f"its last good values are {units.duration(max(now - feed.reading.time, 1))} old"
            message = f"the price feed for {coin} {error}; {last}"
            yield Problem(kind, Severity.WARNING, message, _ADVICE[kind], subject=coin)

"""Polls the price feeds on the leader, and keeps their state in the database for every coordinator."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from pydantic import ValidationError
from sqlalchemy import Connection, delete, select

from hashfleet_coordinator.config.fleetfile.coins import Coin, coin_name
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.database.tables.earnings import coin_feeds
from hashfleet_coordinator.earnings.feed import FeedError, FeedState, feed_problems
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_proto.protocol import VERSION

DEADLINE_S = 15
LARGEST_REPLY_BYTES = 1 << 18

# httpx logs every address that it asks, and a feed_url may hold a key.
logging.getLogger("httpx").setLevel(logging.WARNING)


async def download(address: str, deadline_s: float = DEADLINE_S) -> bytes:
    """Fetch one reply. Raises FeedError. A redirect is refused, since the owner did not give its address."""
    # Most fleets have no feed, and need not spend memory on an HTTP client.
    import httpx

    # The reply is read as it was sent, so that a small compressed one cannot grow past the limit.
    headers = {"User-Agent": f"hashfleet/{VERSION}", "Accept-Encoding": "identity"}
    body = bytearray()
    try:
        # Loading the trusted certificates blocks.
        client = await asyncio.to_thread(httpx.AsyncClient, headers=headers, timeout=None, trust_env=False)
        async with asyncio.timeout(deadline_s), client, client.stream("GET", address) as response:
            if response.status_code != httpx.codes.OK:
                raise FeedError("feed-down", f"answers with HTTP status {response.status_code}")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > LARGEST_REPLY_BYTES:
                    raise FeedError("feed-invalid", f"sent over {LARGEST_REPLY_BYTES >> 10} KiB")
    except TimeoutError:
        raise FeedError("feed-down", f"did not answer within {deadline_s:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise FeedError(
            "feed-down", f"cannot be reached ({str(error)[:200] or type(error).__name__})"
        ) from None
    return bytes(body)


class FeedPoller:
    """Holds each fed coin's `FeedState`. It contacts nothing unless a coin names a feed."""

    def __init__(
        self,
        database: Database,
        coins: Callable[[], Mapping[str, Coin]],
        is_leader: IsLeader,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.feeds: dict[str, FeedState] = {}
        self._database = database
        self._coins = coins
        self._is_leader = is_leader
        self._clock = clock
        self._stored: dict[str, FeedState] | None = None

    def problems(self) -> Iterator[Problem]:
        return feed_problems(self.feeds, self._clock())

    async def load(self) -> None:
        """Read the stored states. One whose address has since been changed starts afresh."""
        wanted = {coin_name(name): coin.feed_address(name) for name, coin in self._coins().items()}
        if self._stored is None or self._stored or any(wanted.values()):
            self._stored = await self._database.run(_load)
        self.feeds = {
            coin: known
            if (known := self._stored.get(coin)) and known.address == address
            else FeedState(address=address)
            for coin, address in wanted.items()
            if address
        }

    async def step(self) -> None:
        await self.load()
        if not self._is_leader():
            return
        if unused := list((self._stored or {}).keys() - self.feeds.keys()):
            removal = delete(coin_feeds).where(coin_feeds.c.coin.in_(unused))
            await self._database.run(lambda connection: connection.execute(removal))
        for coin, feed in list(self.feeds.items()):
            if feed.is_due(self._clock()) and self._is_leader():
                await self._poll(coin, feed)

    async def _poll(self, coin: str, feed: FeedState) -> None:
        # The attempt is stored first, so that no crash or change of leader can make polls more frequent.
        await self._store(coin, feed.model_copy(update={"polled_at": self._clock()}))
        try:
            feed = feed.after_reply(await download(feed.address), self._clock())
        except FeedError as error:
            feed = feed.after_failure(error, self._clock())
        await self._store(coin, feed)

    async def _store(self, coin: str, feed: FeedState) -> None:
        columns = {"state": feed.model_dump_json()}
        upsert = self._database.insert(coin_feeds).values(coin=coin, **columns)
        upsert = upsert.on_conflict_do_update(index_elements=["coin"], set_=columns)
        await self._database.run(lambda connection: connection.execute(upsert))
        self.feeds[coin] = feed
        self._stored = {**(self._stored or {}), coin: feed}


def _load(connection: Connection) -> dict[str, FeedState]:
    feeds = {}
    for coin, state in connection.execute(select(coin_feeds)):
        # The next poll replaces a damaged state.
        with suppress(ValidationError):
            feeds[coin] = FeedState.model_validate_json(state)
    return feeds

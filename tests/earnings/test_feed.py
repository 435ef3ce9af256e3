"""The price feed, against a mock on loopback."""

import asyncio

import pytest

from hashfleet_coordinator.earnings.feed import FeedError, FeedState, feed_problems
from hashfleet_coordinator.earnings.polling import FeedPoller, download
from tests.earnings.markets import NOW, REPLY, MockFeed, configuration, reply

GOOD = FeedState(address="").after_reply(reply(), NOW)


@pytest.fixture
async def feed():
    mock = MockFeed()
    async with await asyncio.start_server(mock.serve, "127.0.0.1", 0) as server:
        mock.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield mock


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (b"<html>", "feed-invalid", "not a coin's JSON"),
        (b"[" * 100_000, "feed-invalid", "not a coin's JSON"),
        (b'{"errors": ["not active"]}', "feed-invalid", "no usable block_time"),
        (reply(exchange_rate=0), "feed-invalid", "zero or less for exchange_rate"),
        (reply(revenue="$0.00"), "feed-invalid", "zero or less for revenue"),
        (reply(nethash="NaN"), "feed-invalid", "nethash"),
        (reply(timestamp=NOW * 1000), "feed-invalid", "in the future"),
        (reply(lagging=True), "feed-stale", "lagging"),
        (reply(timestamp=NOW - 3 * 3600), "feed-stale", "h old"),
        (reply(exchange_rate=REPLY["exchange_rate"] * 10), "feed-jumped", "price from 1.88 to 18.8"),
        (reply(exchange_rate=0.000228306, btc_revenue="0.000833"), "feed-jumped", "price in BTC"),
        (reply(nethash=REPLY["nethash"] // 10), "feed-jumped", "work per block"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_is_a_problem_and_leaves_the_last_values(body, kind, words):
    state = GOOD.after_reply(body, NOW + 600)
    (problem,) = feed_problems({"quantus": state}, NOW + 600)
    assert (problem.kind, state.reading) == (kind, GOOD.reading)
    assert words in problem.message
    assert "last good values are 10 min old" in problem.message
    assert not list(feed_problems({"quantus": state.after_reply(reply(block_reward=1200), NOW)}, NOW))


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [(302, b"", "status 302"), (200, None, "did not answer within"), (200, b" " * 2**19, "over 256 KiB")],
    ids=["redirect", "silent", "huge"],
)
async def test_a_download_is_bounded(feed, status, body, words):
    feed.status, feed.body = status, body
    with pytest.raises(FeedError, match=words):
        await download(feed.url, deadline_s=0.2 if body is None else 60)
    assert "/other" not in feed.paths


async def test_only_the_leader_polls_with_back_off_and_the_values_outlast_it(database, feed):
    coins = configuration(
        coins={"ZCL": {"feed": "whattomine", "feed_url": feed.url}, "ycash": {"price": 1}}
    ).coins
    now = NOW

    def coordinator(is_leader):
        return FeedPoller(database, lambda: coins, lambda: is_leader, lambda: now)

    follower = coordinator(False)
    await follower.step()
    assert not feed.paths
    await coordinator(True).step()
    assert feed.paths == ["/coins/167.json"]

    feed.status, polled_at = 503, []
    for minutes in range(5, 100, 5):
        now, before = NOW + minutes * 60, len(feed.paths)
        # Each step is a new leader's, as after a restart.
        await coordinator(True).step()
        polled_at += [minutes] * (len(feed.paths) - before)
    assert polled_at == [10, 20, 40, 80]
    await follower.step()
    assert follower.feeds["zclassic"].reading == GOOD.reading
    assert [problem.id for problem in follower.problems()] == ["feed-down:zclassic"]

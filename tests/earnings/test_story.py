"""Real coordinators and agents with stand-in cards, from a price to a move, a pause, a tune and a bench."""

import asyncio
import csv
import os
import sys
import time

import pytest

from tests.cli.test_terminal import on_terminal
from tests.earnings.markets import MockFeed, reply
from tests.support.fleet import COORDINATORCTL
from tests.support.mocks.base import running
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.quantus import QuantusPool
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import wait_until

# `coordinatorctl`, with benches that take a moment instead of half a minute.
HASTY_CTL = (
    "import runpy, hashfleet.ctl.profit as profit; profit._BENCH_WINDOW_S = 0.1;"
    " runpy.run_module('hashfleet.ctl', run_name='__main__')"
)


def coins(quantus, toy):
    values = {"block_reward": 1, "work_per_block": 1e10}
    return {"quantus": values | {"price": quantus}, "toy": values | {"price": toy}}


def test_a_card_follows_the_prices(fleet):
    host = StandInHost(fleet.folder / "host")
    host.add_nvidia("cpu")
    with running(QuantusPool(2**13)) as quantus, running(EquihashPool(1000)) as toy:
        file = fleet.fleet_file(
            pools={
                "q": quantus.keys | {"fee_percent": 1},
                "t": toy.keys | {"coin": "toy", "user": "wallet.{agent}"},
            },
            coins=coins(1000, 0.001),
            prices={"flat": {"per_kwh": 0.1, "host_watts": 60, "supply_efficiency_percent": 90}},
            profiles={"all": {"pool_choice": "profit", "min_profit_per_day": 0, "duty_cycle_percent": 10}},
        )
        up = fleet.up("--config", file, env=host.environment)
        up.wait_for_log("moved from quantus to toy: its rate on equihash-48-5 is unknown")
        up.wait_for_log("moved from toy to quantus: quantus makes")
        up.wait_for_devices(pool="q", state="mining", algorithm="quantus")
        (row,) = up.listing("profit", "--by", "coin")
        assert (row["coin"], row["cost_per_day"]) == ("quantus", pytest.approx(360 / 0.9 * 24 / 1000 * 0.1))
        assert row["revenue_per_day"] == pytest.approx(row["coins_per_day"] * 1000)

        with on_terminal(*COORDINATORCTL, "--state-dir", up.state_dir, "top") as top:
            top.wait_for("est. profit")
        with on_terminal(
            sys.executable, "-c", HASTY_CTL, "--state-dir", up.state_dir, "profit", "--compare"
        ) as ctl:
            ctl.wait_for("Run them now?")
            os.write(ctl.keyboard, b"y\n")
            wait_until(lambda: ctl.read() and ctl.process.poll() is not None, "the benches")
            assert (ctl.process.returncode, ctl.read().count("These commands measure")) == (0, 1)
        ranked = [(row["rank"], row["coin"]) for row in up.listing("profit", "--compare")]
        assert ranked == [(1, "quantus"), (2, "toy")]

        tuned = up.try_ctl(
            "tune",
            "host",
            "--goal",
            "profit",
            "--only",
            "launch_ms",
            "--trial",
            "0.1s",
            "--rounds",
            "1",
            "--dry-run",
        )
        assert tuned.returncode == 0, tuned.stderr

        up.ctl("apply", "-f", fleet.fleet_file(coins=coins(0, 0)))
        up.wait_for_devices(state="paused")
        assert "under min_profit_per_day of 0" in up.listing("explain", "host")[0]["profit_reason"]
        wait_until(lambda: quantus.accepted, "a share")
        (day, *_) = csv.DictReader(up.ctl("profit", "--since", "1d", "--format", "csv").splitlines())
        assert float(day["revenue"]) > 0

        up.ctl("apply", "-f", fleet.fleet_file(coins=coins(0, 1e9)))
        up.wait_for_devices(pool="t", state="mining")


async def test_one_of_two_coordinators_polls_the_feed_and_either_steers_the_others_card(fleet, postgres_url):
    feed, host = MockFeed(), StandInHost(fleet.folder / "host")
    feed.body = reply(timestamp=time.time(), block_reward=1, nethash=1e3)
    host.add_nvidia("cpu")

    def story(feed_url, quantus, toy):
        file = fleet.fleet_file(
            pools={"t": toy.keys | {"coin": "toy", "user": "wallet.{agent}"}, "q": quantus.keys},
            coins={
                "toy": {"price": 0.001, "block_reward": 1},
                "quantus": {"feed": "whattomine", "feed_url": feed_url},
            },
            prices={"flat": {"per_kwh": 0.1}},
            profiles={"all": {"pool_choice": "profit", "min_profit_per_day": 0, "duty_cycle_percent": 10}},
        )
        leader = fleet.coordinator("--config", file, "--database", postgres_url, name="a")
        wait_until(lambda: feed.paths, "the leader's poll")
        other = fleet.coordinator("--database", postgres_url, name="b")
        fleet.agent("rig", other, env=host.environment)
        leader.wait_for_log("rig/cpu: moved from toy to quantus")
        other.wait_for_devices(pool="q", state="mining", algorithm="quantus")
        assert all(each.listing("profit")[0]["revenue_per_day"] > 0 for each in (leader, other))
        # The leader has no agent, and so no login at this pool.
        assert "(pool t, " in leader.ctl("profit")

        leader.stop()
        other.ctl(
            "apply",
            "-f",
            fleet.fleet_file(
                prices={"flat": {"per_kwh": 1000}},
                coins={"quantus": {"feed": "whattomine", "feed_url": feed_url, "exchange_rate": 1e-9}},
            ),
        )
        other.wait_for_log("rig/cpu: idle, since quantus")
        assert "(whattomine, " in other.ctl("profit")

    async with await asyncio.start_server(feed.serve, "127.0.0.1", 0) as server:
        with running(QuantusPool(2**13)) as quantus, running(EquihashPool(1000)) as toy:
            await asyncio.to_thread(
                story, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", quantus, toy
            )
    assert feed.paths == ["/coins/473.json"]

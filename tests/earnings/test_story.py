"""A real coordinator and agent with a stand-in card, from a typed price to a move, a pause and a tune."""

import csv

import pytest

from tests.support.mocks.base import running
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.quantus import QuantusPool
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import wait_until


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

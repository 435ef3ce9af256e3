"""Worked examples of each coin's income, and the rows that show them."""

import re

import pytest

from hashfleet_coordinator.earnings.estimates import compare_coins, estimate_devices
from hashfleet_coordinator.earnings.feed import read_reply
from hashfleet_coordinator.earnings.market import SeenJob
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.queries.profit import coin_row, comparison_rows, profit_rows, profit_summary
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_kernels.decred.targets import target_from_bits
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView, PoolView
from hashfleet_proto.v1.tasks_pb2 import Benchmark, Measurement
from tests.earnings.markets import NOW, configuration, job, market, pool, reply
from tests.support.modelled_fleet import fleet_file

QUANTUS = {"price": 38.5, "block_reward": 0.3, "work_per_block": 4e14}
TARIFF = {"day": {"per_kwh": 0.25, "host_watts": 60, "supply_efficiency_percent": 90}}


def card(name="rig/0", rate=1e9, watts=300, pool="main", algorithm="quantus", model="4090", **fields):
    agent, address = name.split("/")
    return DeviceView(
        agent=agent,
        info=pb.DeviceInfo(address=address, model=model),
        telemetry=pb.Telemetry(power_w=watts),
        **{
            "state": pb.DEVICE_STATE_MINING,
            "claimed_rate": rate,
            "pool": pool,
            "algorithm": algorithm,
            **fields,
        },
    )


def fleet_of(config, *views, pools=(), **jobs):
    estimate_devices(views, market(config, **jobs), config.prices, NOW)
    return FleetSnapshot(devices=views, pools=pools)


def decred_job(height, voters):
    header = bytearray(180)
    header[108:110], header[128:132] = voters.to_bytes(2, "little"), height.to_bytes(4, "little")
    # These bits give a target of 2^192, so a block takes 2^64 hashes.
    return job("decred", target_from_bits(0x19010000), bytes(header))


# These bits give a target of 2^236, so a block takes 2^20 solutions. 100 Sol/s find 8.239746 blocks a day.
EQUIHASH_TARGET = target_from_bits(0x1E100000)


@pytest.mark.parametrize(
    ("coin", "typed", "seen", "rate", "coins_per_day"),
    [
        # 1e9 x 86,400 x 0.3 / 4e14
        ("quantus", QUANTUS, job("quantus"), 1e9, 0.0648),
        # A node's difficulty is the work itself: 1e9 x 86,400 x 0.3 / 2^48
        ("quantus", {"block_reward": 0.3}, job("quantus", 2**464 - 1), 1e9, 0.09208634),
        # 1e10 x 86,400 / 2^64 blocks, each of 0.31195827 / 1.01^186 = 0.0490141
        ("decred", {}, decred_job(186 * 6144, 5), 1e10, 2.295699e-6),
        ("decred", {}, decred_job(187 * 6144 - 1, 3), 1e10, 2.295699e-6 * 3 / 5),
        ("zclassic", {}, job("zclassic", EQUIHASH_TARGET), 100, 8.239746 * 0.390625),
        ("ycash", {}, job("ycash", EQUIHASH_TARGET), 100, 8.239746 * 1.484375),
        ("bitcoinz", {}, job("bitcoinz", EQUIHASH_TARGET), 100, 8.239746 * 2500),
        ("bitcoin-gold", {}, job("bitcoin-gold", EQUIHASH_TARGET), 100, 8.239746 * 3.125),
        # Typed values win over the job and the built-in reward: 100 x 86,400 x 2 / 4e6
        (
            "zclassic",
            {"block_reward": 2, "work_per_block": "4M"},
            job("zclassic", EQUIHASH_TARGET),
            100,
            4.32,
        ),
    ],
)
def test_worked_examples(coin, typed, seen, rate, coins_per_day):
    config = configuration(pools={"main": pool(coin, fee_percent=2)}, coins={coin: typed | {"price": 10}})
    (row,) = profit_rows(fleet_of(config, card(rate=rate, algorithm=seen.algorithm), main=seen))
    assert row["coins_per_day"] == pytest.approx(coins_per_day * 0.98, rel=1e-5)
    assert row["revenue_per_day"] == pytest.approx(coins_per_day * 9.8, rel=1e-5)


def test_a_feed_fills_in_the_rest_and_each_input_names_its_source():
    readings = {"quantus": read_reply(reply(timestamp=NOW - 300), NOW)}
    fed = configuration(pools={"main": pool("quantus")}, coins={"QUAN": {"feed": "WhatToMine"}})
    # 310e12 x 86,400 x 2,252.15 / (5.73884e19 x 177) coins, at 0.0000228306 x 6.86 / 0.0000833 dollars
    assert market(fed, readings).at_pool("main").revenue_per_work * 310e12 * 86400 == pytest.approx(
        11.165, rel=1e-3
    )

    coins = {
        "quantus": {"feed": "whattomine", "block_reward": 1},
        "ycash": {"feed": "whattomine", "exchange_rate": 0.5},
    }
    mixed = configuration(pools={"main": pool("quantus"), "node": pool("quantus")}, coins=coins)
    row = coin_row(market(mixed, readings, node=job("quantus", 2**464 - 1)).coins["quantus"].to_view())
    assert (row["price"], row["price_source"]) == (pytest.approx(1.880167 / 2), "whattomine")
    assert row["price_time"].timestamp() == NOW - 300
    assert (row["block_reward_source"], row["block_reward_time"]) == ("typed", None)
    assert (row["work_per_block"], row["work_per_block_source"]) == (2**48, "pool node")


def test_a_host_is_counted_once_however_the_rows_are_grouped():
    config = configuration(pools={"main": pool("quantus")}, coins={"quantus": QUANTUS}, prices=TARIFF)
    idle = card("rig/2", 0, 30, "", state=pb.DEVICE_STATE_PAUSED)
    offline = card("gone/0", 0, None, "", state=pb.DEVICE_STATE_OFFLINE)
    fleet = fleet_of(config, card(), card("rig/1", 5e8, 150, model="3060"), idle, card("shed/0"), offline)
    # Revenue is 2.5 x 0.0648 x 38.5. The wall gives (780 + 2 x 60) / 0.9 = 1,000 W, or 24 kWh a day.
    expected = {"revenue_per_day": 6.237, "cost_per_day": 6, "profit_per_day": 0.237}
    for by, count in {"fleet": 1, "agent": 2, "device": 4, "model": 2, "coin": 2}.items():
        rows = profit_rows(fleet, by)
        assert len(rows) == count
        assert {key: sum(row[key] for row in rows) for key in expected} == pytest.approx(expected)
    assert profit_rows(fleet)[0]["break_even_per_kwh"] == pytest.approx(6.237 / 24)
    assert profit_summary(fleet) == "an estimated 0.24 a day (revenue 6.24, electricity 6.00)"


@pytest.mark.parametrize(
    ("main", "revenue", "note"),
    [
        (
            pool("quantus"),
            None,
            "coins.quantus.price and coins.quantus.block_reward and coins.quantus.work_per",
        ),
        (pool("equihash-192-7"), None, "set pools.main.coin"),
        ({"algorithm": "quantus", "url": "practice://local"}, 0, "practice work earns nothing"),
        (pool("decred", network="testnet3"), 0, "a test network earns nothing"),
        (pool("zclassic", coin="testnet"), 0, "a test network earns nothing"),
    ],
)
def test_unknown_is_not_zero(main, revenue, note):
    config = configuration(pools={"main": main}, coins={"decred": {"price": 20}}, prices=TARIFF)
    algorithm = job(main["algorithm"]).algorithm
    (row,) = profit_rows(fleet_of(config, card(algorithm=algorithm)))
    assert (row["revenue_per_day"], row["cost_per_day"]) == (revenue, pytest.approx(2.4))
    assert (row["profit_per_day"] is None) == (revenue is None)
    assert note in row["note"]


@pytest.mark.parametrize(
    ("main", "typed", "bits", "is_test"),
    [
        (pool("decred"), {}, 0x1D00FFFF, False),
        (pool("decred"), {}, 0x1E00FFFF, True),
        (pool("decred", network="mainnet"), {}, 0x1E00FFFF, False),
        (pool("zclassic"), {}, 0x1F07FFFF, False),
        (pool("zclassic"), {}, 0x2007FFFF, True),
        (pool("zclassic"), {"work_per_block": 1e6}, 0x2007FFFF, False),
    ],
)
def test_a_job_that_is_too_easy_for_the_main_network_earns_nothing(main, typed, bits, is_test):
    coin = main["algorithm"]
    config = configuration(pools={"main": main}, coins={coin: {"price": 1, "block_reward": 1, **typed}})
    value = market(config, main=job(coin, target_from_bits(bits))).at_pool("main")
    assert (value.coin, value.revenue_per_work > 0) == (("testnet", False) if is_test else (coin, True))


def test_a_test_network_does_not_set_the_difficulty_of_the_real_pools():
    config = configuration(pools={"test": pool("ycash"), "main": pool("ycash")})
    values = market(config, test=job("ycash", 2**251), main=job("ycash", EQUIHASH_TARGET))
    assert values.at_pool("main").coins_per_work == pytest.approx(1.484375 / 2**20)


def test_a_feed_that_is_far_from_another_source_is_a_problem_only_while_its_value_is_used():
    def judged(coin, typed=None, **jobs):
        config = configuration(
            pools={"main": pool(coin), "node": pool(coin)},
            coins={coin: {"feed": "whattomine", **(typed or {})}},
        )
        values = market(config, {coin: read_reply(reply(block_reward=3.9), NOW)}, **jobs)
        return [each.id for each in values.problems()], bool(values.at_pool("main").doubt)

    assert judged("zclassic") == (["feed-disputed:zclassic.block_reward"], True)
    assert judged("zclassic", {"block_reward": 0.39}) == judged("ycash") == ([], False)
    node = job("quantus", 2**464 - 1)
    assert judged("quantus", node=node) == ([], False)
    down = node._replace(is_live=False)
    assert judged("quantus", node=down) == (["feed-disputed:quantus.work_per_block"], True)


def test_another_coordinators_job_gives_the_same_inputs_as_ones_own():
    own = decred_job(186 * 6144, 5)
    view = PoolView(algorithm="decred", work_per_block=2**64, block_reward=own.block_reward, job_age_s=5)
    assert SeenJob.in_view(view, NOW + 5) == own._replace(work_per_block=2**64)
    assert SeenJob.in_view(PoolView(algorithm="quantus"), NOW) == job("quantus")


def test_one_unmetered_card_makes_the_sum_unknown_and_the_rest_is_still_given():
    config = configuration(pools={"main": pool("quantus")}, coins={"quantus": QUANTUS}, prices=TARIFF)
    (row,) = profit_rows(fleet_of(config, card(), card("cpu/0", watts=None)))
    assert (row["cost_per_day"], row["profit_per_day"]) == (None, None)
    assert row["known_profit_per_day"] == pytest.approx(2.4948 - 2.4)
    assert row["note"] == "for 1 device the cost is unknown: the device reports no watts"


def test_a_fleet_whose_rigs_are_all_cut_off_earns_an_unknown_amount():
    config = configuration(pools={"main": pool("quantus")}, coins={"quantus": QUANTUS}, prices=TARIFF)
    (row,) = profit_rows(fleet_of(config, card(state=pb.DEVICE_STATE_OFFLINE)))
    assert [row[f"{key}_per_day"] for key in ("coins", "revenue", "cost", "profit")] == [None] * 4


def test_it_says_when_the_verified_rate_disagrees_and_when_mining_is_solo():
    config = configuration(pools={"main": pool("quantus")}, coins={"quantus": QUANTUS})
    unlucky = card("rig/0", verified_rate=7e8, verified_rate_error=2e8)
    slow = card("rig/1", verified_rate=7e8, verified_rate_error=2e7)
    solo = PoolView(name="main", solo=True, blocks_submitted=2, expected_block_time_s=86400)
    rows = profit_rows(fleet_of(config, unlucky, slow, pools=[solo]), "device")
    assert [row["verified_disagrees"] for row in rows] == [False, True]
    assert rows[1]["revenue_per_day"] == pytest.approx(2.4948)
    assert "the verified rate is 30% lower, which would bring 1.75 a day" in rows[1]["note"]
    assert "2 blocks found, one expected every 1 d" in rows[0]["note"]


def test_compare_ranks_by_profit_and_names_a_card_for_each_missing_bench():
    coins = {"quantus": QUANTUS, "zclassic": {"price": 0.5, "work_per_block": 1e6}, "decred": {"price": 9}}
    config = configuration(pools={"main": pool("quantus"), "z": pool("zclassic")}, coins=coins, prices=TARIFF)
    benches = [
        Benchmark(model="4090", measurement=Measurement(algorithm=name, window_rates=[rate], power_w=watts))
        for name, rate, watts in (("quantus", 1e9, 360), ("equihash-192-7", 100, 180))
    ]
    rows = comparison_rows(compare_coins([card()], benches, market(config), config.prices, NOW))
    assert [(row["rank"], row["coin"], row["profit_per_day"]) for row in rows] == [
        (1, "zclassic", pytest.approx(1.6875 - 1.2)),
        (2, "quantus", pytest.approx(2.4948 - 2.4)),
        (None, "decred", None),
    ]
    assert (rows[2]["rate"], rows[2]["bench_device"]) == (None, "rig/0")


def test_amounts_are_read_as_people_type_them_and_survive_being_stored():
    typed = fleet_file("coins: {BTCZ: {price: $0.000023451234, block_reward: 2_500, work_per_block: 40 P}}")
    stored = typed.configuration.stated()
    assert stored == {
        "coins": {"BTCZ": {"price": 0.000023451234, "block_reward": 2500, "work_per_block": 4e16}}
    }
    assert configuration(**stored) == typed.configuration
    tariffs = fleet_file("prices: {a: {per_kwh: $0.12}, b: {per_kwh: 0.31 €}}").configuration.prices
    assert [each.per_kwh for each in tariffs.values()] == [0.12, 0.31]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('coins: {quantus: {price: "38,5"}}', "fleet.yaml:1: coins.quantus.price: the comma"),
        ("coins: {quantus: {price: 38,5}}", "a comma ends a value"),
        ("coins: {quantus: {difficulty: 4e14}}", "write work_per_block"),
        ("pools: {a: {algorithm: quantus, url: 'practice://local', fee: 1}}", "write fee_percent"),
        ("coins: {quantus: {price: -1}}", "out of range"),
        ("coins: {quantus: {price: .nan}}", "is not a number"),
        ("coins: {quantus: {work_per_block: 0}}", "out of range"),
        ("coins: {quantus: {feed: whatomine}}", "did you mean whattomine"),
        ("coins: {quantus: {exchange_rate: 0.9}}", "no effect without a feed"),
        ("coins: {quantus: {feed: whattomine, feed_url: 'file:///x'}}", "must be a web address"),
        ("coins: {decred: {feed: whattomine}}", "add feed_url"),
        (
            "coins:\n  zclassic: {price: 1}\n  ZCL: {price: 2}",
            "fleet.yaml:3: coins.ZCL: this is the same coin",
        ),
        ("prices: {day: {per_kwh: 1, supply_efficiency_percent: 0.92}}", "give 50 to 100"),
        ("profiles: {a: {pool_choice: proft}}", "did you mean profit"),
        ("profiles: {a: {match: {algorithm: quantus}, pool_choice: profit}}", "use two profiles"),
    ],
)
def test_a_wrong_key_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        fleet_file(text)

"""Moving, idling and budgets, with modelled cards and a clock that the test turns."""

from copy import deepcopy

import pytest

from benchmarks.profit_month import simulate
from hashfleet_coordinator.budgets.allocation import Worth, share_by_worth
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.selectors import facts_of
from hashfleet_coordinator.config.state import PauseRule, Rollout, Snapshot, State
from hashfleet_coordinator.earnings.controller import ProfitController
from hashfleet_coordinator.earnings.feed import Reading
from hashfleet_coordinator.earnings.figures import Figure, FigureBook
from hashfleet_coordinator.earnings.planning import Planner
from hashfleet_coordinator.options import StartupConfiguration
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.device_pb2 import Telemetry
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from tests.earnings.markets import NOW, configuration, job, market, pool
from tests.support.fast import IS_FAST
from tests.support.modelled_fleet import ModelledFleet, apply

# At a rate of 1 each coin's price is its revenue a day. Mining adds 100 W, which costs 2.40 a day.
FLEET_FILE = {
    "pools": {"q": pool("quantus"), "z": pool("zclassic"), "q2": pool("quantus", fee_percent=50)},
    "coins": {"quantus": {"feed": "whattomine"}, "zclassic": {"feed": "whattomine"}},
    "prices": {"flat": {"per_kwh": 0.8, "supply_efficiency_percent": 80, "host_watts": 500}},
    "profiles": {"all": {"pool_choice": "profit", "min_profit_per_day": 0}},
}


class Farm:
    """Cards of one model that do at once what the policy says."""

    def __init__(self, cards=1, quantus=10, zclassic=9):
        self.file, self.state, self.now = deepcopy(FLEET_FILE), State(), NOW
        self.prices, self.frozen_at, self.down, self.fails_on = (
            {"quantus": quantus, "zclassic": zclassic},
            None,
            (),
            "",
        )
        self.rewards, self.jobs = {"quantus": 1, "zclassic": 1}, {}
        self.planner, self.events = Planner(FigureBook()), []
        self.views = [
            DeviceView(agent="rig", info=pb.DeviceInfo(address=str(number))) for number in range(cards)
        ]

    def run(self, seconds, step_s=10):
        """Return the first card's pool, or "" if it is not mining."""
        config = configuration(**self.file)
        for _ in range(0, seconds, step_s):
            self.now += step_s
            readings = {
                coin: Reading(
                    time=self.frozen_at or self.now,
                    block_reward=self.rewards[coin],
                    work_per_block=86400,
                    price_btc=price,
                    dollars_per_btc=1,
                    sample_dollars=5,
                )
                for coin, price in self.prices.items()
            }
            prices = market(config, readings, self.now, **dict.fromkeys(self.down), **self.jobs)
            plan = self.planner.plan(self._follow(config, prices), prices, self.views, self.now)
            self.state = self.state.model_copy(
                update={"profit_choices": plan.applied_to(self.state.profit_choices)}
            )
            self.events += [(name, each.choice.reason) for name, each in plan.decisions.items() if each.event]
            self._follow(config, prices)
        return self.views[0].pool

    def _follow(self, config, prices):
        self.policy = FleetPolicy(
            Snapshot(0, self.state, config, config), StartupConfiguration().practice, self.now
        )
        for view in self.views:
            chosen = next(name for name in self.policy.pools_for(facts_of(view)) if name not in self.down)
            view.algorithm, view.settings_current = prices.at_pool(chosen).algorithm, True
            view.reason = self.policy.directive_for(facts_of(view), view.algorithm).pause_reason
            is_mining = not view.reason and chosen != self.fails_on
            resting = pb.DEVICE_STATE_PAUSED if view.reason else pb.DEVICE_STATE_FAILED
            view.state = pb.DEVICE_STATE_MINING if is_mining else resting
            view.pool, view.claimed_rate, view.telemetry.power_w = (
                chosen * is_mining,
                is_mining,
                20 + 80 * is_mining,
            )
        return self.policy


@pytest.fixture
def farm():
    """A card on Quantus that has been measured on both coins."""
    measured = Farm()
    assert measured.run(100) == "q"
    measured.events.clear()
    return measured


def test_one_card_measures_a_coin_for_its_model_and_pools_of_a_coin_keep_their_order():
    farm = Farm(cards=3, zclassic=11)
    farm.run(100)
    assert [view.pool for view in farm.views] == ["z"] * 3
    assert [name for name, reason in farm.events if "being measured" in reason] == ["rig/0"]
    assert farm.policy.pools_for(facts_of(farm.views[1])) == ("z", "q", "q2")


def test_a_market_move_must_last_and_beat_the_margin(farm):
    # The profit on Quantus is 7.60, so the margin is 0.38.
    farm.prices["zclassic"] = 10.35
    assert farm.run(1200, 60) == "q"
    farm.prices["zclassic"] = 10.4
    assert farm.run(540, 60) == "q"
    farm.prices["zclassic"] = 10
    farm.run(60)
    farm.prices["zclassic"] = 10.4
    assert farm.run(590) == "q"
    assert farm.run(20) == "z"
    ((_, reason),) = farm.events
    assert reason.startswith(
        "moved from quantus to zclassic: zclassic makes 8.00 a day (revenue 10.40, added"
    )


def test_an_edit_is_acted_on_at_once_and_with_no_margin(farm):
    farm.file["coins"]["zclassic"]["price"] = 10.1
    assert farm.run(10) == "z"
    farm.file["profiles"]["all"]["pool_choice"] = "order"
    assert farm.run(10) == "q"


def test_a_coin_is_worth_what_its_first_live_pool_pays(farm):
    farm.down = ["q"]
    assert (farm.run(60), farm.run(600)) == ("q2", "z")


def test_idling_counts_only_added_watts_and_follows_the_tariff_at_once(farm):
    farm.prices.update(quantus=1.9, zclassic=1)
    assert (farm.run(590), farm.run(60)) == ("q", "")
    # 80 W more than idle, at 80% efficiency, cost 1.92. The host's 500 W do not count.
    assert "revenue 1.90, added electricity 1.92" in farm.views[0].reason
    farm.file["prices"]["night"] = {
        "per_kwh": 0.7,
        "match": {"when": {"hours": "00:20-00:30", "zone": "UTC"}},
    }
    assert farm.run(NOW + 1190 - farm.now) == ""
    assert (farm.run(10), farm.run(590), farm.run(10)) == ("q", "q", "")
    farm.prices["zclassic"] = 5
    assert (farm.run(590), farm.run(20)) == ("", "z")


def test_unknown_profit_never_idles_or_moves_a_card(farm):
    farm.frozen_at = farm.now - 3 * 3600
    farm.prices.update(quantus=0.1, zclassic=50)
    assert (farm.run(1200, 60), farm.events) == ("q", [])
    assert "out of date" in farm.state.profit_choices["rig/0"].unknown

    farm.frozen_at, farm.prices["zclassic"] = None, 0.1
    assert farm.run(1200, 60) == ""
    del farm.file["prices"]
    assert farm.run(10) == "q"


def test_a_feed_whose_first_reward_is_ten_times_too_high_moves_no_card():
    farm = Farm()
    farm.rewards["zclassic"] = 3.9
    assert (farm.run(1200, 60), farm.events) == ("q", [])
    assert "disagrees" in farm.state.profit_choices["rig/0"].unknown


def test_a_card_leaves_a_test_network_that_heads_its_coins_pools():
    farm = Farm(zclassic=50)
    farm.file["pools"] = {"test": pool("zclassic"), **farm.file["pools"]}
    farm.jobs["test"] = job("zclassic", 2**251)
    assert (farm.run(3600, 60), len(farm.events)) == ("q", 1)


def test_a_card_that_cannot_mine_a_coin_goes_back_and_stays():
    farm = Farm(zclassic=50)
    farm.fails_on = "z"
    assert (farm.run(100), farm.run(3600, 60)) == ("", "q")
    assert len(farm.events) == 2


def test_pauses_and_canaries_win(farm):
    rollout = Rollout(revision=2, base_revision=1, actor="a", watch_s=1, phase_started=0, wave={}, message="")
    farm.state, farm.prices["zclassic"] = farm.state.model_copy(update={"rollout": rollout}), 50
    assert farm.run(1200, 60) == "q"
    pause = PauseRule(selector="all", match=DeviceMatch(), actor="ann")
    farm.state = farm.state.model_copy(update={"rollout": None, "pauses": (pause,)})
    assert (farm.run(1200, 60), farm.views[0].reason) == ("", "paused by ann")


@pytest.mark.parametrize(
    ("watts", "parts"), [(1200, [300] * 4), (800, [0, 300, 300, 200]), (640, [0, 300, 180, 160])]
)
def test_watts_go_to_the_best_earners_and_an_unknown_card_keeps_its_even_share(watts, parts):
    wanted = dict.fromkeys(("poor", "best", "good", "new"), range(100, 301))
    shared = share_by_worth(watts, wanted, {"poor": Worth(1), "best": Worth(3), "good": Worth(2)})
    assert [shared[name] for name in wanted] == parts


@pytest.mark.parametrize(
    ("watts", "parts"), [(420, [220, 200]), (300, [300, 0]), (700, [370, 330]), (1000, [450, 450])]
)
def test_watts_that_the_best_earner_would_not_draw_go_to_the_next(watts, parts):
    wanted = dict.fromkeys(("best", "good"), range(150, 451))
    shared = share_by_worth(watts, wanted, {"best": Worth(3, 220), "good": Worth(2, 330)})
    assert [shared[name] for name in wanted] == parts


@pytest.mark.parametrize(
    ("readings", "duty_cycle", "usable_w"),
    [
        ([(450, 301)], 1, 332),
        ([(450, 301), (150, 150)], 1, 332),
        ([(450, 440)], 1, None),
        ([(150, 150)], 1, None),
        ([(450, 225)], 0.5, None),
    ],
)
def test_a_card_needs_less_only_if_it_stayed_well_under_its_highest_limit(readings, duty_cycle, usable_w):
    figure = Figure()
    for limit_w, watts in readings:
        telemetry = Telemetry(power_w=watts, power_limit_w=limit_w)
        figure.add(DeviceView(claimed_rate=1, telemetry=telemetry), 10, NOW)
    assert figure.usable_w(duty_cycle) == usable_w


async def test_a_budget_by_profit_settles_and_a_new_leader_knows_what_each_card_drew(database):
    fleet, now = ModelledFleet(agents=1), NOW
    slow, fast = fleet.devices.values()
    text = """
pools: {main: {algorithm: decred, url: "stratum+tcp://pool.example:1", user: w}}
coins: {decred: {price: 10, block_reward: 1, work_per_block: 1e14}}
profiles: {half: {match: {device: "rig0/0000:00:00.0"}, duty_cycle_percent: 50}}
budgets: {site: {watts: 620, share_by: profit}}
"""

    def worth():
        return controller.worth()

    async with fleet.steered(database, worth=worth) as steering:

        def leader():
            def prices():
                return market(steering.live.snapshot.configuration)

            return ProfitController(
                database, steering.live, fleet.list_devices, prices, lambda: True, lambda: now
            )

        async def has_limits(*watts):
            nonlocal now
            for _ in range(500):
                now += 10
                await controller.step()
                await steering.budgets.step()
                if (slow.card.power_w, fast.card.power_w) == watts and slow.is_mining:
                    return True
            return False

        controller = leader()
        await apply(steering, text)
        assert await has_limits(170, 450)
        for _ in range(10):
            assert await has_limits(170, 450)

        await apply(steering, "prices: {flat: {per_kwh: 9}}\nprofiles: {all: {min_profit_per_day: 0}}")
        await controller.step()
        assert fleet.paused() == set(fleet.devices)
        controller = leader()
        await controller.step()
        assert fleet.paused() == set(fleet.devices)
        assert [each.kind for each in fleet.events].count("profit-paused") == 2


def test_a_week_earns_97_percent_of_perfect_foresight_with_few_moves():
    month = simulate(seed=1, days=7, step_s=600 if IS_FAST else 60)
    assert month.feed_faults > 1
    assert month.unsteered_income < 0.9 * month.perfect_income
    assert month.income >= 0.97 * month.perfect_income
    assert 0 < max(month.moves.values()) <= 6

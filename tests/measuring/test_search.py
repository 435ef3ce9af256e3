"""The tune's search, on a card whose best point and cliffs are known."""

import subprocess
import sys
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import ParseDict

from hashfleet.ctl.tune import Goal, tune_order
from hashfleet_agent.errors import AgentError
from hashfleet_agent.measuring.crash_log import CrashLog
from hashfleet_agent.measuring.process import Crashed
from hashfleet_agent.measuring.search import Score, Search
from hashfleet_agent.measuring.space import LAUNCHES_MS, space_for
from hashfleet_agent.measuring.tuning import profit_score
from hashfleet_kernels.knobs import Knob
from hashfleet_proto.protocol import LEAST_TRIAL_HITS
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import Measurement
from tests.support.fast import rounds
from tests.support.modelled_card import BEST_GROUP_SIZE, ModelledCard

ALGORITHM = SimpleNamespace(knobs=[Knob("group_size", range(1025), "", (64, 128, 256, 512))])


def with_changes(settings, changes):
    changed = Settings()
    changed.CopyFrom(settings)
    for key, value in changes.items():
        is_knob = key.startswith("knobs.")
        ParseDict({"knobs": {**changed.knobs, key[6:]: value}} if is_knob else {str(key): value}, changed)
    return changed


def figure(card, goal, rate):
    if goal is Goal.PROFIT:
        # At this price the profit peaks between the best efficiency and the highest speed.
        return profit_score(rate, card.power_w, break_even_work_per_joule=1.9e6, highest_w=600)
    return rate / (card.power_w if goal is Goal.EFFICIENCY else 1)


async def tune(card, goal, only=""):
    """Leaves the card at the result. Returns that, and every trial's changes."""
    profile, tried = card.settings, []

    async def trial(changes):
        tried.append(changes)
        card.settings = with_changes(profile, changes)
        if card.crashes or card.wrong_among(LEAST_TRIAL_HITS):
            return Score(fault="wrong results")
        return Score(figure(card, goal, card.measured_rate()))

    order = tune_order(goal, only=only)
    first = Measurement(launch_ms=8, knobs={"group_size": 128})
    space = space_for(order, ALGORITHM, profile, card.info.tunable, first)
    result = await Search(space, order.rounds, trial).run()
    card.settings = with_changes(profile, result.changes)
    return result, tried


def best_figure(card, goal):
    """At the very edge of both cliffs."""
    edge = {
        "knobs": {"group_size": BEST_GROUP_SIZE},
        "launch_ms": max(LAUNCHES_MS),
        "core_offset_mhz": card.core_cliff_mhz,
        "memory_offset_mts": card.memory_cliff_mts,
    }
    cards = (replace(card, settings=Settings(power_limit_w=watts, **edge)) for watts in range(150, 601, 2))
    return max(figure(each, goal, each.true_rate) for each in cards)


@pytest.mark.parametrize("goal", Goal)
async def test_it_ends_within_2_percent_of_the_best_and_below_the_cliffs(goal):
    for seed in range(rounds(100, fast=10)):
        rng = Random(seed)
        card = ModelledCard(
            seed=seed, core_cliff_mhz=rng.randint(60, 300), memory_cliff_mts=rng.randint(500, 3000)
        )
        _, tried = await tune(card, goal)
        assert figure(card, goal, card.true_rate) >= 0.98 * best_figure(card, goal), seed
        assert card.settings.core_offset_mhz <= card.core_cliff_mhz - 10, seed
        assert card.settings.memory_offset_mts <= card.memory_cliff_mts - 100, seed
        highest = max(changes.get("core_offset_mhz", 0) for changes in tried)
        assert highest <= card.core_cliff_mhz + card.crash_margin_mhz, seed


async def test_rounds_take_turns():
    _, tried = await tune(ModelledCard(), Goal.SPEED, only="launch_ms")
    assert [changes.get("launch_ms", 8) for changes in tried[:9]] == [8, 4, 16, 16, 4, 8, 8, 4, 16]


async def test_a_card_that_may_not_be_tuned_gets_only_knobs():
    result, tried = await tune(ModelledCard(is_tunable=False, noise=0), Goal.SPEED)
    assert result.changes == {"launch_ms": 16, "knobs.group_size": BEST_GROUP_SIZE}
    assert {key for changes in tried for key in changes} == result.changes.keys()
    assert result.gain == pytest.approx(16 / 16.1 / (8 / 8.1) / 0.925)


@pytest.mark.parametrize("goal", Goal)
async def test_a_power_limit_that_was_set_is_never_raised(goal):
    for is_set in (True, False):
        card = ModelledCard(settings=Settings(power_limit_w=250 if is_set else None))
        _, tried = await tune(card, goal)
        assert (max(changes.get("power_limit_w", 0) for changes in tried) <= 250) == is_set


async def test_nothing_is_kept_when_every_trial_fails():
    card = ModelledCard(settings=Settings(core_offset_mhz=400))
    result, _ = await tune(card, Goal.SPEED)
    assert not result.changes


class LuckyCard(ModelledCard):
    """Just past its cliff it passes the first trial of each offset."""

    def __post_init__(self):
        super().__post_init__()
        self.seen = set()

    def wrong_among(self, hits):
        offset = self.settings.core_offset_mhz
        is_lucky = offset <= self.core_cliff_mhz + 30 and offset not in self.seen
        self.seen.add(offset)
        return 0 if is_lucky else super().wrong_among(hits)


async def test_an_offset_that_fails_a_later_round_is_backed_off_further():
    card = LuckyCard()
    await tune(card, Goal.SPEED, only="core_offset_mhz")
    assert 100 < card.settings.core_offset_mhz <= card.core_cliff_mhz


def test_a_trial_that_took_the_host_down_is_not_repeated(tmp_path):
    script = f"""
import os, pathlib
from hashfleet_agent.measuring.crash_log import CrashLog
from hashfleet_proto.v1.device_pb2 import DeviceInfo
crash_log = CrashLog(pathlib.Path({str(tmp_path)!r}), DeviceInfo(address="0000:01:00.0"), "decred")
with crash_log.noting({{"launch_ms": 16, "core_offset_mhz": 160}}):
    pass
with crash_log.noting({{"launch_ms": 16, "core_offset_mhz": 200}}):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    crash_log = CrashLog(tmp_path, ModelledCard().info, "decred")
    assert crash_log.forbids({"core_offset_mhz": 200})
    assert crash_log.forbids({"core_offset_mhz": 240, "memory_offset_mts": 400})
    assert not crash_log.forbids({"launch_ms": 16, "core_offset_mhz": 160})
    assert not CrashLog(tmp_path, ModelledCard(address="0000:02:00.0").info, "decred").forbids(
        {"core_offset_mhz": 200}
    )


def test_a_crash_stays_noted_and_an_interruption_does_not(tmp_path):
    crash_log = CrashLog(tmp_path, ModelledCard().info, "decred")
    for size, error in ((256, Crashed), (512, AgentError)):
        with pytest.raises(error), crash_log.noting({"knobs.group_size": size}):
            raise error
    crash_log = CrashLog(tmp_path, ModelledCard().info, "decred")
    assert [crash_log.forbids({"knobs.group_size": size}) for size in (256, 512)] == [True, False]
    crash_log.path.write_text("{")
    with pytest.raises(AgentError, match="mend or delete it"):
        CrashLog(tmp_path, ModelledCard().info, "decred")

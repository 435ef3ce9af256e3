"""What `top` and the live view make of a fleet."""

import pytest

from hashfleet.failures import CommandError
from hashfleet.live_view import frame
from hashfleet.top.remote import DIALS, stepped
from hashfleet_coordinator.queries.snapshot import Earning
from hashfleet_proto.v1.device_pb2 import DeviceInfo
from hashfleet_proto.v1.profiles_pb2 import DeviceExplanation
from tests.top.screens import device, live_fleet, pool


@pytest.mark.parametrize(
    ("view", "concern"),
    [
        (device("a"), ""),
        (device("a", 0, "PAUSED", reason="paused by admin", on_backup_pool=True), ""),
        (device("a", 0, "YIELDING", reason="another process uses it"), ""),
        (device("a", 0, "MISSING"), "missing"),
        (device("a", 0, "WAITING", reason="no job"), "no job"),
        (device("a", wrong_results=2, on_backup_pool=True), "on backup pool main; gave 2 wrong results"),
        (device("a", telemetry={"throttling": {"thermal": True}}), "throttled by heat"),
        (device("a", telemetry={"throttling": {"power_cap": True}}), ""),
        (device("a", detail={"settings": [{"key": "fan", "refusal": "none"}]}), "fan refused: none"),
    ],
)
def test_what_needs_attention(view, concern):
    assert live_fleet([view], []).rows[0].concern == concern


def test_only_mining_on_a_real_pool_is_earning():
    pools = [pool(), pool("practice", practice=True)]
    assert live_fleet([device("a")], pools).snapshot.earning is Earning.YES
    assert live_fleet([device("a", pool="practice")], pools).snapshot.earning is Earning.PRACTICE
    assert live_fleet([device("a", 0, "WAITING")], pools).snapshot.earning is Earning.NO


def test_a_trend_shows_a_stop_and_starts_again_with_another_algorithm():
    snapshot = None
    for view in (device("a", 100), device("a", 99), device("a", 50), device("a", 0, "PAUSED", algorithm="")):
        snapshot = live_fleet([view], [], earlier=snapshot)
    assert snapshot.rows[0].sparkline == "▇▇▄▁"
    assert live_fleet([device("a", 3, algorithm="quantus")], [], earlier=snapshot).rows[0].rates == (3,)


def test_a_pool_on_several_coordinators_is_one_line():
    figures = {"devices": 2, "rate": 5, "shares": {"accepted": 3}, "expected_block_time_s": 60}
    [merged] = live_fleet([], [pool(**figures), pool(state="down"), pool(**figures)]).snapshot.merged_pools
    assert merged == pool(state="down", devices=4, rate=10, shares={"accepted": 6}, expected_block_time_s=30)


def test_the_live_view_keeps_the_solo_figures_on_a_small_terminal():
    solo = pool(solo=True, blocks_submitted=2, best_share_difficulty=4e12, expected_block_time_s=7200)
    views = [*(device(f"rig-{number}") for number in range(40)), device("sick", 0, "MISSING")]
    lines = frame(live_fleet(views, [solo]), 80, 24).plain.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert lines[4].startswith("sick/cpu")
    assert lines[-1] == "  solo: 2 blocks submitted, best share 4 T, a block expected every 2 h"


def power(desired="", source="profiles.default"):
    info = DeviceInfo(tunable={"power_limit_w": {"min": 150, "max": 455, "baseline": 450}})
    settings = [{"key": "power_limit_w", "desired": desired, "source": source}]
    return DeviceExplanation(device=device("a", info=info), settings=settings)


@pytest.mark.parametrize(
    ("desired", "steps", "watts"),
    [("", -1, 440), ("", 1, 455), ("200", 3, 230), ("155", -9, 150), ("900", -1, 440)],
)
def test_steps_stay_in_range(desired, steps, watts):
    assert stepped(DIALS["power"], steps, power(desired)) == watts


@pytest.mark.parametrize(
    ("dial", "explanation", "cause"),
    [
        ("power", power("455"), "end of its range, 150 to 455 W"),
        ("power", power("200", "budgets.shed"), "comes from budgets.shed"),
        ("core", power(), "does not offer it"),
        ("power", DeviceExplanation(), "--allow-tuning"),
    ],
)
def test_a_step_that_cannot_be_made_says_why(dial, explanation, cause):
    with pytest.raises(CommandError, match=cause):
        stepped(DIALS[dial], 1, explanation)

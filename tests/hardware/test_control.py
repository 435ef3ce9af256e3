from itertools import pairwise

import pytest

from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.cooling import FanLoop, HeatGuard, HeatLimit, resolve_limits
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_proto.v1.settings_pb2 import Settings

LIMITS = {"temperature_c": HeatLimit(88, 78)}


def test_the_fan_keeps_to_its_floor_and_slew_limit():
    loop = FanLoop(0, 100, 0, now=0)
    speeds = [loop.step(95 if now < 60 else 20, 65, now) for now in range(200)]
    steps = [after - before for before, after in pairwise(speeds)]
    assert (min(speeds), max(speeds), min(steps), max(steps)) == (30, 100, -2, 10)


def test_the_duty_cycle_settles_a_modelled_card_on_its_target():
    guard, celsius = HeatGuard(), 30.0
    for now in range(400):
        guard.step({"temperature_c": round(celsius)}, LIMITS, 70, now)
        celsius += (30 + 0.7 * (100 - guard.cut_percent) - celsius) / 20
        assert not guard.pause_reason
    assert celsius == pytest.approx(70, abs=1)


def test_a_pause_lasts_until_the_card_is_cool_or_has_long_been_unreadable():
    guard, paused = HeatGuard(), []
    for now, celsius in [(0, 87), (1, 88), (2, 79), (3, 78), (4, 90), (5, None), (400, None)]:
        guard.step({"temperature_c": celsius} if celsius else {}, LIMITS, None, now)
        paused.append(bool(guard.pause_reason))
    assert paused == [False, True, True, False, True, True, False]


def test_no_profile_passes_a_temperature_ceiling():
    settings = Settings(pause_temperature_c=90, resume_temperature_c=85)
    limits, refusals = resolve_limits(
        settings, {}, TuningOptions.from_flags(False, ["pause_temperature_c=80"])
    )
    assert limits["temperature_c"] == HeatLimit(80, 70)
    assert set(refusals) == {"pause_temperature_c", "resume_temperature_c"}


@pytest.mark.parametrize(
    "text", ["400", "power=400", "power_limit_w=", "power_limit_w=nan", "power_limit_w=0"]
)
def test_a_bad_ceiling_is_refused(text):
    with pytest.raises(BadUsage, match="--ceiling"):
        TuningOptions.from_flags(True, [text])

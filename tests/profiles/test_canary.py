import pytest
from numpy.random import default_rng

from hashfleet_coordinator.config.state import Phase
from hashfleet_coordinator.errors import BadInput, Conflict
from hashfleet_coordinator.mining.trends import Trend
from hashfleet_coordinator.rollouts import canary, judging
from hashfleet_coordinator.rollouts.canary import CanaryObservation, CanaryPlan
from hashfleet_coordinator.rollouts.judging import TrialResult
from hashfleet_kernels.algorithm import Unit
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_OFFLINE, DeviceStatus, WorkTally
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.modelled_fleet import ModelledFleet, apply
from tests.support.waiting import eventually

QUICK = CanaryPlan(devices=2, watch_s=0.01)
CANARIES = {"rig0/0000:00:00.0", "rig1/0000:00:00.0"}


@pytest.fixture
def modelled():
    return ModelledFleet(agents=4, cards=3)


def change(keys):
    return f"profiles: {{tuned: {{{keys}}}}}"


def touched(modelled):
    return {
        name
        for name, device in modelled.devices.items()
        if any(each != Settings() for each in device.history)
    }


async def verdict(steering):
    await eventually(lambda: not steering.live.snapshot.state.running_rollout, "the canary's verdict")
    return steering.live.snapshot.state.rollout


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("core_offset_mhz: 225", "wrong results in its trial"),
        ("core_offset_mhz: 400", "crashed"),
        ("core_offset_mhz: 900", "refused core_offset_mhz (out of range)"),
        ("fan_percent: 30", "heated from"),
        ("knobs: {group_size: 32}, launch_ms: 8", "slowed by"),
    ],
)
async def test_a_bad_change_rolls_back_with_no_other_device_touched(steering, modelled, keys, reason):
    if "knobs" in keys:
        await apply(steering, change("knobs: {group_size: 256}"))
    before = {name: device.card.settings for name, device in modelled.devices.items()}
    for device in modelled.devices.values():
        device.history.clear()
    await apply(steering, change(keys), canary=QUICK)
    rollout = await verdict(steering)
    assert rollout.phase is Phase.ROLLED_BACK
    assert reason in rollout.message
    assert {
        name for name, each in modelled.devices.items() if any(s != before[name] for s in each.history)
    } == CANARIES
    assert {name: device.card.settings for name, device in modelled.devices.items()} == before
    assert any(event.message == rollout.message and event.actor == "alice" for event in modelled.events)


@pytest.mark.parametrize(
    "keys", ["core_offset_mhz: 195", "power_limit_w: 200", "duty_cycle_percent: 40", "core_offset_mhz: -400"]
)
async def test_a_sound_change_spreads_in_waves_even_if_it_asks_for_less(steering, modelled, keys):
    await apply(steering, change(keys), canary=QUICK)
    assert (await verdict(steering)).phase is Phase.COMPLETED
    reached = [
        sum(each.history[n] != Settings() for each in modelled.devices.values())
        for n in range(len(modelled.policies))
    ]
    assert sorted(set(reached)) == [0, 2, 8, 12]


async def test_a_weak_card_in_a_later_wave_stops_the_spread(steering, modelled):
    modelled.devices["rig2/0000:00:00.0"].card.core_cliff_mhz = 0
    await apply(steering, change("core_offset_mhz: 150"), canary=QUICK)
    assert "rig2/0000:00:00.0 crashed" in (await verdict(steering)).message
    assert len(touched(modelled)) == 8


async def test_a_canary_survives_a_restart(database, modelled):
    release, trial = False, modelled.trial

    async def second_trial_stalls(names):
        await eventually(lambda: release or not touched(modelled), "the restart")
        return await trial(names)

    modelled.trial = second_trial_stalls
    async with modelled.steered(database) as steering:
        await apply(steering, change("core_offset_mhz: 100"), canary=QUICK)
        await eventually(lambda: steering.live.snapshot.state.rollout.phase is Phase.TRIAL, "the trial")
    async with modelled.steered(database) as steering:
        assert touched(modelled) == CANARIES
        release = True
        assert (await verdict(steering)).phase is Phase.COMPLETED
    assert touched(modelled) == modelled.devices.keys()


async def test_a_running_canary_blocks_other_changes_until_a_rollback(steering, modelled):
    await apply(steering, change("core_offset_mhz: 100"), canary=CanaryPlan(percent=10, watch_s=3600))
    await eventually(lambda: touched(modelled) == CANARIES, "the first wave")
    with pytest.raises(Conflict, match="still running"):
        await apply(steering, change("launch_ms: 5"), "bob")
    await steering.rollback(None, "bob")
    assert "bob ended the canary" in (await verdict(steering)).message
    assert all(device.card.settings == Settings() for device in modelled.devices.values())


async def test_too_few_checked_hits_are_no_verdict(sqlite, modelled):
    async def short_trial(names):
        return dict.fromkeys(names, TrialResult(1e9, hits_checked=299))

    modelled.trial = short_trial
    async with modelled.steered(sqlite) as steering:
        await apply(steering, change("launch_ms: 20"), canary=QUICK)
        assert "only 299 hits" in (await verdict(steering)).message


async def test_what_cannot_be_tried_on_a_few_devices_is_refused(steering):
    with pytest.raises(BadInput, match="budgets"):
        await apply(steering, "budgets: {site: {watts: 900}}", canary=QUICK)
    with pytest.raises(Conflict, match="nothing to compare"):
        await apply(steering, change("enabled: false"), canary=QUICK)


async def test_patience_and_counters_start_again_with_the_coordinator(steering, modelled):
    view = (await modelled.list_devices())[0]
    view.wrong_results = 7
    rollout = canary.begin(1, "alice", CanaryPlan(devices=1), [view], now=0)
    rollout = rollout.model_copy(update={"phase": Phase.WATCHING, "reached": tuple(rollout.wave)})

    def advance(rollout, now):
        views = dict.fromkeys(rollout.wave, view)
        return canary.advance(
            rollout, CanaryObservation(now, 5000, views, lambda _: (Settings(), Settings()))
        )

    view.wrong_results, view.state = 0, DEVICE_STATE_OFFLINE
    rollout = advance(rollout, 5100)
    assert rollout.phase is Phase.WATCHING
    assert "did not mine" in advance(rollout, 5400).message
    view.wrong_results = 1
    assert "gave wrong results" in advance(rollout, 5101).message


def noisy_view(algorithm, work_rate, rng, *, has_positions):
    """A device's view after one report of 10 s, with as much chance in its work as its algorithm has."""
    positions = round(work_rate * 10 / algorithm.work_per_position * rng.normal(1, 0.005))
    mean = positions * algorithm.work_per_position
    work = rng.poisson(mean) if algorithm.unit is Unit.SOLUTIONS else mean
    tally = WorkTally(algorithm=algorithm.name, positions=positions, mining_s=10)
    (trend := Trend()).update(
        DeviceStatus(algorithm=algorithm.name, rate=work / 10, tallies=[tally]), None, 0
    )
    view = DeviceView(algorithm=algorithm.name, claimed_rate=work / 10)
    view.trend.position_rate = trend.position_rate() * has_positions
    view.telemetry.temperature_c = rng.normal(65, 1)
    return view


@pytest.mark.parametrize(
    ("name", "rate"), [("equihash-192-7", 50), ("equihash-200-9", 400), ("quantus", 1e9), ("decred", 1e10)]
)
def test_a_verdict_follows_the_card_and_not_its_algorithms_chance(name, rate):
    rng, algorithm = default_rng(1), ALGORITHMS[name]

    def rolled_back(speed, *, has_positions=True, **settings):
        pairs = [
            [noisy_view(algorithm, rate * each, rng, has_positions=has_positions) for each in (1, speed)]
            for _ in range(200)
        ]
        return sum(
            bool(judging.decline(judging.figures_of(before), after, Settings(), Settings(**settings)))
            for before, after in pairs
        )

    assert (rolled_back(1), rolled_back(0.5, duty_cycle_percent=50), rolled_back(0.9)) == (0, 0, 200)
    assert (rolled_back(1, has_positions=False), rolled_back(0.5, has_positions=False)) == (0, 200)

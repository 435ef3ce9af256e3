import json

import pytest

from hashfleet_agent.hardware import cooling
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from tests.support.stand_in_cards import FAN_CURVE, NO_PERMISSION, OVERDRIVE, Files, emulate_amdgpu
from tests.support.waiting import eventually

NVIDIA, AMD = "0000:0a:00.0", "0000:03:00.0"
PROFILE = {"power_limit_w": 250, "core_offset_mhz": 465, "memory_offset_mts": 1000, "fan_percent": 70}
PROFILE |= {"core_lock_mhz": 2100, "memory_lock_mhz": 5001}
TUNED = {"power_limit_mw": 250_000, "core_offset": 464, "memory_offset": 1000, "fan0": 70, "fan1": 70}
TUNED |= {"core_lock": 2100, "memory_lock": 5001}


async def test_settings_are_read_back_and_put_back(host, start, apply, tmp_path):
    card = host.add_nvidia(power_limit_mw=400_000)
    hardware = await start()
    device = hardware.attach(NVIDIA)
    statuses = await apply(device, **PROFILE)
    assert card.changes() == TUNED
    assert statuses["core_offset_mhz"].applied == "464"
    assert json.loads((tmp_path / "baseline-GPU-0.json").read_text())["power_limit_w"] == 400
    await apply(device, power_limit_w=200)
    assert card.changes() == {"power_limit_mw": 200_000}
    await hardware.stop()
    assert card.changes() == {"power_limit_mw": 400_000}
    assert not list(tmp_path.glob("baseline-*"))


async def test_nothing_is_written_without_allow_tuning_not_even_a_restore(host, start, apply, tmp_path):
    card = host.add_nvidia()
    (tmp_path / "baseline-GPU-0.json").write_text('{"power_limit_w": 300}')
    hardware = await start(allowed=False)
    statuses = await apply(hardware.attach(NVIDIA), temperature_target_c=70, **PROFILE)
    await hardware.stop()
    assert all("--allow-tuning" in statuses[key].refusal for key in PROFILE)
    assert statuses["temperature_target_c"].applied == "70 (by duty cycle)"
    assert not hardware.cards[0].tunable
    assert card.writes() == []


@pytest.mark.parametrize("obstacle", [".baseline-GPU-0.json.new", "baseline-GPU-0.json"])
async def test_nothing_is_written_unless_the_old_value_is_on_disk(host, start, apply, tmp_path, obstacle):
    card = host.add_nvidia()
    (tmp_path / obstacle).mkdir()
    statuses = await apply((await start()).attach(NVIDIA), **PROFILE)
    assert all("baseline-GPU-0.json" in each.refusal for each in statuses.values())
    assert card.writes() == []


async def test_no_permission_is_seen_even_where_the_binding_hides_it(host, start, apply, tmp_path):
    host.add_nvidia(write_error=NO_PERMISSION)
    statuses = await apply((await start()).attach(NVIDIA), **PROFILE)
    assert all("needs root" in statuses[key].refusal and not statuses[key].applied for key in PROFILE)
    assert not list(tmp_path.glob("baseline-*"))


async def test_a_refused_value_leaves_the_previous_one_in_force(host, start, apply):
    card = host.add_nvidia()
    hardware = await start(ceilings=["power_limit_w=400W"])
    assert hardware.cards[0].tunable["power_limit_w"].max == 400
    device = hardware.attach(NVIDIA)
    await apply(device, power_limit_w=250)
    for watts, reason in [(401, "ceiling of 400"), (100, "150 to 600"), (float("nan"), "150 to 600")]:
        status = (await apply(device, power_limit_w=watts))["power_limit_w"]
        assert reason in status.refusal
        assert status.applied == "250"
    assert card.writes() == ["power_limit_mw=250000"]


@pytest.mark.parametrize("fault", [{"write_error": NO_PERMISSION}, {"ignores_writes": 1}])
async def test_a_card_under_a_budget_idles_unless_its_limit_is_in_force(host, start, apply, fault):
    card = host.add_nvidia(**fault)
    device = (await start()).attach(NVIDIA)
    await apply(device, power_limit_w=250, power_limit_required=True)
    assert not device.permit.may_mine
    assert "watt budget" in device.permit.reason
    card.set(**dict.fromkeys(fault))
    await apply(device, power_limit_w=240, power_limit_required=True)
    assert device.permit.may_mine


async def test_settings_that_a_driver_reset_wiped_are_put_back(host, start, apply):
    card = host.add_nvidia()
    device = (await start()).attach(NVIDIA)
    await apply(device, **PROFILE)
    card.reset_driver()
    events = await eventually(device.take_events, "an event")
    assert events[0].kind == DeviceEvent.KIND_SETTINGS_REAPPLIED
    await eventually(lambda: card.changes() == TUNED, "every setting to return")


async def test_an_old_driver_takes_offsets_through_the_old_calls(host, start, apply):
    card = host.add_nvidia(old_driver=1)
    await apply((await start()).attach(NVIDIA), core_offset_mhz=-101)
    assert card.changes() == {"core_offset": -101}


async def test_the_fan_goes_to_automatic_on_a_bad_reading(host, start, apply):
    card = host.add_nvidia(temperature_c=80)
    device = (await start()).attach(NVIDIA)
    await apply(device, temperature_target_c=65)
    await eventually(lambda: card["fan1"] > 41, "the fan to speed up")
    card.set(temperature_c=0)
    await eventually(lambda: not card.changes() and "automatic" in device.permit.reason, "automatic")


async def test_a_fixed_fan_runs_at_full_speed_while_a_pause_does_not_cool_the_card(
    host, start, apply, monkeypatch
):
    monkeypatch.setattr(cooling, "STILL_HOT_S", 0.05)
    card = host.add_nvidia(processes="4242 500")
    device = (await start()).attach(NVIDIA)
    await apply(device, fan_percent=30, yield_to_other_work=True)
    card.set(temperature_c=92)
    await eventually(lambda: card["fan1"] == 100, "full speed")
    card.set(temperature_c=80)
    await eventually(lambda: device.telemetry.temperature_c == 80, "a cooler reading")
    await apply(device, fan_percent=35, yield_to_other_work=True)
    assert card["fan1"] == 100
    card.set(temperature_c=70)
    await eventually(lambda: card["fan1"] == 35, "the profile's speed")


@pytest.mark.parametrize("has_curve", [False, True])
async def test_an_amd_card_is_tuned_and_put_back(host, start, apply, monkeypatch, has_curve):
    card, hwmon = host.add_amd()
    fan = Files(card.folder / "gpu_od/fan_ctrl", fan_curve=FAN_CURVE if has_curve else None)
    emulate_amdgpu(monkeypatch)
    hardware = await start()
    profile = {"power_limit_w": 220, "core_lock_mhz": 2100, "voltage_offset_mv": -80, "fan_percent": 60}
    statuses = await apply(hardware.attach(AMD), memory_lock_mhz=1600, **profile)
    assert {key: int(statuses[key].applied) for key in profile} == profile
    assert "97 to 1500" in statuses["memory_lock_mhz"].refusal
    assert hwmon["power1_cap"] == 220 * 10**6
    assert "4: 97C 60%" in fan["fan_curve"] if has_curve else hwmon["pwm1"] == 153
    await hardware.stop()
    assert (hwmon["power1_cap"], hwmon["pwm1_enable"]) == (300 * 10**6, 2)
    assert (card["pp_od_clk_voltage"], card["power_dpm_force_performance_level"]) == (
        OVERDRIVE.strip(),
        "auto",
    )
    assert not has_curve or fan["fan_curve"] == FAN_CURVE.strip()

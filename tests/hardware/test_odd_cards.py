"""Cards whose drivers give odd answers, or none."""

import errno
import os
from pathlib import Path

import pytest

from hashfleet_agent.hardware import baseline, tuner
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.hardware.meter import EnergyMeter
from hashfleet_agent.hardware.restoring import reset_cards
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_COOLING, Telemetry
from tests.support.stand_in_cards import FAN_CURVE, OVERDRIVE, ZERO_RPM, Files, emulate_amdgpu
from tests.support.waiting import eventually

NVIDIA, AMD = "0000:0a:00.0", "0000:03:00.0"
ALL_ONES = 0xFFFFFFFF


@pytest.mark.parametrize(
    "odd",
    [
        *({field: value} for field in ("model", "uuid", "bus_id") for value in (b"\xf8\x95\xa0", None)),
        {"memory_bytes": 2**64 - 1},
        {"power_mw": ALL_ONES, "core_mhz": ALL_ONES, "power_limit_mw": ALL_ONES, "energy_mj": 2**64 - 1},
        {"fans": 2**31 - 1},
        {"slowdown_c": 2},
        {"xid": 2**40},
    ],
    ids=str,
)
async def test_one_odd_nvml_field_leaves_the_heat_limit_working(host, start, apply, odd):
    card = host.add_nvidia(**odd)
    hardware = await start()
    [info] = hardware.cards
    device = hardware.attach(info.address)
    await apply(device, core_offset_mhz=100)
    assert (device.permit.may_mine, device.last_xid, card["core_offset"]) == (True, None, 100)
    assert info.memory_bytes <= 24 << 30
    assert max(device.telemetry.power_w, device.telemetry.power_limit_w) <= 450
    card.set(temperature_c=99)
    await eventually(lambda: device.permit.state == DEVICE_STATE_COOLING, "a pause")


def test_odd_sysfs_files_cost_only_themselves(host):
    for address in (AMD, NVIDIA):
        card, hwmon = host.add_amd(address)
        card.set(product_name=b"\xff\0", unique_id="0000", mem_info_vram_total=-1)
        hwmon.set(power1_average=ALL_ONES * 1000, freq1_input="9" * 400, pwm1="N/A", temp2_input=511_000)
    cards = find_cards()
    assert [card.telemetry() for card in cards] == [Telemetry(power_limit_w=300, temperature_c=55)] * 2
    assert [(card.info.uuid, card.info.memory_bytes) for card in cards] == [("", 0)] * 2


@pytest.mark.parametrize(
    "counter",
    [
        pytest.param(lambda second, true: 200 if second in (3, 4) else true, id="dips far"),
        pytest.param(lambda second, true: true - 1500 if second == 3 else true, id="dips a little"),
        pytest.param(lambda second, true: 2**64 / 1000 if second == 3 else true, id="spikes"),
        pytest.param(lambda second, true: true - 22e6 if second >= 3 else true, id="restarts"),
        pytest.param(lambda second, true: None if second == 3 else true, id="is unreadable"),
    ],
)
def test_a_faulty_energy_counter_books_what_the_card_drew(counter):
    meter = EnergyMeter()
    for second in range(35):
        meter.note(counter(second, 22e6 + 300 * second), 300, second)
    assert meter.take_j() == 34 * 300


def test_a_stopped_energy_counter_gives_way_to_the_power_reading():
    meter = EnergyMeter()
    for second in range(35):
        meter.note(5000, 300, second)
    assert meter.take_j() == 32 * 300


def test_an_arc_b580_gives_its_energy_and_its_limit(host):
    _, hwmon = host.add_sysfs("xe", AMD, energy1_input=0, energy2_input=29 * 10**9, power1_cap=190 * 10**6)
    hwmon.set(temp2_label="pkg", temp2_input=46_000, temp2_crit=100_000)
    [card] = find_cards()
    assert (card.energy_j(), card.telemetry().power_limit_w) == (29_000, 190)
    assert card.slowdown_temperatures() == {"temperature_c": 100}


@pytest.fixture
def suspended(host, tmp_path, monkeypatch):
    """An AMD card whose settings cannot be read or written until its render node is opened."""
    card, hwmon = host.add_amd()
    power, node = Files(card.folder / "power"), tmp_path / "dev/dri/renderD128"
    Files(card.folder / "drm/renderD128")
    Files(node.parent, renderD128="")
    path_open, os_open = Path.open, os.open

    def open_file(path, *arguments, **keywords):
        if path.name.startswith(("power1_", "pp_", "pwm")) and power["runtime_status"] == "suspended":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return path_open(path, *arguments, **keywords)

    def open_descriptor(path, *arguments, **keywords):
        descriptor = os_open(path, *arguments, **keywords)
        if path == node:
            power.set(runtime_status="active")
        return descriptor

    power.set(runtime_status="suspended")
    monkeypatch.setattr(Path, "open", open_file)
    monkeypatch.setattr(os, "open", open_descriptor)
    monkeypatch.setattr(tuner, "PROBE_AGAIN_S", 0)
    return power, hwmon, node


def test_reset_wakes_a_suspended_amd_card(suspended, tmp_path):
    _, hwmon, _ = suspended
    (tmp_path / "baseline-0000-03-00.0-AMD-0x744c.json").write_text('{"power_limit_w": 280}')
    assert reset_cards(tmp_path).done == [f"{AMD}: power_limit_w is back at 280"]
    assert hwmon["power1_cap"] == 280 * 10**6


async def test_an_amd_card_that_could_not_be_woken_is_tuned_once_it_can(suspended, start, apply):
    power, hwmon, node = suspended
    node.unlink()
    hardware = await start()
    device = hardware.attach(AMD)
    assert "suspended" in (await apply(device, power_limit_w=220))["power_limit_w"].refusal
    node.touch()
    await eventually(lambda: device.statuses[0].applied == "220", "the limit")
    assert hardware.cards[0].tunable["power_limit_w"].baseline == 300
    power.set(runtime_status="suspended")
    await hardware.stop()
    assert hwmon["power1_cap"] == 300 * 10**6


@pytest.mark.parametrize(("chip", "pwm1_enable"), [("0x744c", 2), ("0x7550", None)], ids=["RDNA3", "RDNA4"])
async def test_new_amd_cards_say_that_their_fans_need_overdrive(host, start, apply, chip, pwm1_enable):
    card, hwmon = host.add_amd()
    card.set(device=chip, pp_od_clk_voltage=None)
    hwmon.set(pwm1_enable=pwm1_enable)
    device = (await start()).attach(AMD)
    statuses = await apply(device, fan_percent=60, voltage_offset_mv=-50)
    assert ["overdrive" in status.refusal for status in statuses.values()] == [True, True]
    await apply(device, temperature_target_c=65)
    assert "fans need overdrive" in device.permit.reason
    assert hwmon["pwm1"] == 90


async def test_zero_rpm_is_off_while_the_fan_is_fixed(host, start, apply, monkeypatch):
    card, _ = host.add_amd()
    card.set(pp_od_clk_voltage=OVERDRIVE.replace("OD_RANGE", "\0" * 100 + "OD_RANGE"))
    fan = Files(card.folder / "gpu_od/fan_ctrl", fan_curve=FAN_CURVE, fan_zero_rpm_enable=ZERO_RPM)
    emulate_amdgpu(monkeypatch)
    device = (await start()).attach(AMD)
    await apply(device, fan_percent=60)
    assert fan["fan_zero_rpm_enable"].splitlines()[1] == "0"
    await apply(device)
    assert (fan["fan_zero_rpm_enable"], fan["fan_curve"]) == (ZERO_RPM.strip(), FAN_CURVE.strip())


async def test_an_amd_fan_that_lags_its_write_is_neither_refused_nor_written_again(
    host, start, apply, monkeypatch
):
    _, hwmon = host.add_amd()
    write_text, duties = Path.write_text, []
    monkeypatch.setattr(
        Path,
        "write_text",
        lambda path, text: duties.append(text) if path.name == "pwm1" else write_text(path, text),
    )
    device = (await start()).attach(AMD)
    status = (await apply(device, fan_percent=80))["fan_percent"]
    assert (status.applied, status.refusal) == ("80", "")
    hwmon.set(pwm1=150)
    await apply(device, fan_percent=80, duty_cycle_percent=100)
    assert (duties, device.take_events()) == (["204\n"], [])
    hwmon.set(pwm1_enable=2)
    await eventually(lambda: len(duties) == 2, "the fan to be set again")


async def test_a_refused_duty_leaves_an_amd_fan_on_automatic(host, start, apply):
    _, hwmon = host.add_amd()
    hwmon.set(pwm1=None)
    (hwmon.folder / "pwm1").mkdir()
    status = (await apply((await start()).attach(AMD), fan_percent=80))["fan_percent"]
    assert ("cannot write" in status.refusal, hwmon["pwm1_enable"]) == (True, 2)


async def test_settings_put_back_on_a_full_disk_are_reported_as_put_back(
    host, start, apply, monkeypatch, tmp_path, caplog
):
    def disk_full(path, line):
        raise OSError(errno.ENOSPC, "No space left on device")

    card = host.add_nvidia()
    hardware = await start()
    device = hardware.attach(NVIDIA)
    await apply(device, power_limit_w=250, core_offset_mhz=100, fan_percent=70)
    monkeypatch.setattr(baseline, "write_durably", disk_full)
    await apply(device, power_limit_w=250, core_offset_mhz=100)
    assert (card["fan0"], device.permit.reason) == (0, "")
    await hardware.stop()
    assert (card.changes(), list(tmp_path.glob("baseline-*"))) == ({}, [])
    assert "not put back" not in caplog.text

import pytest

from hashfleet_agent.hardware.card import CardError, CardProcess
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.hardware.meter import CardMeter
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_COOLING, DEVICE_STATE_YIELDING, Telemetry
from tests.support.stand_in_cards import GPU_LOST, Files
from tests.support.waiting import eventually

FIRST, SECOND = "0000:0a:00.0", "0000:0b:00.0"


def test_each_vendor_is_read_and_a_missing_reading_is_absent(host):
    host.add_nvidia()
    host.add_amd()
    _, intel = host.add_sysfs("xe", "0000:05:00.0", energy1_input=10**6, power1_max=0)
    meters = {card.info.vendor: CardMeter(card) for card in find_cards()}
    assert meters["nvidia"].sample() == Telemetry(
        power_w=300, power_limit_w=450, temperature_c=60, core_clock_mhz=2500, fan_percent=40
    )
    assert meters["amd"].sample() == Telemetry(
        power_w=200, power_limit_w=300, temperature_c=55, junction_temperature_c=70, fan_percent=90 / 2.55
    )
    assert meters["intel"].sample() == Telemetry()
    intel.set(energy1_input=8 * 10**6)
    assert meters["intel"].sample().power_w > 0
    assert meters["intel"].take_energy_j() == 7


@pytest.mark.parametrize(
    ("driver", "sensors", "expected"),
    [
        ("i915", {"temp1_input": 61_000}, Telemetry(temperature_c=61)),
        (
            "xe",
            {"temp2_label": "pkg", "temp2_input": 61_000, "temp3_label": "vram", "temp3_input": 72_000},
            Telemetry(temperature_c=61, memory_temperature_c=72),
        ),
    ],
)
def test_intel_temperatures_go_by_their_labels(host, driver, sensors, expected):
    host.add_sysfs(driver, FIRST, **sensors)
    assert [card.telemetry() for card in find_cards()] == [expected]


def test_an_amd_card_lists_only_the_processes_with_memory_on_it(host, tmp_path):
    host.add_amd(FIRST)
    host.add_amd(SECOND)
    kfd = tmp_path / "sys/class/kfd/kfd"
    Files(kfd / "topology/nodes/0", properties="location_id 0\ndomain 0\n", gpu_id=0)
    Files(kfd / "topology/nodes/1", properties="location_id 2560\ndomain 0\n", gpu_id=111)
    Files(kfd / "proc/7", vram_111=4096, vram_222=0)
    Files(kfd / "proc/8", vram_111=0, vram_222=4096)
    first, second = find_cards()
    assert first.occupancy().processes == (CardProcess(7, 4096),)
    with pytest.raises(CardError, match="does not list this card"):
        second.occupancy()


async def test_a_device_with_no_driver_obeys_its_duty_cycle(start, apply, monkeypatch):
    monkeypatch.delenv("STAND_IN_NVML")
    device = (await start()).attach("cpu")
    statuses = await apply(device, duty_cycle_percent=40, power_limit_w=100)
    assert statuses["power_limit_w"].refusal == "this device has no such setting"
    assert (device.permit.may_mine, device.permit.duty_cycle_percent) == (True, 40)
    assert device.take_energy_j() is None


async def test_a_card_stays_metered_between_two_readings(host, start):
    host.add_nvidia(FIRST)
    device = (await start()).attach(FIRST)
    await eventually(lambda: device.take_energy_j() is not None, "a reading of its energy")
    assert device.take_energy_j() == 0


@pytest.mark.parametrize("fault", [{"error": GPU_LOST}, {"hang": 1}])
async def test_a_card_fails_alone_and_comes_back(host, start, apply, fault):
    bad, good = host.add_nvidia(FIRST), host.add_nvidia(SECOND)
    hardware = await start(hung_after_s=3)
    first, second = hardware.attach(FIRST), hardware.attach(SECOND)
    await apply(first, power_limit_w=200)
    bad.set(**fault)
    await eventually(lambda: first.permit.card_lost, "the loss")
    assert first.telemetry == Telemetry()
    await apply(second, power_limit_w=300)
    assert good["power_limit_mw"] == 300_000
    bad.reset_driver()
    bad.set(**dict.fromkeys(fault))
    await eventually(lambda: first.permit.may_mine and bad["power_limit_mw"] == 200_000, "its return")


async def test_only_a_fatal_xid_takes_a_card_out(host, start, apply):
    card = host.add_nvidia(xid=31)
    device = (await start()).attach(FIRST)
    await apply(device)
    assert (device.last_xid, device.permit.may_mine) == (31, True)
    card.set(xid=79)
    await eventually(lambda: device.permit.card_lost, "the loss")
    assert [each.kind for each in device.take_events()][:2] == [DeviceEvent.KIND_XID] * 2


async def test_heat_is_held_with_no_profile_and_no_privileges(host, start, apply):
    card = host.add_nvidia(temperature_c=87)
    device = (await start(allowed=False)).attach(FIRST)
    await apply(device)
    assert device.permit.duty_cycle_percent < 100
    card.set(temperature_c=60, memory_temperature_c=104)
    await eventually(lambda: device.permit.state == DEVICE_STATE_COOLING, "a pause")
    assert [each.kind for each in device.take_events()] == [DeviceEvent.KIND_OVERHEATED]
    card.set(memory_temperature_c=90)
    await eventually(lambda: device.permit.may_mine, "mining to resume")


async def test_a_card_with_no_sensors_says_so_and_finding_it_disturbs_no_other(host, start, apply):
    early = host.add_nvidia(FIRST)
    hardware = await start()
    first, second = hardware.attach(FIRST), hardware.attach(SECOND)
    for device in (first, second):
        await apply(device, power_limit_w=200)
    await eventually(lambda: "no heat limit acts" in second.permit.reason, "a warning")
    late = host.add_nvidia(SECOND)
    await hardware.look_for([FIRST, SECOND])
    await eventually(lambda: late.changes() and not second.permit.reason, "its profile")
    await hardware.stop()
    assert early.writes() == late.writes() == ["power_limit_mw=200000", "power_limit_mw=450000"]


async def test_cards_start_in_turn(start, apply):
    hardware = await start()
    devices = [hardware.attach(address) for address in (FIRST, SECOND)]
    for device in devices:
        device.set_has_work(False)
        await apply(device)
    for device in devices:
        device.set_has_work(True)
    assert [device.permit.may_mine for device in devices] == [True, False]
    await eventually(lambda: devices[1].permit.may_mine, "the second card's turn")


async def test_a_card_yields_to_a_process_or_to_its_utilisation(host, start, apply):
    card = host.add_nvidia(processes="7 99\n8 2")
    device = (await start()).attach(FIRST)
    device.set_workers([7])
    await apply(device, yield_to_other_work=True)
    assert (device.permit.state, device.permit.end_worker) == (DEVICE_STATE_YIELDING, True)
    await apply(device, yield_to_other_work=True, yield_quiet_time_s=0, yield_utilization_percent=10)
    assert device.permit.may_mine
    card.set(processes="7 50\n8 50")
    await eventually(lambda: "process 8" in device.permit.reason, "a yield")
    card.set(processes=None)
    await eventually(lambda: "cannot be seen" in device.permit.reason, "a warning")

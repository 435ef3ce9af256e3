"""Which other programs make a card yield."""

import os

import pytest

from hashfleet_agent.hardware.card import CardProcess, DriverlessCard, Occupancy, program_name
from hashfleet_agent.hardware.drivers import drm
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.hardware.yielding import ProcessSnapshot, YieldRules, YieldWatch
from tests.support.stand_in_cards import Files
from tests.support.waiting import eventually

MIB = 1 << 20


def yields(story, trusted):
    """Each moment is the time, the listed processes and the unlisted gigabytes. Our worker is process 7."""
    watch = YieldWatch()
    for now, pids, gigabytes in story:
        occupancy = Occupancy(tuple(CardProcess(pid, 500 * MIB) for pid in pids), gigabytes << 30)
        yield bool(watch.step(ProcessSnapshot(occupancy, {7}, trusted), YieldRules(quiet_s=30), now))


def test_mining_resumes_after_the_quiet_time():
    story = [(0, [7], 5), (1, [7, 8], 0), (30, [], 0), (31, [], 0)]
    assert list(yields(story, trusted=True)) == [False, True, True, False]


@pytest.mark.parametrize(
    "story",
    [
        pytest.param([(0, [900], 0), (1, [900], 0), (2, [900, 901], 0)], id="host ids"),
        pytest.param([(0, [7], 0), (1, [7], 0), (2, [7], 1)], id="outsiders left out"),
        pytest.param([(0, [], 1), (5, [], 3), (30, [], 4)], id="everyone left out"),
    ],
)
def test_in_a_container_a_card_yields_to_others_and_not_to_itself(story):
    assert list(yields(story, trusted=False)) == [False, False, True]


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    ("name", "mib", "is_graphics", "load", "rules", "counts"),
    [
        ("kwin_wayland", 6, False, 2, {}, False),
        ("kwin_wayland", 6, False, 60, {}, True),
        ("kwin_wayland", 6, False, None, {}, False),
        ("gnome-remote-desktop-daemon", 258, False, 0, {}, False),
        ("some-panel", 6, False, 0, {}, False),
        ("Game.exe", 6000, True, 80, {}, True),
        ("Game.exe", 6000, True, 0, {}, False),
        ("Game.exe", 6000, True, None, {}, True),
        ("Game.exe", 6000, True, 80, {"ignored": ["game*"]}, False),
        ("Game.exe", 6000, True, 10, {"threshold_percent": 5}, True),
        ("python", 500, False, 0, {}, True),
        ("python", 500, False, 0, {"threshold_percent": 5}, False),
        ("ollama", 9000, False, 90, {"ignored": ["obs", "ollama"]}, False),
    ],
)
def test_desktop_programs_are_judged_by_their_load(name, mib, is_graphics, load, rules, counts, trusted):
    occupancy = Occupancy((CardProcess(7, 500 * MIB), CardProcess(8, mib * MIB, is_graphics)))
    snapshot = ProcessSnapshot(occupancy, {7}, trusted, None if load is None else {8: load}, {8: [name]})
    reason = YieldWatch().step(snapshot, YieldRules(**rules), now=0)
    assert reason == (f"{name} (process 8) is using the card" if counts else "")


def test_programs_get_the_names_that_people_know():
    assert program_name("/opt/google/chrome/chrome --type=gpu-process --dir=/tmp/x") == "chrome"
    assert program_name(r"Z:\games\Cyberpunk 2077\Cyberpunk2077.exe") == "Cyberpunk2077.exe"
    assert DriverlessCard("cpu").process_names(os.getpid())[0].startswith("py")


async def test_a_card_mines_beside_a_desktop_and_yields_to_a_game(host, start, apply):
    card = host.add_nvidia(processes="7 99 500\n5000001 1 6", graphics="5000001 1 6\n5000002 0 3000")
    card.set(name_5000001="/usr/bin/kwin_wayland", name_5000002=r"Z:\games\Game.exe")
    device = (await start()).attach("0000:0a:00.0")
    device.set_workers([7])
    await apply(device, yield_to_other_work=True)
    assert device.permit.may_mine
    card.set(graphics="5000002 70 3000")
    await eventually(lambda: device.permit.end_worker, "a yield")
    assert device.permit.reason == "Game.exe (process 5000002) is using the card"
    statuses = await apply(
        device, yield_to_other_work=True, yield_quiet_time_s=0, yield_ignore=["a", "*.exe"]
    )
    assert statuses["yield_ignore"].applied == "a, *.exe"
    await eventually(lambda: device.permit.may_mine, "mining to resume")


@pytest.mark.parametrize(
    ("driver", "counters"),
    [
        ("amdgpu", "drm-engine-gfx:\t{busy} ns\ndrm-engine-dec:\t{total} ns"),
        ("i915", "drm-engine-render:\t{busy} ns\ndrm-engine-video:\t{total} ns"),
        ("xe", "drm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{total}"),
    ],
)
def test_a_games_load_is_read_on_amd_and_intel_cards(host, tmp_path, monkeypatch, driver, counters):
    address, proc = "0000:03:00.0", tmp_path / "proc"
    host.add_sysfs(driver, address)
    Files(tmp_path / "sys/class/kfd/kfd/topology/nodes/1", properties="location_id 768\ndomain 0", gpu_id=1)
    monkeypatch.setattr(drm, "PROC", proc)
    # A game with two descriptors for one client, an idle desktop, and a game on another card.
    descriptors = {(8, "3"): (address, 0.4), (8, "4"): (address, 0.4), (9, "3"): (address, 0)}
    descriptors[10, "3"] = ("0000:07:00.0", 1)
    for pid, number in descriptors:
        (Files(proc / f"{pid}/fd").folder / number).symlink_to("/dev/dri/renderD128")
    [card] = find_cards()
    for total in (10**9, 2 * 10**9):
        monkeypatch.setattr(drm.time, "monotonic_ns", lambda total=total: total)
        for (pid, number), (pdev, load) in descriptors.items():
            text = counters.format(busy=round(load * total), total=total)
            Files(proc / f"{pid}/fdinfo", **{number: f"drm-pdev:\t{pdev}\ndrm-client-id:\t{pid}\n{text}\n"})
        occupancy = card.occupancy()
    assert card.utilization_percent() == {8: 40, 9: 0}
    snapshot = ProcessSnapshot(occupancy, set(), True, card.utilization_percent())
    assert YieldWatch().step(snapshot, YieldRules(), now=0) == "process 8 is using the card"


def test_in_a_container_an_amd_card_does_not_yield_to_its_own_worker():
    # The kernel's ROCm list has the worker's host id, and /proc has its id in the container.
    occupancy = Occupancy((CardProcess(7, is_graphics=True), CardProcess(900, 500 * MIB)), 0, False)
    assert not YieldWatch().step(ProcessSnapshot(occupancy, {7}, False, {7: 0}), YieldRules(), now=0)

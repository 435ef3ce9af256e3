"""Which other programs make a card yield."""

import os

import pytest

from hashfleet_agent.hardware.card import CardProcess, DriverlessCard, Occupancy, program_name
from hashfleet_agent.hardware.yielding import ProcessSnapshot, YieldRules, YieldWatch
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

"""Seeded schedules keep the promises, and the checker notices when a fault is planted in the system."""

import pytest

from hashfleet_agent.standby.timing import OutageClock
from hashfleet_coordinator.mining import shares, spaces
from tests.support.fast import rounds
from tests.support.promises import broken_promises
from tests.support.simulation.services import ModelDatabase
from tests.support.simulation.standby import LoneAgent
from tests.support.simulation.toy import Edges
from tests.support.simulation.world import FAULTS, World


def test_seeded_schedules_keep_every_promise():
    faults, verdicts = set(), set()
    for seed in range(rounds(200, fast=40)):
        world = World(seed)
        assert not broken_promises(world.run()), f"seed {seed}"
        faults |= world.faults.keys()
        verdicts |= set(world.record.rows.values())
    assert len(faults) == len(FAULTS)
    assert verdicts == {"accepted", "stale", "unanswered", "unknown", "invalid"}


def test_seeded_schedules_with_a_connection_for_each_rig_keep_every_promise():
    for seed in range(rounds(50, fast=10)):
        assert not broken_promises(World(seed, worker_names=True).run()), f"seed {seed}"


def test_seeded_schedules_in_which_rigs_mine_alone_keep_every_promise():
    worlds = [
        World(seed, worker_names=seed % 2 == 0, direct_fallback=True) for seed in range(rounds(20, fast=6))
    ]
    for seed, world in enumerate(worlds):
        assert not broken_promises(world.run()), f"seed {seed}"
    assert any(world.shares_from_backlogs for world in worlds)
    assert any(world.rounds_split for world in worlds), "some rigs mined alone while others did not"


def test_no_device_starves_when_each_reservation_serves_only_a_few():
    assert not broken_promises(World(9631).run())


def test_a_seed_always_gives_the_same_record():
    assert all(World(seed).run() == World(seed).run() for seed in range(5))


def overlap_leases_by_one(monkeypatch):
    take = spaces.WideSpace.take

    def greedy(space, wanted):
        taken = take(space, wanted)
        return range(taken.start - 1, taken.stop)

    monkeypatch.setattr(spaces.WideSpace, "take", greedy)


def forget_to_store_cursors(monkeypatch):
    reserve = ModelDatabase.reserve

    def forgetful(database, request):
        answer = reserve(database, request)
        database.cursors.clear()
        return answer

    monkeypatch.setattr(ModelDatabase, "reserve", forgetful)


def drop_one_share_in_256(monkeypatch):
    write = ModelDatabase.write
    monkeypatch.setattr(
        ModelDatabase, "write", lambda it, share, run: share.hash[-1] and write(it, share, run)
    )


def acknowledge_at_once(monkeypatch):
    share = Edges.share
    monkeypatch.setattr(Edges, "share", lambda it, row, then=None: (share(it, row), then and then()))


def pass_duplicates_on(monkeypatch):
    monkeypatch.setattr(shares.RecentHashes, "add", lambda *_: True)


def never_wake_streams(monkeypatch):
    monkeypatch.setattr(Edges, "wake", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (overlap_leases_by_one, "leased twice"),
        (forget_to_store_cursors, "searched twice"),
        (drop_one_share_in_256, "share lost"),
        (acknowledge_at_once, "acknowledged before its commit"),
        (pass_duplicates_on, "submitted twice"),
        (never_wake_streams, "mining did not resume"),
    ],
)
def test_the_checker_finds_a_planted_fault(monkeypatch, plant, finding):
    plant(monkeypatch)
    # Any seeds would do, but these meet the rarest fault early.
    records = (World(seed).run() for seed in range(69, 269))
    assert any(each.startswith(finding) for record in records for each in broken_promises(record))


@pytest.mark.parametrize(
    ("target", "name", "fault", "finding"),
    [
        (LoneAgent, "_send_backlog", lambda agent: agent.backlog.clear(), "share lost"),
        (OutageClock, "lost", lambda *_: None, "in a partition"),
        (OutageClock, "hand_back_at", lambda *_, **__: float("inf"), "is still alone"),
    ],
)
def test_the_checker_finds_a_fault_planted_in_mining_alone(monkeypatch, target, name, fault, finding):
    monkeypatch.setattr(target, name, fault)
    records = (World(seed, direct_fallback=True).run() for seed in range(20))
    assert any(finding in each for record in records for each in broken_promises(record))

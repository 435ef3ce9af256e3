import pytest

from hashfleet_coordinator.mining.failover import FIRST_ANSWER_S
from hashfleet_coordinator.mining.records import EventKind
from tests.support.simulation.bench import Bench, Rig


@pytest.fixture
def bench():
    core = Bench("main", "backup", failback_after_s=60)
    for block, pool in enumerate(("main", "backup")):
        core.job(pool, block)
    return core


def pool_at(bench, rig, now):
    bench.fleet.tick(now)
    return rig.pool


def test_devices_move_to_the_backup_at_once_and_return_after_the_probation(bench, rig):
    assert rig.job.pool == "main"
    bench.drop("main", 10)
    assert [job.pool for job in rig.receive().jobs] == ["backup"]
    bench.job("main", 2, now=20)
    assert [pool_at(bench, rig, now) for now in (21, 79, 80)] == ["backup", "backup", "main"]
    assert bench.messages(EventKind.FAILOVER) == [
        "1 device moved from pool main to pool backup",
        "1 device moved from pool backup to pool main",
    ]


def test_a_pool_that_keeps_failing_the_fleet_must_stay_healthy_ever_longer(bench, rig):
    now = 0
    for probation_s in (60, 120, 240, 480, 960, 960):
        bench.drop("main", now)
        bench.job("main", 2, now=now)
        now += probation_s
        assert [pool_at(bench, rig, at) for at in (now - 1, now)] == ["backup", "main"]

    bench.drop("main", now := now + 86400)
    bench.job("main", 2, now=now)
    assert [pool_at(bench, rig, now + wait_s) for wait_s in (59, 60)] == ["backup", "main"]


def test_a_flapping_pool_moves_nobody(bench, rig):
    for now in range(0, 600, 30):
        bench.drop("main", now)
        bench.job("main", 2, now=now + 1)
        assert pool_at(bench, rig, now + 29) == "backup"
    assert len(bench.messages(EventKind.FAILOVER)) == 1


def test_with_no_live_pool_devices_idle_say_why_and_take_the_first_that_returns(bench, rig):
    for pool in ("main", "backup"):
        bench.drop(pool, 10)
    rig.receive()
    assert rig.assignment.connection == 0
    assert "main is down (it hung up); backup is down" in rig.assignment.idle_reason
    bench.job("main", 2, now=11)
    rig.receive()
    assert (rig.assignment.connection, rig.assignment.idle_reason) == (rig.job.key.connection, "")


def test_at_start_the_first_pool_is_waited_for_but_not_for_long():
    bench = Bench("main", "backup")
    rig = Rig(bench)
    bench.job("backup", 1)
    assert [pool_at(bench, rig, now) for now in (1, FIRST_ANSWER_S)] == [None, "backup"]
    bench.job("main", 2, now=5)
    assert rig.pool == "main"

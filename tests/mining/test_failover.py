import pytest

from hashfleet_coordinator.mining.failover import FIRST_ANSWER_S
from hashfleet_coordinator.mining.pool_terms import DisconnectCause
from hashfleet_coordinator.mining.records import EventKind
from tests.support.simulation.bench import Bench, Rig
from tests.support.simulation.toy import FixedPolicy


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


def test_closing_the_connection_of_a_paused_fleet_is_no_failure(bench, rig):
    specs, pools = [pool.spec for pool in bench.fleet.pools.values()], ("main", "backup")
    bench.fleet.configure(specs, (), FixedPolicy(pools, frozenset({"rig"})), 0)
    for now in (1, 2, 600, 1200, 1800, 2400, 3000):
        bench.drop("main", now, DisconnectCause.HANG_UP)
        bench.job("main", 2, now=now + 0.5)
    bench.fleet.configure(specs, (), FixedPolicy(pools), 3001)
    assert rig.pool == "main"
    assert not bench.messages(EventKind.POOL_DOWN) + bench.messages(EventKind.FAILOVER)


def test_closing_an_idle_connection_does_not_restart_a_probation(bench, rig):
    bench.drop("main", 0, DisconnectCause.HANG_UP)
    assert rig.pool == "backup", "hanging up on a device that mines is a failure"
    bench.job("main", 2, now=1)
    bench.drop("main", 40, DisconnectCause.HANG_UP)
    bench.job("main", 3, now=41)
    assert [pool_at(bench, rig, now) for now in (60, 61)] == ["backup", "main"]


def test_closing_a_connection_that_found_no_share_for_minutes_is_no_failure(bench, rig):
    bench.drop("main", 600, DisconnectCause.HANG_UP)
    bench.job("main", 2, now=601)
    assert rig.pool == "main"


def test_a_redirect_that_works_is_no_failure_however_long_it_takes(bench, rig):
    bench.drop("main", 10, DisconnectCause.RENEWAL)
    assert pool_at(bench, rig, 11) is None
    bench.job("main", 2, now=11)
    assert (pool_at(bench, rig, 12), bench.messages(EventKind.FAILOVER)) == ("main", [])

    bench.drop("main", 20, DisconnectCause.RENEWAL)
    assert pool_at(bench, rig, 20 + FIRST_ANSWER_S) == "backup"
    bench.job("main", 3, now=30)
    assert rig.pool == "main"


def test_a_redirect_that_fails_is_a_failure(bench, rig):
    bench.drop("main", 10, DisconnectCause.RENEWAL)
    bench.drop("main", 11, DisconnectCause.UNREACHABLE)
    assert rig.pool == "backup"
    bench.job("main", 2, now=12)
    assert [pool_at(bench, rig, now) for now in (71, 72)] == ["backup", "main"]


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

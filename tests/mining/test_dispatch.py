from itertools import pairwise

import pytest

from hashfleet_coordinator.mining.cursors import Cursor
from hashfleet_coordinator.mining.dispatch import USED_UP
from hashfleet_coordinator.mining.leases import LEASE_S
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.spaces import NO_SPACE, header_digest
from tests.support.simulation.bench import Bench, Rig
from tests.support.simulation.toy import TOY, toy_work

NARROW_KEY = "toy/0000/1"


def size(lease):
    return int.from_bytes(lease.last) - int.from_bytes(lease.first) + 1


@pytest.mark.parametrize("rate", [1, 1000])
def test_a_device_holds_two_leases_sized_to_its_speed(bench, rate):
    leases = Rig(bench, rate=rate).leases
    assert list(map(size, leases)) == [rate * LEASE_S / TOY.nonces_per_extranonce] * 2


def test_the_next_lease_comes_while_one_is_still_in_hand(rig):
    rig.report(100, finished_lease=rig.leases[0].id)
    (third,) = rig.receive().leases
    assert third.first > rig.leases[1].last


def test_a_new_job_travels_alone(bench, rig):
    bench.job("main", 2, clean=True)
    assert [field.name for field, _ in rig.receive().ListFields()] == ["jobs"]


def test_only_the_newest_job_waits_for_a_slow_agent(bench, rig):
    for block in (2, 3, 4):
        bench.job("main", block)
    assert [job.header for job in rig.receive().jobs] == [toy_work(4).header]
    assert not rig.receive().ListFields()


def test_the_fastest_hosts_get_a_job_first(bench):
    for name, rate, devices in [("slow", 1, 1), ("many", 2, 4), ("fast", 5, 1)]:
        Rig(bench, name, rate, devices)
    bench.fleet.tick(1)
    bench.woken.clear()
    bench.job("main", 2)
    assert [agent.name for agent in bench.woken] == ["many", "fast", "slow"]


def test_a_lease_is_never_sent_again_to_a_new_worker_or_on_a_new_stream(rig):
    rig.report(1, worker_id=2)
    rig.receive()
    leases = rig.leases
    rig.disconnect(2)
    rig.connect(3)
    leases += rig.leases
    assert [lease.worker_id for lease in leases] == [1, 1, 2, 2, 1, 1]
    assert all(one.last < other.first for one, other in pairwise(leases))


def test_a_finished_lease_is_forgotten_after_two_minutes_of_reports(rig):
    first = rig.leases[0]
    remembered = []
    for now in range(10, 200, 10):
        rig.report(now, finished_lease=first.id)
        remembered.append(rig.device.leases.covers(first.space, int.from_bytes(first.first)))
    assert remembered == [True] * 13 + [False] * 6


def test_a_device_that_has_not_passed_its_test_gets_no_lease(rig):
    rig.report(1, worker_id=2, algorithm="", rate=0)
    assert not rig.receive().leases


def test_a_narrow_lease_waits_for_its_reservation():
    bench = Bench("main")
    bench.job("main", 1, width=4)
    rig = Rig(bench)
    assert not rig.leases
    bench.answer_reservations()
    assert len(rig.receive().leases) == 2


def test_with_the_database_down_leases_go_on_and_it_is_said_that_overlap_is_possible():
    bench = Bench("main")
    bench.job("main", 1, width=4)
    rig = Rig(bench)
    bench.fleet.reservation_failed(bench.reservations.popleft()[0], 3)
    assert len(rig.receive().leases) == 2
    assert "the database is down" in bench.messages(EventKind.OVERLAP_POSSIBLE)[0]


def test_devices_say_why_they_wait_until_a_new_header_reopens_a_used_up_space():
    bench = Bench("main")
    bench.cursors[NARROW_KEY] = Cursor(start=7, used=256)
    bench.job("main", 1, width=1)
    rig = Rig(bench)
    for block, time, reason in [(1, 1000, USED_UP), (1, 1001, USED_UP), (2, 1001, "")]:
        bench.job("main", block, width=1, time=time)
        bench.answer_reservations()
        rig.receive()
        assert (rig.assignment.idle_reason, bool(rig.leases)) == (reason, not reason)


def test_a_job_is_withdrawn_when_the_cursor_shows_that_an_earlier_run_used_its_header_up():
    """Otherwise a device could bring it the leases that it was granted on another connection."""
    bench = Bench("main")
    bench.cursors[NARROW_KEY] = Cursor(7, generation=2, headers={header_digest(toy_work(1, 1)): 1})
    bench.job("main", 1, width=1)
    rig = Rig(bench)
    assert rig.job.space != NO_SPACE
    bench.answer_reservations()
    rig.receive()
    assert (rig.job.space, rig.leases) == (NO_SPACE, [])


def test_a_fleet_spreads_over_connections_to_stay_under_a_pools_submit_limit():
    bench = Bench("main", max_connections=4)
    terms = {"share_work": 4, "submits_per_s": 2}
    bench.job("main", 1, **terms)
    rigs = [Rig(bench, f"rig-{number}") for number in range(12)]
    bench.fleet.tick(5)
    for connection in (1, 2):
        bench.job("main", 1, connection=connection, **terms)
    bench.fleet.tick(10)
    assert [len(connection.devices) for connection in bench.connections] == [4, 4, 4]

    for rig in rigs:
        rig.report(11, rate=100)
    bench.fleet.tick(15)
    assert len(bench.connections) == 4

    for rig in rigs:
        rig.report(16, rate=0.01)
    bench.fleet.tick(20)
    assert [(len(connection.devices), bool(connection.job)) for connection in bench.connections] == [
        (12, True)
    ]

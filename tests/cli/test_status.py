from hashfleet.ctl.status import Expectations, _status_lines
from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.rows import status_row
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.fleet_pb2 import CoordinatorView
from tests.top.screens import device, pool


def test_the_check_cannot_vouch_for_the_devices_of_a_coordinator_that_does_not_answer():
    answering = CoordinatorView(name="one", started={"seconds": 1}, problem="the database is down")
    silent = CoordinatorView(name="other", problem="cannot reach it")
    assert Expectations().shortfalls(FleetSnapshot([answering], devices=[device("a")])) == []

    partial = FleetSnapshot([answering, silent], devices=[device("a")])
    assert Expectations().shortfalls(partial) == ["coordinator other: cannot reach it"]
    assert Expectations(devices=1).shortfalls(partial) == []
    assert "coordinator other: cannot reach it" in Expectations(devices=2).shortfalls(partial)


def test_a_problem_that_leaves_a_card_mining_is_shown_but_passes_the_check():
    hot = device("a", telemetry={"throttling": {"thermal": True}})
    fleet = diagnose(FleetSnapshot(devices=[hot], pools=[pool()]))
    assert status_row(fleet)["problems"] == ["a/cpu: throttled by heat"]
    assert status_row(fleet)["earning"] is True
    assert Expectations(earning=True).shortfalls(fleet) == []


def test_practice_work_fails_only_the_check_that_expects_earning():
    fleet = FleetSnapshot(devices=[device("a")], pools=[pool(practice=True)])
    assert status_row(fleet)["earning"] is False
    assert Expectations().shortfalls(fleet) == []
    assert "practice" in Expectations(earning=True).shortfalls(fleet)[0]
    assert Expectations(earning=True).shortfalls(FleetSnapshot(pools=[pool()]))


def test_a_paused_fleet_is_shown_a_profit_only_if_it_has_a_real_pool():
    paused = device("a", 0, "PAUSED", earnings={"revenue_per_day": 0})
    assert "profit" not in dict(_status_lines(FleetSnapshot(devices=[paused], pools=[pool(practice=True)])))
    assert "profit" in dict(_status_lines(FleetSnapshot(devices=[paused], pools=[pool()])))

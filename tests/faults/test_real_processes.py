"""The short form of `python -m tests.support.chaos`. A fleet is slow to start, so each test is a story."""

import time

from sqlalchemy import delete, select

from hashfleet_coordinator.database.tables.history import shares
from tests.support.chaos import faults
from tests.support.chaos.site import Site
from tests.support.launches import plant_overlap
from tests.support.prometheus import Scrape
from tests.support.promises import broken_promises
from tests.support.waiting import wait_until


def summed(site, name, **labels):
    return sum(value for each in site.coordinators for value in Scrape.of(each).values(name, **labels))


def history_waits(site):
    """Shares reach the pool while every coordinator says that it cannot write."""
    for coordinator in site.coordinators:
        coordinator.wait_for_log("the history is queued meanwhile")
    site.wait_for_shares()


def devices_idle_while_the_pool_is_frozen(site):
    with faults.freeze_pool(site):
        idle = site.coordinators[0].wait_for_devices(2, state="waiting", pool="")
        assert all("pool" in device["reason"] for device in idle)


def the_checker_finds_what_is_planted(site):
    plant_overlap(site.fleet.launch_log)
    with site.database.transaction() as connection:
        connection.execute(delete(shares).where(shares.c.hash == site.receipts()[0].hash))
    assert [each.partition(":")[0] for each in broken_promises(site.record())] == [
        "searched twice",
        "share lost",
    ]


def test_one_coordinator_on_sqlite_keeps_its_promises(fleet):
    with Site(fleet, seed=1, shared=False, direct_fallback=True) as site:
        site.wait_until_recovered()
        with faults.kill_agent(site), faults.fill_disk(site):
            history_waits(site)
        site.wait_until_recovered()
        with faults.jump_clocks(site):
            faults.wait_for_share_from_the_future(site)
        devices_idle_while_the_pool_is_frozen(site)
        site.wait_until_recovered()
        faults.suffer(site, [faults.partition], 0)
        assert site.events("mined-alone")
        faults.suffer(site, [faults.freeze_agent, faults.cut_off_agent, faults.freeze_coordinator], 1)
        faults.suffer(site, [faults.kill_pool, faults.kill_worker, faults.kill_coordinator], 0)
        site.finish()
        assert not broken_promises(site.record())
        assert not any("restored" in message for message in site.events("overlap-possible"))
        the_checker_finds_what_is_planted(site)


def move_to(site, agent, coordinator):
    """Closing its paths to the others leaves an agent no choice."""
    for path, each in zip(site.paths[agent], site.coordinators, strict=True):
        path.refusing = each is not coordinator
    for path in site.paths[agent]:
        if path.refusing:
            path.hang_up()
    wait_until(lambda: agent in site.mining_for(coordinator), f"{agent} to move")
    for path in site.paths[agent]:
        path.refusing = False


def either_answers_for_the_whole_fleet(site):
    for coordinator in site.coordinators:
        coordinator.wait_for_devices(2)
        assert len({agent["coordinator"] for agent in coordinator.listing("agents")}) == 2


def summed_metrics_count_nothing_twice(site):
    wait_until(lambda: summed(site, "agents") == summed(site, "device_info") == 2, "each to be listed once")
    assert summed(site, "pool_devices") == 2
    least = len(site.pool.accepted)
    # An answer can be lost with a pool connection, and is then counted as that.
    wait_until(lambda: summed(site, "shares_total") >= least, "the shares to be counted")
    assert 0 < summed(site, "shares_total", verdict="accepted") <= len(site.pool.accepted)


def a_profile_applied_through_one_reaches_the_other(site, one, other):
    for enabled, state in [(False, "paused"), (True, "mining")]:
        profile = {"match": {"agent": "rig-1"}, "priority": 1, "enabled": enabled}
        one.ctl("apply", "-f", site.fleet.fleet_file(profiles={"switch": profile}))
        other.wait_for_devices(agent="rig-1", state=state)


def enrolled_agents_move_and_mine_without_the_database(site, one, other):
    with faults.kill_database(site):
        history_waits(site)
        move_to(site, "rig-0", other)
        move_to(site, "rig-1", one)
        site.wait_for_shares()
        assert summed(site, "history_queued_records") > 0
    site.wait_until_recovered()


def resent_shares_are_counted_once(site):
    """With the database down nothing was acknowledged, so both coordinators have had the same shares."""
    counted = summed(site, "shares_total")
    rows = select(shares.c.hash).where(shares.c.time <= time.time())
    wait_until(lambda: len(site.read(rows)) >= counted, "a row for each share that was counted")


def a_revocation_through_one_reaches_the_other(site, one, other):
    move_to(site, "rig-1", other)
    one.ctl("tokens", "revoke", "--agent", "rig-1")
    site.agents["rig-1"].wait_for_log("has been revoked")
    assert "rig-1" not in site.mining_for(other)


def test_two_coordinators_on_postgresql_serve_one_fleet(fleet):
    with Site(fleet, seed=2, shared=True) as site:
        one, other = site.coordinators
        move_to(site, "rig-0", one)
        move_to(site, "rig-1", other)
        site.wait_until_recovered()
        either_answers_for_the_whole_fleet(site)
        summed_metrics_count_nothing_twice(site)
        a_profile_applied_through_one_reaches_the_other(site, one, other)
        enrolled_agents_move_and_mine_without_the_database(site, one, other)
        resent_shares_are_counted_once(site)
        faults.move_agents(site, faults.killed)
        site.wait_until_recovered()
        a_revocation_through_one_reaches_the_other(site, one, other)
        site.finish()
        assert not broken_promises(site.record())

"""Whole fleets against each kind of pool, and pools that fail."""

from dataclasses import replace

from hashfleet_kernels.registry import ALGORITHMS
from tests.support.launches import launches, overlaps
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrd, Dcrpool, OlderDecredPool
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.proxies import FaultProxy
from tests.support.mocks.quantus import QuantusPool
from tests.support.waiting import wait_until

DECRED_WORK = 4_000_000


def wait_for_shares(pool, more=1):
    wanted = len(pool.accepted) + more
    wait_until(lambda: len(pool.accepted) >= wanted, f"{more} more shares")


def test_devices_fail_over_across_algorithms_and_come_back(fleet):
    with (
        running(Dcrpool(DECRED_WORK)) as preferred,
        running(FaultProxy(preferred, split=True)) as proxy,
        running(QuantusPool(30_000)) as backup,
    ):
        pools = {"preferred": proxy.keys | {"failback_after": "1s"}, "backup": backup.keys}
        host = fleet.up("--config", fleet.fleet_file(pools=pools))
        wait_for_shares(preferred)
        assert not backup.shares

        proxy.refusing = True
        proxy.hang_up()
        host.wait_for_devices(state="mining", algorithm="quantus", on_backup_pool=True)
        wait_for_shares(backup)
        proxy.refusing = False
        host.wait_for_devices(state="mining", algorithm="decred", on_backup_pool=False)

        proxy.stall()
        host.wait_for_devices(pool="backup")
        proxy.resume()
        host.wait_for_devices(state="mining", pool="preferred")
        wait_for_shares(preferred)
        kinds = [event["kind"] for event in host.listing("events")]

    assert not preferred.faults
    assert not backup.faults
    assert kinds.count("failover") >= 3
    assert not overlaps(fleet.launch_log)


def test_shares_in_flight_keep_the_extranonce_that_they_were_found_with(fleet):
    pool = Dcrpool(share_work=1_000_000)
    pool.requests_a_second = 1000

    def extranonces_paid():
        return len({share.header[144:148] for share in pool.accepted})

    with running(pool), running(FaultProxy(pool, split=True)) as proxy:
        host = fleet.up("--config", fleet.fleet_file(pools={"pool": proxy.keys | {"max_submit_rate": 100}}))
        wait_for_shares(pool, 3)
        for wanted in range(2, 6):
            pool.change_extranonce()
            # Counting shares would not do, since any number of them may still be in flight.
            wait_until(lambda at_least=wanted: extranonces_paid() >= at_least, "the new extranonce's share")
            wait_for_shares(pool, 2)
        verdicts = host.pools()[0]["shares"]

    assert not pool.faults
    assert extranonces_paid() == 5
    assert verdicts.keys() <= {"accepted", "stale"}
    assert not overlaps(fleet.launch_log)


def test_a_fleet_too_fast_for_one_dcrpool_connection_is_spread_over_two(fleet):
    with running(Dcrpool(DECRED_WORK)) as pool:
        # A limit that any CPU exceeds.
        config = fleet.fleet_file(pools={"pool": pool.keys | {"max_submit_rate": 0.1}})
        coordinator = fleet.coordinator("--config", config)
        for name in ("first", "second"):
            fleet.agent(name, coordinator)
        wait_until(lambda: len({share.header[144:148] for share in pool.accepted}) >= 2, "two extranonces")
        assert len(pool.clients) == 2

    assert not pool.faults
    assert not overlaps(fleet.launch_log)


def test_each_rig_is_a_worker_and_a_refused_rig_harms_no_other(fleet):
    with running(Dcrpool(DECRED_WORK)) as pool:
        pool.login_refusal, pool.refused_users = "no such worker", {"W.first"}
        config = fleet.fleet_file(pools={"pool": pool.keys | {"user": "W.{agent}"}})
        coordinator = fleet.coordinator("--config", config)
        for name in ("first", "second.lan", "third"):
            fleet.agent(name, coordinator)
        earning = {"W.second-lan", "W.third"}
        wait_until(lambda: {share.user for share in pool.accepted} == earning, "a share from each")
        names = [row["worker_name"] for row in coordinator.listing("agents")]
        problems = {row["kind"]: row["agent"] for row in coordinator.listing("problems")}
        (row,) = coordinator.listing("pools")

    assert (names, problems["login-failed"]) == (["first", "second-lan", "third"], "first")
    assert (row["state"], row["connections"], row["login"]) == ("live", 2, "W.{agent}")
    assert not pool.faults
    assert not overlaps(fleet.launch_log)


def test_a_used_up_space_idles_the_device_until_a_new_header_comes(fleet):
    pool = EquihashPool(share_work=64)
    pool.extranonce_bytes = 31
    with running(pool):
        host = fleet.up("--config", fleet.fleet_file(pools={"pool": pool.keys}))

        def has_searched(nonces):
            searched = sum(launch.count for launch in launches(fleet.launch_log))
            return searched >= nonces and any("used up" in row["reason"] for row in host.devices())

        wait_until(lambda: has_searched(256), "the space to be used up")
        first_job = pool.job
        # The same header under another id, then one that differs: only the second reopens the space.
        pool.job = pool.jobs["again"] = replace(first_job, id="again")
        pool.repeat_job()
        pool.push_job()
        wait_until(lambda: has_searched(512), "the space to be used up again")

    assert not pool.faults
    assert sum(launch.count for launch in launches(fleet.launch_log)) == 512
    assert not overlaps(fleet.launch_log)


def test_profiles_send_devices_to_different_pools_and_algorithms_at_once(fleet):
    with (
        running(Dcrd(DECRED_WORK, advances=True)) as node,
        running(OlderDecredPool(DECRED_WORK)) as older,
    ):
        config = fleet.fleet_file(
            pools={"node": node.keys, "older": older.keys},
            profiles={"museum": {"match": {"labels": {"site": "museum"}}, "pools": ["older"]}},
        )
        coordinator = fleet.coordinator("--config", config)
        fleet.agent("new", coordinator)
        fleet.agent("old", coordinator, "--label", "site=museum")
        wait_for_shares(node, 2)
        wait_for_shares(older, 2)
        mined = {row["agent"]: (row["pool"], row["algorithm"]) for row in coordinator.devices()}
        wait_until(
            lambda: "block" in {row["kind"] for row in coordinator.listing("events")}, "a block's event"
        )

    assert mined == {"new": ("node", "decred"), "old": ("older", "decred-blake256")}
    assert not node.faults
    assert not older.faults


def test_a_pool_that_switches_equihash_parameters_makes_the_worker_reload(fleet):
    with running(EquihashPool(share_work=256)) as pool:
        host = fleet.up("--config", fleet.fleet_file(pools={"pool": pool.keys}))
        wait_for_shares(pool)
        pool.algorithm, pool.share_work = ALGORITHMS["equihash-96-5"], 8
        pool.push_job()
        wait_until(lambda: len(pool.accepted[-1].solution) == 68, "a (96,5) share")
        (device,) = host.wait_for_devices(state="mining", algorithm="equihash-96-5")

    assert not pool.faults
    assert (device["unit"], device["restarts"], device["wrong_results"]) == ("solutions", 0, 0)


def test_with_no_live_pool_the_device_waits_says_why_and_resumes_unasked(fleet):
    node = Dcrd(DECRED_WORK, scheme="https")
    node.trouble = (-10, "Decred is downloading blocks...")
    with running(node):
        host = fleet.up("--config", fleet.fleet_file(pools={"node": node.keys}))
        wait_until(lambda: any("node is not-synced" in row["reason"] for row in host.devices()), "the reason")
        assert host.listing("pools")[0]["state"] == "not-synced"
        check = host.try_ctl("status", "--check")
        assert (check.returncode, "is waiting" in check.stderr) == (1, True)

        node.trouble = None
        host.ctl(
            "status", "--check", "--expect-devices", "1", "--expect-backend", "opencl", "--within", "80s"
        )
        wait_for_shares(node)
        wrong_backend = host.try_ctl("status", "--check", "--expect-backend", "cuda")
        too_few = host.try_ctl("status", "--check", "--expect-devices", "2")

    assert (wrong_backend.returncode, "host/cpu is on opencl, not cuda" in wrong_backend.stderr) == (1, True)
    assert (too_few.returncode, "expected: 2" in too_few.stderr) == (1, True)

"""Mining alone, with real processes. A fleet is slow to start, so one test tells the whole story."""

import sqlite3
from contextlib import closing

import psutil

from hashfleet_kernels.work import Proof
from tests.support.launches import launches
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.promises import Claim, meetings
from tests.support.waiting import wait_until

RIGS = ("rig0", "rig1", "rig2")
WORKERS = [f"wallet.{name}" for name in RIGS]
OTHER_LOGIN = "another-wallet"


class PatientPool(Dcrpool):
    # On a busy machine, the mock reads at once what was sent at a lawful pace.
    requests_a_second = 1e6


def every_rig_earns(pool):
    earlier = len(pool.accepted)
    wait_until(lambda: {share.user for share in pool.accepted[earlier:]} == set(WORKERS), "each rig's share")


def standbys(rig):
    return rig.children("hashfleet.standby")


def plan_file(rig):
    return rig.state_dir / "direct-fallback.json"


def query(coordinator, sql):
    with closing(sqlite3.connect(coordinator.state_dir / "history.db")) as history:
        return history.execute(sql).fetchall()


def test_rigs_mine_on_without_their_coordinator_and_hand_their_history_back(fleet):
    with running(PatientPool(share_work=2**19)) as pool, running(Dcrpool()) as other:
        pools = {
            "main": pool.keys | {"user": "wallet.{agent}", "direct_fallback": True},
            "other": other.keys | {"user": OTHER_LOGIN},
        }
        gentle = {"default": {"duty_cycle_percent": 10}}
        coordinator = fleet.coordinator("--config", fleet.fleet_file(pools=pools, profiles=gentle))
        rigs = [fleet.agent(name, coordinator, "--direct-fallback-after", "1s") for name in RIGS]
        every_rig_earns(pool)
        assert pool.workers == WORKERS
        for rig in rigs:
            wait_until(plan_file(rig).exists, "the plan to be stored")
            assert plan_file(rig).stat().st_mode & 0o777 == 0o600
            assert OTHER_LOGIN not in plan_file(rig).read_text()
            assert not standbys(rig)
        workers = [rig.workers() for rig in rigs[1:]]

        coordinator.kill()
        wait_until(lambda: all(map(standbys, rigs)) and pool.workers == WORKERS, "the rigs to log in alone")
        every_rig_earns(pool)
        for (standby,) in map(standbys, rigs):
            assert all(each.status != psutil.CONN_LISTEN for each in standby.net_connections("all"))
        rigs[0].kill()
        wait_until(lambda: pool.workers == WORKERS[1:], "the standby to end with its agent")
        rigs[0].start()
        every_rig_earns(pool)

        coordinator.start()
        wait_until(lambda: not any(map(standbys, rigs)), "the rigs to hand back")
        every_rig_earns(pool)
        assert [rig.workers() for rig in rigs[1:]] == workers
        wait_until(lambda: not list(fleet.folder.glob("*/backlog-*")), "the backlogs to be stored")

        coordinator.ctl("tokens", "revoke", "--agent", "rig2")
        wait_until(lambda: not plan_file(rigs[2]).exists(), "the revoked rig to erase its plan")
        assert [process.stop() for process in (*rigs, coordinator)] == [0] * 4

    assert not pool.faults
    hashes = {pool.algorithm.to_bytes(pool.algorithm.pow_hash(Proof(each.header))) for each in pool.accepted}
    verdicts = dict(query(coordinator, "SELECT hash, verdict FROM shares"))
    assert {verdicts.get(each) for each in hashes} <= {"accepted", "unknown", "unanswered"}
    stretches = query(coordinator, "SELECT agent FROM events WHERE kind = 'mined-alone' ORDER BY 1")
    assert [agent for (agent,) in stretches] == ["rig0", *RIGS]
    searched = [
        Claim(it.space, it.first, it.first + it.count, it.worker) for it in launches(fleet.launch_log)
    ]
    assert not list(meetings(searched))

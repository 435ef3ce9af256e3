"""No work is done twice, judged from what real workers launched and pools received."""

import shutil

import pytest

from tests.support.launches import launches, overlaps, plant_overlap, workers_that_launched
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.quantus import QuantusNode, QuantusPool
from tests.support.waiting import wait_until

SHARE_WORK = 30_000


def quantus_pool():
    pool = QuantusPool(SHARE_WORK, tls=True)
    pool.fixed_extranonce = bytes.fromhex("0004ee45")
    return pool


def wait_for_workers_and_a_share(fleet, source, workers):
    """The source keeps its one job, and repeats it, so any range that was reissued would overlap."""
    wait_until(
        lambda: len(workers_that_launched(fleet.launch_log)) >= workers, f"{workers} workers to launch"
    )
    source.repeat_job()
    wait_for_another_share(source)


def wait_for_another_share(source):
    so_far = len(source.accepted)
    wait_until(lambda: len(source.accepted) > so_far, "another share")


def restart(coordinator, source, agents, between=lambda: None):
    coordinator.kill()
    between()
    coordinator.start()
    coordinator.wait_for_devices(agents)
    wait_for_another_share(source)


def restore(backup, state_dir):
    shutil.rmtree(state_dir)
    shutil.copytree(backup, state_dir)


@pytest.mark.parametrize(
    ("make_source", "verdict"),
    [(lambda: QuantusNode(SHARE_WORK), "submitted"), (quantus_pool, "accepted")],
    ids=["node", "pool"],
)
def test_mining_resumes_after_each_kill_and_a_restore_and_no_nonce_is_searched_twice(
    fleet, make_source, verdict
):
    with running(make_source()) as source:
        coordinator = fleet.coordinator("--config", fleet.fleet_file(pools={"source": source.keys}))
        first, second = (fleet.agent(name, coordinator) for name in ("rig-1", "rig-2"))
        wait_for_workers_and_a_share(fleet, source, workers=2)

        first.workers()[0].kill()
        wait_for_workers_and_a_share(fleet, source, workers=3)

        (orphan,) = second.workers()
        second.kill()
        wait_until(lambda: not orphan.is_running() or orphan.status() == "zombie", "the worker to die too")
        second.start()
        wait_for_workers_and_a_share(fleet, source, workers=4)

        backup = fleet.folder / "backup"
        restart(coordinator, source, 2, lambda: shutil.copytree(coordinator.state_dir, backup))
        restart(coordinator, source, 2, lambda: restore(backup, coordinator.state_dir))

        assert [agent.stop() for agent in (first, second)] == [0, 0]
        assert {row["agent"] for row in coordinator.agents()} == {"rig-1", "rig-2"}
        rows = coordinator.listing("shares", "--limit", "10000")
        assert coordinator.stop() == 0

    assert not source.faults
    assert verdict in {row["verdict"] for row in rows}
    assert not {row["verdict"] for row in rows} & {"invalid", "rejected", "duplicate"}
    assert len({launch.space for launch in launches(fleet.launch_log)}) == 1
    assert not overlaps(fleet.launch_log)
    plant_overlap(fleet.launch_log)
    assert len(overlaps(fleet.launch_log)) == 1


def test_two_independent_coordinators_on_one_node_search_different_nonces(fleet):
    with running(QuantusNode(SHARE_WORK)) as node:
        config = fleet.fleet_file(pools={"node": node.keys})
        coordinators = [fleet.coordinator("--config", config, name=name) for name in ("east", "west")]
        for number, coordinator in enumerate(coordinators):
            fleet.agent(f"rig-{number}", coordinator)
        for coordinator in coordinators:
            wait_until(lambda each=coordinator: each.pools()[0]["blocks_submitted"], "a block")
        (pool,) = coordinators[0].listing("pools")
        status = coordinators[0].ctl("status")

    assert not node.faults
    assert len({launch.space for launch in launches(fleet.launch_log)}) == 1
    assert not overlaps(fleet.launch_log)
    assert pool["solo"]
    assert pool["best_share_difficulty"] >= SHARE_WORK
    assert pool["expected_block_time_s"] == pytest.approx(SHARE_WORK / pool["rate"], rel=0.01)
    assert all(words in status for words in ("blocks submitted", "best share", "a block expected every"))


def test_a_narrow_space_goes_on_from_its_cursor_and_warns_after_a_restore(fleet):
    pool = Dcrpool(share_work=4_000_000)
    pool.fixed_extranonce = bytes.fromhex("b6233e65")
    with running(pool):
        coordinator = fleet.coordinator("--config", fleet.fleet_file(pools={"pool": pool.keys}))
        fleet.agent("rig", coordinator)
        wait_for_workers_and_a_share(fleet, pool, workers=1)
        backup = fleet.folder / "backup"
        restart(coordinator, pool, 1, lambda: shutil.copytree(coordinator.state_dir, backup))
        assert "overlap is possible" not in coordinator.log

        restart(coordinator, pool, 1, lambda: restore(backup, coordinator.state_dir))
        assert "overlap is possible" in coordinator.log

    assert not pool.faults
    assert len({launch.extranonce for launch in launches(fleet.launch_log)}) >= 3
    assert not overlaps(fleet.launch_log)

import resource
from dataclasses import replace
from math import inf

import psutil
import pytest

from benchmarks.load.figures import Credit, Figures, Memory, PageLoads, PoolShares, Stretch
from benchmarks.load.pacing import RunFailed
from benchmarks.load.run import run
from benchmarks.load.workload import Workload

SMALL = Workload(
    agents=4,
    devices=2,
    steady_s=1,
    churn_s=1,
    job_interval_s=1,
    scrape_interval_s=1,
    hash_interval_s=0.5,
    joining_s=0.1,
    stay_s=2,
)


@pytest.mark.daemon
async def test_a_small_fleet_gets_every_job_and_credit_for_every_share(tmp_path):
    figures = await run(replace(SMALL, worker_names=True, pages=2), tmp_path, print)

    assert [check.text for check in figures.soundness() if not check.is_met] == []
    assert figures.credit.verified_hashes == 2 * figures.credit.shares_sent
    assert figures.pages.loads == 2
    log = (tmp_path / "coordinator" / "log").read_text()
    assert "was forgotten" in log
    assert log.count("is listening on") == 2
    assert "Traceback" not in log


@pytest.mark.daemon
async def test_a_server_that_dies_ends_the_run_with_its_log(tmp_path):
    def kill_the_coordinator_once_measured(line):
        if line.startswith("coordinator:"):
            folder = str(tmp_path / "coordinator")
            (coordinator,) = (each for each in psutil.Process().children() if folder in each.cmdline())
            coordinator.kill()

    with pytest.raises(RunFailed, match=r"(?s)ended with status -9.*is listening on"):
        await run(SMALL, tmp_path, kill_the_coordinator_once_measured)


def test_every_check_can_be_missed():
    good = Stretch(
        jobs=1,
        deliveries=10,
        median_s=0.05,
        p99_s=0.1,
        shares_per_s=400,
        cores=0.3,
        memory=[Memory(300, min(200 + second / 10, 250)) for second in range(1800)],
        open_files=30,
        streams_lost=0,
        load_average=0,
    )
    bad = replace(good, deliveries=9, median_s=0.08, p99_s=0.21, cores=0.6, streams_lost=1)
    # The kernel evicts mapped files meanwhile, so the resident total falls.
    creeping = [Memory(500 - second / 10, 250 + second / 400) for second in range(1800)]
    bad = replace(bad, shares_per_s=200, memory=creeping)
    met = Figures(10, good, good, Credit(5, 5, 10, 10), good, restart_s=30)
    missed = Figures(
        10, replace(good, deliveries=9), bad, Credit(5, 4, 10, 8), replace(bad, open_files=51), restart_s=inf
    )
    met = replace(met, pages=PageLoads(20, 100, 1, 0.1, 0.3, 499_000))
    missed = replace(missed, pages=PageLoads(20, 100, 1, 0.1, 0.31, 500_000))

    assert all(check.is_met for check in (*met.soundness(), *met.targets()))
    assert not any(check.is_met for check in (*missed.soundness(), *missed.targets()))
    assert not any(
        check.is_met for check in replace(missed, pool_shares=PoolShares(5, 5, 4, 0, 1)).soundness()
    )
    few_pool_shares = replace(met, pool_shares=PoolShares(5, 5, 4, 1, 0))
    assert [check.text.split(":")[0] for check in few_pool_shares.targets() if not check.is_met] == [
        "pool shares"
    ]
    brief = replace(met, churn=replace(good, memory=good.memory[:1740]))
    assert [check.text.split(":")[0] for check in brief.targets() if not check.is_met] == ["growth"]


def test_a_coordinator_raises_its_limit_on_open_files(fleet):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        coordinator = fleet.coordinator()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    assert psutil.Process(coordinator.process.pid).rlimit(resource.RLIMIT_NOFILE) == (hard, hard)

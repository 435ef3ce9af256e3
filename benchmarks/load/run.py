"""A run: the bare server, then the coordinator when steady, under churn and across a restart."""

import asyncio
import gc
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from math import ceil, inf, nan
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.load.figures import Credit, Figures, PageLoads, PoolShares, Stretch
from benchmarks.load.pacing import PATIENCE_S, RunFailed, ticks, wait_until
from benchmarks.load.pages import open_pages
from benchmarks.load.servers import Coordinator, Server, bare_server
from benchmarks.load.source import Source, sent_at_ns
from benchmarks.load.swarm import Swarm
from benchmarks.load.workload import Workload
from hashfleet_coordinator.pools.clients import LOGINS_PER_S
from hashfleet_proto.tokens import read_token

# Scrapes begin this long before the jobs do, so a job that shares its moment with one meets it under way.
_SCRAPE_LEAD_S = 0.05
_CREDIT_SCRAPES = 10


@asynccontextmanager
async def _collecting_by_hand() -> AsyncIterator[None]:
    # Do not collect first. The pool is in this process, and a long pause would make its keepalives time out.
    gc.freeze()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.unfreeze()


class Trial:
    """The fleet on one server."""

    def __init__(self, workload: Workload, source: Source, server: Server, swarm: Swarm) -> None:
        self.swarm = swarm
        self._workload = workload
        self._source = source
        self._server = server

    async def measure(self, duration_s: float, *alongside: Coroutine[None, None, None]) -> Stretch:
        seen, server, interval_s = self.swarm.observations, self._server, self._workload.job_interval_s
        jobs = ceil(duration_s / interval_s)
        seen.deliveries_s.clear()
        losses, cpu_s, began = seen.stream_losses.total(), server.cpu_s, time.monotonic()
        shares, pool_shares = seen.shares_found, seen.pool_shares_found
        async with _collecting_by_hand(), asyncio.TaskGroup() as tasks:
            for each in (*alongside, self._push_jobs(jobs)):
                tasks.create_task(each)
            memory = [server.memory async for _ in ticks(1, ceil(jobs * interval_s), delay_s=1)]
        elapsed_s = time.monotonic() - began
        cores = (server.cpu_s - cpu_s) / elapsed_s
        # A job that comes with a new connection is not timed, so a short stretch may have no delivery.
        median_s, p99_s = map(float, np.percentile(seen.deliveries_s or [nan], [50, 99]))
        return Stretch(
            jobs=jobs,
            deliveries=len(seen.deliveries_s),
            median_s=median_s,
            p99_s=p99_s,
            shares_per_s=(seen.shares_found - shares) / elapsed_s,
            cores=cores,
            memory=memory,
            open_files=server.open_files,
            streams_lost=seen.stream_losses.total() - losses,
            load_average=os.getloadavg()[0],
            pool_shares_per_s=(seen.pool_shares_found - pool_shares) / elapsed_s,
        )

    async def _last_job_has_arrived(self) -> bool:
        return {sent_at_ns(job.header) >= self._source.pushed_at_ns for job in self.swarm.jobs()} == {True}

    async def _push_jobs(self, jobs: int) -> None:
        """Hashing and garbage collection here wait for each delivery, or they would count against it."""
        async for _ in ticks(self._workload.job_interval_s, jobs):
            send_at = time.monotonic() + self._workload.hush_s + _SCRAPE_LEAD_S
            async with self.swarm.hashing:
                await asyncio.sleep(send_at - time.monotonic())
                self._source.push_job()
                await wait_until(self._last_job_has_arrived, "a job to reach every connected agent")
            gc.collect()


@asynccontextmanager
async def _trial(workload: Workload, source: Source, server: Server) -> AsyncIterator[Trial]:
    async with server.running():
        swarm = Swarm(workload, server.address, read_token(server.folder.join_token))
        async with swarm.running():
            yield Trial(workload, source, server, swarm)


async def _until_all_mine(workload: Workload, coordinator: Coordinator) -> None:
    async def all_mine() -> bool:
        return await coordinator.devices_mining() == workload.agents * workload.devices

    await wait_until(all_mine, "every device to mine", interval_s=0.5)


async def _scrapes(workload: Workload, coordinator: Coordinator, duration_s: float) -> None:
    scrapes = ceil(duration_s / workload.scrape_interval_s)
    async for _ in ticks(workload.scrape_interval_s, scrapes, workload.hush_s):
        await coordinator.scrape()


async def _measure_steady(
    workload: Workload, coordinator: Coordinator, trial: Trial
) -> tuple[Stretch, PageLoads | None]:
    duration_s = workload.steady_s
    if not workload.pages:
        return await trial.measure(duration_s, _scrapes(workload, coordinator, duration_s)), None
    token = read_token(coordinator.folder.admin_token)
    async with open_pages(coordinator.web_address, token, workload.pages) as pages:
        scrapes = _scrapes(workload, coordinator, duration_s)
        return await trial.measure(duration_s, scrapes, pages.keep_refreshing(duration_s)), pages.figures()


async def _count_credit(coordinator: Coordinator, swarm: Swarm) -> Credit:
    metrics = ("hashfleet_proof_shares_total", "hashfleet_hashes_total", "hashfleet_verified_hashes_total")

    async def some_are_sent() -> bool:
        return swarm.observations.shares_sent > 0

    await wait_until(some_are_sent, "a proof share")
    with swarm.withholding_shares():
        async for _ in ticks(2, _CREDIT_SCRAPES, delay_s=1.5):
            credited, claimed, verified = await coordinator.totals(*metrics)
            if credited == swarm.observations.shares_sent:
                break
        return Credit(swarm.observations.shares_sent, int(credited), claimed, verified)


async def _until_each_is_a_worker(workload: Workload, source: Source) -> None:
    """Logins are paced, and an agent that waits for its own shares another's connection."""
    deadline = time.monotonic() + PATIENCE_S + workload.agents / LOGINS_PER_S
    async for _ in ticks(0.25):
        if source.workers >= workload.pool_connections:
            return
        if time.monotonic() > deadline:
            raise RunFailed(f"the pool has only {source.workers} of {workload.pool_connections} workers")


async def _count_pool_shares(coordinator: Coordinator, swarm: Swarm, source: Source) -> PoolShares:
    seen = swarm.observations
    with swarm.withholding_shares():
        async for _ in ticks(2, _CREDIT_SCRAPES, delay_s=0.5):
            (stale,) = await coordinator.totals("hashfleet_shares_total", having='verdict="stale"')
            counts = PoolShares(
                seen.pool_shares_sent,
                seen.pool_shares_acknowledged,
                source.accepted,
                int(stale),
                source.misdirected,
            )
            if counts.sent == counts.recorded == counts.accepted + counts.stale:
                break
    return counts


async def _churn(workload: Workload, coordinator: Coordinator, swarm: Swarm) -> None:
    """Of the agents that leave, half come back. The others are forgotten, and new ones take their place."""
    rng, interval_s = Random(2), workload.stay_s / workload.agents
    places = list(range(workload.agents))

    async def turn_over(place: int, *, politely: bool, returns: bool) -> None:
        identity = await swarm.stop(place, politely=politely)
        if not returns:
            await coordinator.forget(identity.name)
        swarm.replace(place, identity if returns else swarm.new_identity())
        places.append(place)

    async with asyncio.TaskGroup() as tasks:
        async for number in ticks(interval_s, ceil(workload.churn_s / interval_s)):
            # The latest to join are spared, since one that has not enrolled yet cannot be forgotten.
            if places:
                place = places.pop(rng.randrange(ceil(len(places) / 2)))
                tasks.create_task(turn_over(place, politely=number % 4 < 2, returns=number % 2 == 0))


async def _time_restart(workload: Workload, coordinator: Coordinator) -> float:
    """Infinite when the fleet does not come back, so that the run's other figures are kept."""
    began = time.monotonic()
    await coordinator.restart()
    try:
        await _until_all_mine(workload, coordinator)
    except RunFailed:
        return inf
    return time.monotonic() - began


async def run(workload: Workload, folder: Path, tell: Callable[[str], None]) -> Figures:
    """Raises RunFailed, alone or in an ExceptionGroup."""
    source = Source(workload.difficulty)
    async with source.listening():
        async with _trial(workload, source, bare_server(folder / "bare", source.port, workload)) as trial:
            bare = await trial.measure(workload.steady_s)
            tell(f"bare server: {bare}")

        coordinator = Coordinator(folder / "coordinator", source.port, workload)
        async with _trial(workload, source, coordinator) as trial:
            await _until_each_is_a_worker(workload, source)
            await _until_all_mine(workload, coordinator)
            steady, pages = await _measure_steady(workload, coordinator, trial)
            tell(f"coordinator: {steady}")
            if pages:
                tell(f"first screen: {pages}")
            credit = await _count_credit(coordinator, trial.swarm)
            tell(f"hashes: {credit.claimed_hashes:.0f} claimed, {credit.verified_hashes:.0f} verified")
            pool_shares = (
                await _count_pool_shares(coordinator, trial.swarm, source) if workload.worker_names else None
            )

            churn = None
            if workload.churn_s:
                scrapes = _scrapes(workload, coordinator, workload.churn_s)
                churn = await trial.measure(
                    workload.churn_s, scrapes, _churn(workload, coordinator, trial.swarm)
                )
                tell(f"under churn: {churn}")
                minutes = ", ".join(f"{each:.1f}" for each in churn.anonymous_mb_by_minute())
                tell(f"anonymous MB in each minute: {minutes}")

            restart_s = await _time_restart(workload, coordinator)
            tell(f"restart: all mining after {restart_s:.1f} s; load average {os.getloadavg()[0]:.2f}")
            for line in coordinator.complaints():
                tell(line)
    return Figures(workload.agents, bare, steady, credit, churn, restart_s, pool_shares, pages)

"""This coordinator's live view of the market, and the chores that keep it and the ledger up to date."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence

from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.config.fleetfile.prices import host_tariff
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.earnings.estimates import NO_TARIFF, estimate_devices
from hashfleet_coordinator.earnings.ledger import Ledger
from hashfleet_coordinator.earnings.market import Market, SeenJob
from hashfleet_coordinator.earnings.polling import FeedPoller
from hashfleet_coordinator.earnings.samples import sample_of
from hashfleet_coordinator.errors import Conflict, DatabaseUnavailable
from hashfleet_coordinator.history.work_sums import DAY_S
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_proto.v1.earnings_pb2 import CoinView
from hashfleet_proto.v1.fleet_pb2 import DeviceView, PoolView

log = logging.getLogger(__name__)

_STEP_S = 1.0
_BORROWING_STEP_S = 3.0
_RETRY_S = 60
_DEVICES_AT_A_TIME = 128
_TOLERATED_LAG_S = 60


class Valuation:
    """Works out what mining earns, from the live revision, the pools' jobs and the shared feeds."""

    def __init__(
        self,
        database: Database,
        fleet: Fleet,
        live: LiveState,
        is_leader: IsLeader,
        pools_of_peers: Callable[[], Awaitable[Iterable[PoolView]]],
        history_lag_s: Callable[[], float],
        retention_s: float,
    ) -> None:
        self.feeds = FeedPoller(database, lambda: live.snapshot.configuration.coins, is_leader)
        self._fleet = fleet
        self._live = live
        self._is_leader = is_leader
        self._pools_of_peers = pools_of_peers
        # By name and URL, since a peer may not have followed an edit yet.
        self._jobs_of_peers: dict[tuple[str, str], SeenJob] = {}
        self._history_lag_s = history_lag_s
        self._ledger = Ledger(database, retention_s)
        # Each pool's newest job, which is forgotten when the pool's entry is edited.
        self._jobs: dict[str, SeenJob] = {}
        self._pool_entries: Mapping[str, PoolEntry] = {}

    def market(self) -> Market:
        configuration, offset_s = self._live.snapshot.configuration, self._fleet.effects.unix_offset
        jobs = {}
        for name, pool in self._fleet.pools.items():
            if pool.job:
                jobs[name] = SeenJob.of(pool.job.terms, pool.job.arrived_at + offset_s)
            elif not pool.connections and (job := self._jobs_of_peers.get((name, pool.spec.url))):
                jobs[name] = job
            elif name in self._jobs and configuration.pools.get(name) == self._pool_entries.get(name):
                jobs[name] = self._jobs[name]._replace(is_live=False)
        self._jobs, self._pool_entries = jobs, configuration.pools
        readings = {coin: feed.reading for coin, feed in self.feeds.feeds.items() if feed.reading}
        return Market(configuration, jobs, readings, time.time())

    def problems(self) -> Iterator[Problem]:
        yield from self.feeds.problems()
        if self.feeds.feeds:
            yield from self.market().problems()

    def coins(self) -> list[CoinView]:
        return [coin.to_view() for coin in self.market().coins.values()]

    async def estimate(self, views: Sequence[DeviceView]) -> None:
        """Fill in each device's earnings, giving way to jobs and shares. `views` is sorted by agent."""
        market, prices, now = self.market(), self._live.snapshot.configuration.prices, time.time()
        first = 0
        for end in range(1, len(views)):
            if end - first >= _DEVICES_AT_A_TIME and views[end].agent != views[end - 1].agent:
                estimate_devices(views[first:end], market, prices, now)
                first = end
                await asyncio.sleep(0)
        estimate_devices(views[first:], market, prices, now)

    def break_even_work_per_joule(self, view: DeviceView) -> float:
        """Return the work whose revenue pays for one joule on this device now. Raises Conflict if unknown."""
        value = self.market().at_pool(view.pool or view.first_pool)
        tariff = host_tariff(self._live.snapshot.configuration.prices, view.agent, view.labels, time.time())
        cost_per_watt_day = tariff.cost_per_day(1)
        if value.revenue_per_work and cost_per_watt_day is not None and value.algorithm == view.algorithm:
            return cost_per_watt_day / DAY_S / value.revenue_per_work
        if value.revenue_per_work == 0:
            cause = "its work earns nothing"
        else:
            cause = value.unknown or (NO_TARIFF if cost_per_watt_day is None else "it is between two pools")
        raise Conflict(f"it cannot be tuned for profit, since {cause}")

    async def run(self) -> None:
        await asyncio.gather(
            keep_stepping(self.feeds.step),
            keep_stepping(self._keep_books),
            keep_stepping(self._borrow_jobs, _BORROWING_STEP_S),
        )

    async def _borrow_jobs(self) -> None:
        """Learn the jobs of the pools that only other coordinators are connected to.

        A coordinator with no agents has no login for a pool that names its workers, and may still lead.
        """
        lacks_a_pool = not all(pool.connections for pool in self._fleet.pools.values())
        views = await self._pools_of_peers() if lacks_a_pool else ()
        self._jobs_of_peers = {
            (view.name, view.url): SeenJob.in_view(view, time.time())
            for view in views
            if view.HasField("job_age_s")
        }

    async def _keep_books(self) -> None:
        if not self._is_leader():
            return
        snapshot, now = self._live.snapshot, time.time()
        sample = sample_of(self.market(), snapshot.configuration, snapshot.state.revision, now)
        # After an outage, an hour's shares may still be waiting to be written.
        if await self._ledger.record(sample) and self._history_lag_s() < _TOLERATED_LAG_S:
            await self._ledger.settle(now)


async def keep_stepping(step: Callable[[], Awaitable[None]], step_s: float = _STEP_S) -> None:
    """Repeat a step until cancelled. Mining must go on, whatever is wrong with the sums about it."""
    while True:
        wait_s = step_s
        try:
            await step()
        except DatabaseUnavailable:
            # The history's recorder reports the outage.
            pass
        except Exception:
            log.exception("earnings could not be worked out; trying again in %d s", _RETRY_S)
            wait_s = _RETRY_S
        await asyncio.sleep(wait_s)

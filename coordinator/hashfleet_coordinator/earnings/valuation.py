"""This coordinator's live view of the market, and the chores that keep it and the ledger up to date."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from hashfleet_coordinator.config.fleetfile.prices import host_tariff
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.earnings.estimates import NO_TARIFF, estimate_devices
from hashfleet_coordinator.earnings.ledger import Ledger, sample_of
from hashfleet_coordinator.earnings.market import Market, SeenJob
from hashfleet_coordinator.earnings.polling import FeedPoller
from hashfleet_coordinator.errors import Conflict, DatabaseUnavailable
from hashfleet_coordinator.history.work_sums import DAY_S
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_proto.v1.earnings_pb2 import CoinView
from hashfleet_proto.v1.fleet_pb2 import DeviceView

log = logging.getLogger(__name__)

_STEP_S = 1.0
_RETRY_S = 60
_DEVICES_AT_A_TIME = 128
_TOLERATED_LAG_S = 60


class Valuation:
    """Works out what mining earns, from the live revision, this coordinator's jobs and the shared feeds."""

    def __init__(
        self,
        database: Database,
        fleet: Fleet,
        live: LiveState,
        is_leader: IsLeader,
        history_lag_s: Callable[[], float],
        retention_s: float,
    ) -> None:
        self.feeds = FeedPoller(database, lambda: live.snapshot.configuration.coins, is_leader)
        self._fleet = fleet
        self._live = live
        self._is_leader = is_leader
        self._history_lag_s = history_lag_s
        self._ledger = Ledger(database, retention_s)

    def market(self) -> Market:
        offset_s = self._fleet.effects.unix_offset
        jobs = {
            name: SeenJob(job.terms, job.arrived_at + offset_s)
            for name, pool in self._fleet.pools.items()
            if (job := pool.job)
        }
        readings = {coin: feed.reading for coin, feed in self.feeds.feeds.items() if feed.reading}
        return Market(self._live.snapshot.configuration, jobs, readings, time.time())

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
        await asyncio.gather(keep_stepping(self.feeds.step), keep_stepping(self._keep_books))

    async def _keep_books(self) -> None:
        if not self._is_leader():
            return
        snapshot, now = self._live.snapshot, time.time()
        sample = sample_of(self.market(), snapshot.configuration, snapshot.state.revision, now)
        # After an outage, an hour's shares may still be waiting to be written.
        if await self._ledger.record(sample) and self._history_lag_s() < _TOLERATED_LAG_S:
            await self._ledger.settle(now)


async def keep_stepping(step: Callable[[], Awaitable[None]]) -> None:
    """Repeat a step until cancelled. Mining must go on, whatever is wrong with the sums about it."""
    while True:
        wait_s = _STEP_S
        try:
            await step()
        except DatabaseUnavailable:
            # The history's recorder reports the outage.
            pass
        except Exception:
            log.exception("earnings could not be worked out; trying again in %d s", _RETRY_S)
            wait_s = _RETRY_S
        await asyncio.sleep(wait_s)

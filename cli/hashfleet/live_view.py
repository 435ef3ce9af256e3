"""What `hashfleet up` shows while it runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hashfleet import display
from hashfleet.fleet_rows import describe_shares, pool_note
from hashfleet_coordinator.rpc.fleet import FleetService

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 10


def _log_pools(listings: FleetService) -> None:
    for pool in listings.own_pools():
        if pool.devices or pool.shares:
            rate = f"{pool.algorithm} at {display.rate(pool.rate, pool.unit)}; " if pool.rate else ""
            note = f"; {note}" if (note := pool_note(pool)) else ""
            log.info("pool %s: %sshares: %s%s", pool.name, rate, describe_shares(pool.shares), note)


@asynccontextmanager
async def showing_progress(listings: FleetService) -> AsyncIterator[None]:
    async def keep_logging() -> None:
        while True:
            await asyncio.sleep(_LOG_INTERVAL_S)
            _log_pools(listings)

    task = asyncio.create_task(keep_logging())
    try:
        yield
    finally:
        task.cancel()
        _log_pools(listings)

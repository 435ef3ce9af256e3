"""Periodic timers that wake the agent together, since waking costs more CPU than the work that follows."""

import asyncio
import math

# A timer can fire a little early, and must not then fire twice for one tick.
_EARLY_SHARE = 0.1


async def next_tick(interval_s: float) -> None:
    """Sleep until the event loop's clock reaches the next multiple of `interval_s`."""
    now = asyncio.get_running_loop().time()
    await asyncio.sleep((math.floor(now / interval_s + _EARLY_SHARE) + 1) * interval_s - now)

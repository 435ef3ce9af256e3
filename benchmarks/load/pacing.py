"""Doing things on time, and waiting for them within a limit."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import count, islice

PATIENCE_S = 120


class RunFailed(Exception):
    """The run cannot go on, so it has no figures."""


async def ticks(interval_s: float, times: int | None = None, delay_s: float = 0) -> AsyncIterator[int]:
    """Late ticks come all at once, so that none puts off those after it."""
    first_at = time.monotonic() + delay_s
    for number in islice(count(), times):
        if (early_s := first_at + number * interval_s - time.monotonic()) > 0:
            await asyncio.sleep(early_s)
        yield number


async def wait_until(condition: Callable[[], Awaitable[bool]], what: str, interval_s: float = 0.25) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not await condition():
        if time.monotonic() > deadline:
            raise RunFailed(f"waited {PATIENCE_S} s in vain for {what}")
        await asyncio.sleep(interval_s)

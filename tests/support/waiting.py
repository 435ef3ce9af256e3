"""Waiting on conditions. The deadline only bounds a failing test, so it is generous."""

import asyncio
import time

DEADLINE_S = 90
POLL_S = 0.05


def wait_until(condition, what, deadline_s=DEADLINE_S):
    """Return the first true result of `condition()`."""
    give_up = time.monotonic() + deadline_s
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(POLL_S)
    return result


async def eventually(condition, what, deadline_s=DEADLINE_S):
    """`wait_until` for tests that run on an event loop."""
    give_up = time.monotonic() + deadline_s
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        await asyncio.sleep(POLL_S / 5)
    return result

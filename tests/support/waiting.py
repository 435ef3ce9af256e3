"""Waiting on conditions. The deadline only bounds a failing test, so it is generous."""

import asyncio
import time

DEADLINE_S = 90
POLL_S = 0.05
_LONGEST_POLL_S = 0.25


def _rest_after(began, shortest_s):
    """A condition that asks a server is costly, and must leave most of the CPU to what it waits for."""
    return min(max(10 * (time.monotonic() - began), shortest_s), _LONGEST_POLL_S)


def wait_until(condition, what, deadline_s=DEADLINE_S):
    """Return the first true result of `condition()`."""
    give_up = (began := time.monotonic()) + deadline_s
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(_rest_after(began, POLL_S))
        began = time.monotonic()
    return result


async def eventually(condition, what, deadline_s=DEADLINE_S):
    """`wait_until` for tests that run on an event loop."""
    give_up = (began := time.monotonic()) + deadline_s
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        await asyncio.sleep(_rest_after(began, POLL_S / 5))
        began = time.monotonic()
    return result

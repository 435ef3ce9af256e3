"""Running a long-lived command until it is told to stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import uvloop


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """`main` gets an event that SIGTERM or Ctrl-C sets."""

    async def run() -> None:
        stop = asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, stop.set)
        await main(stop)

    uvloop.run(run())

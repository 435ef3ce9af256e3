"""What `hashfleet up` shows while it runs: a live view on a terminal, and log lines otherwise."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hashfleet import display
from hashfleet.logs import logging_through, logs_are_json
from hashfleet.top import panels
from hashfleet.top.columns import Order, device_lines
from hashfleet.top.devices import LiveFleet
from hashfleet.top.lines import at_most, block, line
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.rows import describe_shares, pool_note

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 10
_FRAME_INTERVAL_S = 1
# The number of terminal rows that are reserved for the log.
_LOG_ROWS = 4


def _log_pools(queries: FleetQueries) -> None:
    for pool in queries.local.pools(time.monotonic()):
        if pool.devices or pool.shares:
            rate = f"{pool.algorithm} at {display.rate(pool.rate, pool.unit)}; " if pool.rate else ""
            note = f"; {note}" if (note := pool_note(pool)) else ""
            log.info("pool %s: %sshares: %s%s", pool.name, rate, describe_shares(pool.shares), note)


async def _keep_logging(queries: FleetQueries) -> None:
    while True:
        await asyncio.sleep(_LOG_INTERVAL_S)
        _log_pools(queries)


def frame(fleet: LiveFleet, width: int, height: int) -> Text:
    snapshot = fleet.snapshot
    above = [line(), *panels.totals_lines(snapshot, width)]
    below = [
        *panels.problem_lines(snapshot.problems, max(2, height // 6)),
        *at_most(
            max(3, height // 3), panels.pool_lines(snapshot.merged_pools, width), "coordinatorctl pools"
        ),
    ]
    room = max(3, height - _LOG_ROWS - len(above) - len(below))
    devices = device_lines(Order().sort(fleet.rows)[:room], width, Order())
    return block([*above, *at_most(room, devices, "coordinatorctl top"), *below], width)


async def _keep_drawing(queries: FleetQueries, console: Console) -> None:
    fleet = None
    # Inside this block Rich replaces sys.stderr, and prints each log line above the view.
    with Live(console=console, auto_refresh=False, transient=True) as live, logging_through(sys.stderr):
        while True:
            fleet = LiveFleet.of(await queries.snapshot(), fleet)
            live.update(frame(fleet, *console.size), refresh=True)
            await asyncio.sleep(_FRAME_INTERVAL_S)


@asynccontextmanager
async def showing_progress(queries: FleetQueries) -> AsyncIterator[None]:
    # With soft wrapping, a command in a long log line can still be copied in one piece.
    console = Console(stderr=True, soft_wrap=True)
    is_watched = (
        sys.stdout.isatty() and sys.stderr.isatty() and console.is_interactive and not logs_are_json()
    )
    task = asyncio.create_task(_keep_drawing(queries, console) if is_watched else _keep_logging(queries))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            log.warning("the live view had stopped: %r", task.exception())
        _log_pools(queries)

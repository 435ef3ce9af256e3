"""What `hashfleet up` shows while it runs: a live view on a terminal, and log lines otherwise."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hashfleet import display
from hashfleet.fleet_rows import describe_shares, pool_note
from hashfleet.logs import logging_through, logs_are_json
from hashfleet.top import panels
from hashfleet.top.columns import Order, device_lines
from hashfleet.top.lines import block, line
from hashfleet.top.snapshot import Snapshot
from hashfleet_coordinator.api.rpc.fleet import FleetService

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 10
_FRAME_INTERVAL_S = 1
# These rows of the terminal are left to the log.
_LOG_ROWS = 4


def _log_pools(listings: FleetService) -> None:
    for pool in listings.own_pools():
        if pool.devices or pool.shares:
            rate = f"{pool.algorithm} at {display.rate(pool.rate, pool.unit)}; " if pool.rate else ""
            note = f"; {note}" if (note := pool_note(pool)) else ""
            log.info("pool %s: %sshares: %s%s", pool.name, rate, describe_shares(pool.shares), note)


async def _keep_logging(listings: FleetService) -> None:
    while True:
        await asyncio.sleep(_LOG_INTERVAL_S)
        _log_pools(listings)


def frame(snapshot: Snapshot, width: int, height: int) -> Text:
    totals = [line(), *panels.totals_lines(snapshot, width)]
    pools = panels.at_most(
        max(3, height // 3), panels.pool_lines(snapshot.pools, width), "coordinatorctl pools"
    )
    room = max(3, height - _LOG_ROWS - len(totals) - len(pools))
    devices = device_lines(Order().sort(snapshot.devices)[:room], width, Order())
    return block([*totals, *panels.at_most(room, devices, "coordinatorctl top"), *pools], width)


async def _keep_drawing(listings: FleetService, console: Console) -> None:
    snapshot = None
    # Inside, sys.stderr is Rich's stand-in, which prints each line above the view.
    with Live(console=console, auto_refresh=False, transient=True) as live, logging_through(sys.stderr):
        while True:
            snapshot = Snapshot.of(await listings.devices(), listings.own_pools(), earlier=snapshot)
            live.update(frame(snapshot, *console.size), refresh=True)
            await asyncio.sleep(_FRAME_INTERVAL_S)


@asynccontextmanager
async def showing_progress(listings: FleetService) -> AsyncIterator[None]:
    # With soft wrapping, a command in a long log line can still be copied in one piece.
    console = Console(stderr=True, soft_wrap=True)
    is_watched = (
        sys.stdout.isatty() and sys.stderr.isatty() and console.is_interactive and not logs_are_json()
    )
    task = asyncio.create_task(_keep_drawing(listings, console) if is_watched else _keep_logging(listings))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            log.warning("the live view had stopped: %r", task.exception())
        _log_pools(listings)

"""What the shared snapshot of a large fleet costs a coordinator while many readers poll it.

The queries and the diagnosis are the real ones. The fleet is made up: eight devices an agent, with random
readings, so that about a quarter of the cards are too hot.
"""

import argparse
import asyncio
import time
from unittest.mock import Mock

import uvloop

from benchmarks.metrics_scrape import made_up_fleet
from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.process import scheduled_garbage_collection
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.rows import status_row
from hashfleet_coordinator.queries.views import LocalViews

READERS = 20
POLL_INTERVAL_S = 2
POLLING_S = 30
_IDLE_TURN_S = 1e-4


async def one_snapshot(queries: FleetQueries) -> None:
    taking, turns_s = asyncio.create_task(queries.snapshot(max_age_s=0)), []
    while not taking.done():
        began = time.thread_time()
        await asyncio.sleep(0)
        turns_s.append(time.thread_time() - began)
    fleet, busy_s = taking.result(), sorted(turn_s for turn_s in turns_s if turn_s > _IDLE_TURN_S)
    print(f"{len(fleet.devices)} devices, {len(fleet.problems)} problems: {sum(turns_s):.3f} s of CPU")
    print(f"loop kept: median {1000 * busy_s[len(busy_s) // 2]:.1f} ms, longest {1000 * busy_s[-1]:.1f} ms")


async def many_readers(queries: FleetQueries) -> None:
    async def poll(reader: int) -> None:
        await asyncio.sleep(POLL_INTERVAL_S * reader / READERS)
        for _ in range(POLLING_S // POLL_INTERVAL_S):
            status_row(await queries.snapshot())
            await asyncio.sleep(POLL_INTERVAL_S)

    began, began_cpu = time.monotonic(), time.process_time()
    await asyncio.gather(*map(poll, range(READERS)))
    load = (time.process_time() - began_cpu) / (time.monotonic() - began)
    print(f"{READERS} readers, each every {POLL_INTERVAL_S} s: {load:.1%} of a core")


async def measure(agents: int) -> None:
    views = LocalViews(made_up_fleet(agents), "head", lambda _: False)
    queries = FleetQueries(
        views, Peers(Mock(), "head", Mock(), lambda: True), Mock(problem="", lag_s=0, dropped=0)
    )
    async with scheduled_garbage_collection():
        await queries.snapshot()
        await one_snapshot(queries)
        await many_readers(queries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    uvloop.run(measure(parser.parse_args().agents))

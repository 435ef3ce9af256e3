"""What the first screen of a large fleet costs a coordinator, in CPU time and bytes.

The coordinator and its pages are real. The fleet is made up: eight devices an agent, some of them too hot,
with a day of history. `python -m benchmarks.load --pages 20` measures wall time, beside a running fleet.
"""

import argparse
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from random import Random

import httpx
import uvloop

from benchmarks.history_query import work_record
from benchmarks.load.pages import open_pages
from benchmarks.loopback import LOOPBACK
from benchmarks.metrics_scrape import made_up_fleet
from hashfleet_coordinator.api.web.charts import DEFAULT_SPAN, SPANS
from hashfleet_coordinator.api.web.reading import summarize
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.coordinator import run_coordinator
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.history.recorder import Recorder, RecorderLimits
from hashfleet_coordinator.history.work_sums import DAY_S, HOUR_S
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration, WebOptions
from hashfleet_coordinator.process import scheduled_garbage_collection
from hashfleet_coordinator.queries.views import LocalViews
from hashfleet_proto.channels import Address

PAGES = 20
WATCHING_S = 20
FLEET_FILE = b"""
pools: {main: {algorithm: quantus, url: "practice://local"}}
prices: {standard: {per_kwh: 0.25}}
"""


async def fill_history(file: Path, fleet: Fleet) -> None:
    random, now = Random(1), int(time.time())
    with closing(open_database(file)) as database:
        recorder = Recorder(database, RecorderLimits(flush_timeout_s=600))
        for hour in range((now - DAY_S) // HOUR_S * HOUR_S, now - HOUR_S, HOUR_S):
            for agent in fleet.agents.values():
                for address in agent.devices:
                    recorder.work(work_record(random, (agent.name, address), hour, HOUR_S))
            await recorder.flush()


async def cpu_s_of(work: Callable[[], Awaitable[object]]) -> float:
    began = time.process_time()
    await work()
    return time.process_time() - began


async def measure(agents: int, state_dir: Path) -> None:
    any_port, fleet = Address(LOOPBACK, 0), made_up_fleet(agents)
    options = CoordinatorOptions(state_dir, any_port, any_port, web=WebOptions(any_port))
    await fill_history(state_dir / "history.db", fleet)
    startup = StartupConfiguration(receive_fleet_file(FLEET_FILE, "fleet.yaml", {}))
    async with scheduled_garbage_collection(), run_coordinator(options, startup) as coordinator:
        queries, token = coordinator.queries, coordinator.credentials.admin_token
        queries.local = LocalViews(fleet, "head", lambda _: False)
        shared: dict[str, Callable[[], Awaitable[object]]] = {
            "snapshot": lambda: queries.snapshot(max_age_s=0),
            "its sums for the pages": lambda: summarize(queries.latest),
            "a day's chart": lambda: coordinator.history.work_curves(*SPANS[DEFAULT_SPAN]),
        }
        for name, work in shared.items():
            print(f"{name}, shared by all pages: {1000 * await cpu_s_of(work):.0f} ms of CPU")
        print(f"{len(queries.latest.devices)} devices, {len(queries.latest.problems)} problems")

        async with open_pages(Address(LOOPBACK, coordinator.site.port), token, PAGES) as pages:
            load = await cpu_s_of(lambda: pages.keep_refreshing(WATCHING_S)) / WATCHING_S
        print(f"{PAGES} open pages, client included: {load:.1%} of a core; {pages.figures()}")
        headers = {"Authorization": f"Bearer {token.encode()}"}
        async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=60) as client:
            costs_s = sorted([await cpu_s_of(lambda: client.get(coordinator.site.url)) for _ in range(21)])
            sent = (await client.get(coordinator.site.url)).num_bytes_downloaded
        print(f"one load, client included: median {1000 * costs_s[10]:.0f} ms of CPU, {sent} bytes sent")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(measure(parser.parse_args().agents, Path(folder)))

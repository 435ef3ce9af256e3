"""What a scrape of a large fleet costs a coordinator, and how long it keeps the event loop.

python benchmarks/metrics_scrape.py [--agents 1000]

The exporter and its server are the real ones. The fleet is made up, with eight devices an agent and every
sensor present; curl fetches from another process, with gzip as Prometheus does.
"""

import argparse
import asyncio
import gc
import socket
import statistics
import time
from random import Random
from unittest.mock import Mock

import uvloop

from hashfleet_coordinator.api.metrics.exporter import Exporter
from hashfleet_coordinator.api.metrics.server import serve_metrics
from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import StoredStatus, StreamState, Totals
from hashfleet_coordinator.mining.policy import Directive
from hashfleet_proto.v1.agent_pb2 import Hello
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DeviceInfo, DeviceStatus, Telemetry, Throttling
from hashfleet_proto.v1.settings_pb2 import Settings

SCRAPE_INTERVAL_S = 15
SCRAPES = 7
_IDLE_TURN_S = 1e-4


def made_up_fleet(agents: int) -> Fleet:
    rng = Random(1)
    fleet = Fleet(Effects(Mock(), Mock(), Mock(), Mock()), rng)
    cards = [DeviceInfo(address=f"0000:{bus:02x}:00.0", model="NVIDIA GeForce RTX 4090") for bus in range(8)]
    sensors = [field.name for field in Telemetry.DESCRIPTOR.fields if not field.message_type]
    for number in range(agents):
        agent = fleet.remember(f"rig-{number:04}", Hello(devices=cards), 0)
        agent.stream = StreamState("")
        for device in agent.devices.values():
            telemetry = Telemetry(throttling=Throttling(power_cap=True))
            for sensor in sensors:
                setattr(telemetry, sensor, rng.uniform(40, 100))
            status = DeviceStatus(state=DEVICE_STATE_MINING, telemetry=telemetry, host_share=rng.random())
            device.status = StoredStatus.of(status)
            device.algorithm, device.energy_j = "quantus", rng.uniform(1e6, 1e8)
            device.directive = Directive(Settings(power_limit_w=250), 1)
            work = rng.getrandbits(48)
            device.totals["quantus"] = Totals(work, work * rng.random(), work >> 10, rng.uniform(1e4, 1e5))
    return fleet


async def start_scrape(url: str) -> asyncio.Task[None]:
    """Returns once curl has been forked, which is no part of a scrape's cost."""
    flags = ("--silent", "--fail", "--noproxy", "*", "--compressed", "--output", "/dev/null")
    curl = await asyncio.create_subprocess_exec("curl", *flags, url)

    async def finish() -> None:
        if await curl.wait():
            raise SystemExit("curl failed")

    return asyncio.create_task(finish())


async def scrape_cpu_s(url: str) -> float:
    scrape, began = await start_scrape(url), time.process_time()
    await scrape
    return time.process_time() - began


async def turns_s(url: str) -> list[float]:
    """The CPU time of each pass of the event loop in which the scrape ran."""
    scrape, turns = await start_scrape(url), []
    while not scrape.done():
        began = time.thread_time()
        await asyncio.sleep(0)
        if (turn_s := time.thread_time() - began) > _IDLE_TURN_S:
            turns.append(turn_s)
    await scrape
    return turns


async def measure(agents: int) -> None:
    exporter = Exporter(made_up_fleet(agents), Mock(lag_s=0, queued=0, dropped=0), lambda: 1, lambda: 0)
    lines = [line for line in "".join(exporter.scrape()).splitlines() if not line.startswith("#")]
    print(f"{agents * 8} devices, {len(lines)} series, {sum(map(len, lines)) / 1e6:.0f} MB before gzip")
    del lines
    gc.collect()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = asyncio.create_task(serve_metrics(listener, exporter.scrape))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/metrics"
        cpu_s = statistics.median([await scrape_cpu_s(url) for _ in range(SCRAPES)])
        turns = sorted([turn for _ in range(SCRAPES) for turn in await turns_s(url)])
        server.cancel()
        await asyncio.wait([server])
    print(
        f"CPU a scrape: {cpu_s:.3f} s, or {cpu_s / SCRAPE_INTERVAL_S:.1%} of a core at {SCRAPE_INTERVAL_S} s"
    )
    median, high, longest = (1000 * turns[int(part * (len(turns) - 1))] for part in (0.5, 0.99, 1))
    print(f"event loop kept: median {median:.1f} ms, 99th percentile {high:.1f} ms, longest {longest:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    uvloop.run(measure(parser.parse_args().agents))

"""What mining costs the host, and how much of a kernel's rate is kept through a coordinator and an agent.

For each algorithm, a coordinator and an agent mine on one device, as processes on loopback. They use two
practice pools in turn:

- The first sends a job every half second, which gives enough job switches to take their mean.
- The second sends a job every 4 s, twice as often as Quantus does. The kept rate and the CPU are taken there.

A card's speed can shift by most of a percent within minutes, even while its reported clock stays the same. So
the kernel is timed alone just before and just after its turn in the fleet, and `kept_percent` uses the mean.
`percent_of_launch_speed` uses the card's speed in the same seconds, which its own timer gives for each launch
that ran to its end. That figure has no drift, but it cannot see a slowdown inside a launch.

Rates are in nonces, since the solutions that an Equihash nonce yields vary by chance.
"""

import argparse
import asyncio
import ctypes
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.loopback import free_address
from hashfleet.ctl.connection import Connection
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.measuring.local import choose_devices
from hashfleet_agent.measuring.process import MeasuringProcess
from hashfleet_agent.measuring.race import RaceRecord, with_winner
from hashfleet_agent.measuring.runner import Load, Run, Speed
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_agent.worker.miner import PROGRESS_INTERVAL_S
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.v1.profiles_pb2 import ApplyRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

HASHFLEET = (sys.executable, "-m", "hashfleet")
MINED_ALGORITHMS = (
    "decred",
    "decred-blake256",
    "quantus",
    "equihash-192-7",
    "equihash-144-5",
    "equihash-200-9",
    "equihash-210-9",
)
RAPID_JOB_S = 0.5
STEADY_JOB_S = 4
# For a device to move to another pool, and for that pool to settle its difficulty. A worker's counts lag, so
# a shorter wait would charge those job switches to the steady pool.
_NEW_POOL_S = 0.5 + PROGRESS_INTERVAL_S
# How old a worker's counts are, on average, when the coordinator shows them.
_COUNTS_LAG_S = PROGRESS_INTERVAL_S / 2
_KERNEL_ALONE_S = 3
_LAUNCH_TIMES = "launch-times"
_POLL_S = 0.1
_LONGEST_WAIT_S = 120


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algorithm", action="append", help="repeatable; by default, each that coins use")
    parser.add_argument("--devices", help="as for `hashfleet bench`; only the first is used")
    parser.add_argument("--backend", type=Language)


async def first_device(options: argparse.Namespace) -> DiscoveredDevice:
    return (await choose_devices(find_cards(), options.devices, options.backend))[0]


def mined_config(device: DiscoveredDevice, algorithm: str, backend: Language | None) -> KernelConfig:
    """Return what a worker would run: the race's winner if there has been a race, or else the defaults."""
    config = KernelConfig(algorithm, backend or device.backends[0], {})
    return with_winner(config, RaceRecord(device, config).read())


async def time_kernel(device: DiscoveredDevice, config: KernelConfig, options: argparse.Namespace) -> Speed:
    """A card's clock can sag after a few seconds of load, so the kernel warms up as long as in the fleet."""
    process = MeasuringProcess(device)
    try:
        await process.load(Load(config))
        await process.run(Run(options.switch_seconds + _NEW_POOL_S, None))
        return await process.run(Run(_KERNEL_ALONE_S, None))
    finally:
        await process.close()


def cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of all a process's threads. /proc gives it only in steps of 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(process.pid)
    return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Reading:
    at: float
    agent_cpu_s: float
    worker_cpu_s: float
    is_mining: bool
    # By metric name, summed over labels.
    samples: Counter[str]

    @property
    def cpu_s(self) -> float:
        return self.agent_cpu_s + self.worker_cpu_s


class TimedLaunch(NamedTuple):
    """One line of the file that `launch_timer` writes."""

    ended_at: float
    # This is 0 for a launch that was stopped early.
    whole_positions: float
    device_s: float


class Fleet:
    """A running coordinator and its one agent."""

    def __init__(self, folder: Path, metrics_url: str, agent: psutil.Process) -> None:
        self._connection = Connection(None, None, folder)
        self._metrics_url = metrics_url
        self._agent = agent
        self._launch_times = folder / _LAUNCH_TIMES

    def apply(self, fleet_file: bytes) -> None:
        request = ApplyRequest(file=fleet_file, file_name="fleet.yaml", prune=True)
        self._connection.call(ProfileServiceStub(self._connection.channel).Apply, request)

    def read(self) -> Reading:
        with build_opener(ProxyHandler({})).open(self._metrics_url) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples: Counter[str] = Counter()
        states = set()
        for sample in (sample for family in families for sample in family.samples):
            if sample.name == "hashfleet_device_state":
                states.add(sample.labels["state"])
            samples.update({sample.name.removeprefix("hashfleet_"): sample.value})
        worker_cpu_s = 0.0
        for worker in self._agent.children():
            with suppress(psutil.NoSuchProcess, OSError):
                worker_cpu_s += cpu_seconds(worker)
        return Reading(time.monotonic(), cpu_seconds(self._agent), worker_cpu_s, "mining" in states, samples)

    def read_when(self, condition: Callable[[Reading], bool]) -> Reading:
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while not condition(reading := self.read()):
            if reading.at > deadline:
                sys.exit("the agent has stopped reporting work")
            time.sleep(_POLL_S)
        return reading

    def read_after(self, earlier: Reading, mining_s: float) -> Reading:
        """Wait for the report that shows more than `mining_s` of mining since `earlier`."""
        wanted = earlier.samples["mining_seconds_total"] + mining_s
        return self.read_when(lambda reading: reading.samples["mining_seconds_total"] > wanted)

    def launches_between(self, before: Reading, after: Reading) -> list[TimedLaunch]:
        """Return the launches that the counts between two readings cover."""
        lines = self._launch_times.read_text().splitlines()
        launches = (TimedLaunch(*map(float, line.split())) for line in lines)
        return [launch for launch in launches if before.at < launch.ended_at + _COUNTS_LAG_S <= after.at]


def fleet_file(config: KernelConfig, speed: Speed, job_s: float, launch_ms: float | None) -> bytes:
    # A practice pool sends a job when half of max_job_age has passed.
    pool = {"algorithm": config.algorithm, "url": "practice://", "max_job_age": 2 * job_s}
    profile = {
        "backend": config.backend,
        "knobs": speed.knobs,
        **({"launch_ms": launch_ms} if launch_ms else {}),
    }
    return json.dumps(
        {"pools": {f"{config.algorithm}-{job_s}": pool}, "profiles": {"default": profile}}
    ).encode()


@contextmanager
def running(*arguments: object, variables: Mapping[str, str] = {}) -> Iterator[psutil.Process]:
    command = [*HASHFLEET, *map(str, arguments), "--log-level", "warning"]
    with subprocess.Popen(command, env={**os.environ, **variables}) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def running_fleet(device: DiscoveredDevice, first_fleet_file: bytes) -> Iterator[Fleet]:
    address, metrics_address = free_address(), free_address()
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "fleet.yaml").write_bytes(first_fleet_file)
        serving = (
            "--listen",
            address,
            "--metrics-listen",
            metrics_address,
            "--web-listen",
            free_address(),
            "--config",
            folder / "fleet.yaml",
        )
        joining = (
            "--coordinator",
            address,
            "--token-file",
            folder / "join-token",
            "--devices",
            device.address,
        )
        with running("coordinator", *serving, "--state-dir", folder) as coordinator:
            while not (folder / "coordinator-address").exists():
                if coordinator.status() == psutil.STATUS_ZOMBIE:
                    sys.exit("the coordinator did not start")
                time.sleep(_POLL_S)
            paths = filter(
                None, (str(Path(__file__).with_name("launch_timer")), os.environ.get("PYTHONPATH"))
            )
            timing = {"PYTHONPATH": os.pathsep.join(paths), "LAUNCH_TIMES_FILE": str(folder / _LAUNCH_TIMES)}
            with running("agent", *joining, "--state-dir", folder, variables=timing) as agent:
                yield Fleet(folder, f"http://{metrics_address}/metrics", agent)


def measure(device: DiscoveredDevice, config: KernelConfig, options: argparse.Namespace) -> dict[str, object]:
    speed = asyncio.run(time_kernel(device, config, options))
    with running_fleet(device, fleet_file(config, speed, RAPID_JOB_S, options.launch_ms)) as fleet:
        start = fleet.read_when(lambda reading: reading.is_mining)
        time.sleep(options.switch_seconds)
        fleet.apply(fleet_file(config, speed, STEADY_JOB_S, options.launch_ms))
        time.sleep(_NEW_POOL_S)
        before = fleet.read_after(fleet.read(), 0)
        after = fleet.read_after(before, options.seconds - 1)
        launches = fleet.launches_between(before, after)
    kernel_rates = [speed.positions_per_s, asyncio.run(time_kernel(device, config, options)).positions_per_s]

    def rise(name: str, since: Reading = before) -> float:
        return after.samples[name] - since.samples[name]

    def mean_ms(histogram: str) -> float:
        return 1000 * rise(f"{histogram}_sum", start) / rise(f"{histogram}_count", start)

    superseded = rise("superseded_hashes_total") / rise("hashes_total")
    nonces = rise("solver_nonces_total") or rise("hashes_total")
    fleet_rate = nonces * (1 - superseded) / rise("mining_seconds_total")
    seconds = after.at - before.at
    whole = [launch for launch in launches if launch.whole_positions]
    launch_rate = sum(each.whole_positions for each in whole) / sum(each.device_s for each in whole)
    busy_share = sum(each.device_s for each in launches[1:]) / (launches[-1].ended_at - launches[0].ended_at)
    return {
        "algorithm": config.algorithm,
        "backend": config.backend,
        "knobs": speed.knobs,
        "kernel_nonces_per_s": [round(rate, 1) for rate in kernel_rates],
        "percent_of_launch_speed": round(100 * fleet_rate / launch_rate, 2),
        "kept_percent": round(100 * fleet_rate / fmean(kernel_rates), 2),
        "core_percent": round(100 * (after.cpu_s - before.cpu_s) / seconds, 2),
        "agent_core_percent": round(100 * (after.agent_cpu_s - before.agent_cpu_s) / seconds, 2),
        "worker_core_percent": round(100 * (after.worker_cpu_s - before.worker_cpu_s) / seconds, 2),
        # Rates leave out any time that the device spent idle, so trust them only if this is near 100.
        "busy_percent": round(100 * busy_share, 2),
        # The counts lag, so these two agree only to about a second.
        "seconds": round(seconds, 1),
        "mining_seconds": round(rise("mining_seconds_total"), 1),
        # These two cover the same time as the kept rate, and help to explain it.
        "steady_job_switches": int(rise("job_switch_seconds_count")),
        "superseded_percent": round(100 * superseded, 2),
        "job_switches": int(rise("job_switch_seconds_count", start)),
        # From a job's arrival at the agent to its first hash, and before that from the pool to the agent.
        "job_switch_mean_ms": round(mean_ms("job_switch_seconds"), 1),
        "job_fan_out_mean_ms": round(mean_ms("job_fan_out_seconds"), 1),
        "wrong_results": int(rise("wrong_results_total", start)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_device_options(parser)
    parser.add_argument("--launch-ms", type=float, help="for the fleet; the kernel alone uses the default")
    parser.add_argument("--seconds", type=float, default=16, help="on the second pool; best a multiple of 4")
    parser.add_argument("--switch-seconds", type=float, default=2, help="on the first pool")
    options = parser.parse_args()
    device = asyncio.run(first_device(options))
    for algorithm in options.algorithm or MINED_ALGORITHMS:
        config = mined_config(device, algorithm, options.backend)
        print(json.dumps(measure(device, config, options)), flush=True)


if __name__ == "__main__":
    main()

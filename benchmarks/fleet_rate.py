"""How much of a kernel's rate is kept through a coordinator and an agent, and what that costs the host.

It runs `hashfleet bench`, then the two as processes on the practice pool, which sends a job every 8 s.
The figures are differences between two scrapes of /metrics, and between two readings of CPU time.
Rates are in nonces, since the solutions that an Equihash nonce yields vary by chance.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.loopback import free_address
from hashfleet_proto.channels import Address

HASHFLEET = (sys.executable, "-m", "hashfleet")
COORDINATORCTL = (sys.executable, "-m", "hashfleet.ctl")
# The practice pool changes its difficulty, and so its job, as soon as it learns the rate.
SETTLING_S = 3
QUICK_BENCH = ("--windows", "3", "--window", "2s", "--warm-up", "1s", "--format", "json")


@dataclass(frozen=True)
class Reading:
    at: float
    cpu_s: float
    # Summed over all labels but a histogram's bound, by name and bound.
    samples: Counter[tuple[str, str]]


def read(metrics_address: Address, agent: psutil.Process) -> Reading:
    with build_opener(ProxyHandler({})).open(f"http://{metrics_address}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    samples: Counter[tuple[str, str]] = Counter()
    for sample in (sample for family in families for sample in family.samples):
        name = sample.name.removeprefix("hashfleet_")
        samples.update({(name, sample.labels.get("le", "")): sample.value})
    cpu_s = sum(sum(process.cpu_times()[:2]) for process in (agent, *agent.children(recursive=True)))
    return Reading(time.monotonic(), cpu_s, samples)


@contextmanager
def running(*arguments: object) -> Iterator[psutil.Process]:
    with subprocess.Popen([*HASHFLEET, *map(str, arguments), "--log-level", "warning"]) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def kernel_rate(options: argparse.Namespace) -> float:
    command = [*HASHFLEET, "bench", "--algorithm", options.algorithm, "--devices", options.devices]
    report = (
        options.bench.read_bytes() if options.bench else subprocess.check_output([*command, *QUICK_BENCH])
    )
    return float(sum(row["positions"] / row["elapsed_s"] for row in json.loads(report)))


def mine(options: argparse.Namespace, folder: Path) -> tuple[Reading, Reading]:
    address, metrics_address = free_address(), free_address()
    profile = {"launch_ms": options.launch_ms} if options.launch_ms else {}
    (folder / "fleet.yaml").write_text(json.dumps({"profiles": {"default": profile}}))
    state = ("--state-dir", str(folder))
    serving = ("--listen", address, "--metrics-listen", metrics_address, "--config", folder / "fleet.yaml")
    joining = ("--coordinator", address, "--token-file", folder / "join-token", "--devices", options.devices)
    with running("coordinator", "--algorithm", options.algorithm, *serving, *state) as coordinator:
        while not (folder / "coordinator-address").exists():
            if coordinator.status() == psutil.STATUS_ZOMBIE:
                sys.exit("the coordinator did not start")
            time.sleep(0.1)
        with running("agent", *joining, *state) as agent:
            subprocess.run(
                [*COORDINATORCTL, *state, "status", "--within", "30s"], check=True, stdout=sys.stderr
            )
            time.sleep(SETTLING_S)
            before = read(metrics_address, agent)
            time.sleep(options.seconds)
            return before, read(metrics_address, agent)


def summarise(before: Reading, after: Reading, kernel: float) -> dict[str, object]:
    def rise(name: str, bound: str = "") -> float:
        return after.samples[name, bound] - before.samples[name, bound]

    def mean_ms(histogram: str) -> float:
        return 1000 * rise(f"{histogram}_sum") / rise(f"{histogram}_count")

    switches = rise("job_switch_seconds_count")
    bounds = (bound for name, bound in after.samples if name == "job_switch_seconds_bucket")
    median_bound = min(
        float(each) for each in bounds if rise("job_switch_seconds_bucket", each) > switches / 2
    )
    superseded = rise("superseded_hashes_total") / rise("hashes_total")
    nonces = rise("solver_nonces_total") or rise("hashes_total")
    fleet = nonces * (1 - superseded) / rise("mining_seconds_total")
    return {
        "kernel_rate": kernel,
        "fleet_rate": fleet,
        "kept": fleet / kernel,
        "superseded": superseded,
        # Counters move only with reports, so these two agree to within a report interval.
        "seconds": after.at - before.at,
        "mining_seconds": rise("mining_seconds_total"),
        "job_switches": switches,
        "job_fan_out_mean_ms": mean_ms("job_fan_out_seconds"),
        "job_switch_mean_ms": mean_ms("job_switch_seconds"),
        "job_switch_median_at_most_ms": 1000 * median_bound,
        "agent_cores": (after.cpu_s - before.cpu_s) / (after.at - before.at),
        "pool_shares": rise("shares_total"),
        "wrong_results": rise("wrong_results_total"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", default="quantus")
    parser.add_argument("--devices", default="all")
    parser.add_argument("--launch-ms", type=float, help="for the fleet; the bench uses the default")
    parser.add_argument("--seconds", type=float, default=64, help="best a multiple of 8")
    parser.add_argument("--bench", type=Path, help="the JSON of a `hashfleet bench` that has just been run")
    options = parser.parse_args()
    kernel = kernel_rate(options)
    with TemporaryDirectory() as folder:
        figures = summarise(*mine(options, Path(folder)), kernel)
    print(json.dumps({"algorithm": options.algorithm, "launch_ms": options.launch_ms, **figures}))


if __name__ == "__main__":
    main()

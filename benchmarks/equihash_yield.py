"""Compares the Equihash solver's yield with that of a build that drops no rows, on the same nonces.

python benchmarks/equihash_yield.py [--backend cuda] [--nonces 1000] [--narrow] [ALGORITHM ...]
"""

import argparse
import sys
from contextlib import closing
from dataclasses import dataclass
from random import Random

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, Language
from hashfleet_kernels.backends.loading import list_devices, open_device
from hashfleet_kernels.equihash import ALGORITHMS
from hashfleet_kernels.equihash.knobs import MOST_HEADROOM
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.search.plan import Hit, load_plan
from hashfleet_kernels.search.selftest import self_test
from hashfleet_kernels.work import Work

LARGE_SETS = ("equihash-192-7", "equihash-200-9", "equihash-210-9", "equihash-144-5")
LEAST_SHARE_FOUND = 0.99
MOST_ERROR_OF_MEAN = 0.07


@dataclass(frozen=True)
class Harvest:
    hits: frozenset[Hit]
    rows_dropped: int
    device_s: float


def solve(algorithm: Algorithm, device: ComputeDevice, knobs: KnobValues, work: Work, nonces: int) -> Harvest:
    hits: set[Hit] = set()
    first = rows_dropped = 0
    device_s = 0.0
    plan = load_plan(algorithm)
    with closing(plan.open(device, knobs)) as searcher:
        self_test(algorithm, plan, searcher)
        while first < nonces:
            launch = searcher.submit(work, first, nonces - first, algorithm.target_for(1))
            result = launch.wait()
            hits.update(result.hits)
            rows_dropped += result.rows_dropped
            device_s += result.device_s
            first += launch.count
    return Harvest(frozenset(hits), rows_dropped, device_s)


def compare(algorithm: Algorithm, device: ComputeDevice, knobs: KnobValues, nonces: int) -> list[str]:
    """Prints the figures, and returns what is wrong with them."""
    work = algorithm.sample_work(Random(1))
    usual = solve(algorithm, device, knobs, work, nonces)
    roomy = solve(algorithm, device, {**knobs, "headroom": MOST_HEADROOM}, work, nonces)
    checked = check_hits(algorithm, work, algorithm.target_for(1), list(usual.hits | roomy.hits))
    share_found = len(usual.hits) / max(len(roomy.hits), 1)
    mean = len(roomy.hits) / nonces
    print(
        f"{algorithm.name}: {len(usual.hits)} of {len(roomy.hits)} solutions ({share_found:.2%}), "
        f"dropping {usual.rows_dropped / nonces:.1f} rows a nonce; the roomy build found {mean:.3f} a nonce "
        f"(theory: {algorithm.work_per_position:.3f}) and dropped {roomy.rows_dropped} rows"
    )
    faults = {
        "a solution is invalid": any(hit.outcome is not Outcome.GOOD for hit in checked),
        "the roomy build dropped rows": roomy.rows_dropped > 0,
        "the usual build finds too few": share_found < LEAST_SHARE_FOUND,
        "the mean is far from theory": abs(mean / algorithm.work_per_position - 1) > MOST_ERROR_OF_MEAN,
    }
    return [f"{algorithm.name}: {fault}" for fault, holds in faults.items() if holds]


def main() -> None:
    by_name = {algorithm.name: algorithm for algorithm in ALGORITHMS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", default=LARGE_SETS)
    parser.add_argument("--backend", type=Language, choices=list(Language), default=Language.CUDA)
    parser.add_argument("--nonces", type=int, default=1000)
    parser.add_argument("--narrow", action="store_true", help="use no wide rows, as a GeForce does")
    options = parser.parse_args()
    knobs = {"wide_tables": 0} if options.narrow else {}
    if not by_name.keys() >= set(options.algorithms):
        parser.error(f"the algorithms are {', '.join(by_name)}")
    if options.nonces < 1:
        parser.error("--nonces must be at least 1")
    try:
        if not (devices := list_devices(options.backend)):
            sys.exit(f"{options.backend} lists no device")
        device = open_device(min(devices, key=lambda info: info.is_cpu))
        print(f"{device.info.model}, {device.info.driver}, {options.nonces} nonces")
        faults = [
            fault
            for name in options.algorithms
            for fault in compare(by_name[name], device, knobs, options.nonces)
        ]
    except DeviceError as error:
        sys.exit(str(error))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()

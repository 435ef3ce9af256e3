"""Prints the DRAM traffic and the rate of each Equihash layout, on the first CUDA card.

python -m benchmarks.equihash_traffic [ALGORITHM ...]

The layouts are those that other cards would choose, so that one card can measure them all. Traffic comes
from NVIDIA's Nsight Compute (`ncu`), which needs root on most hosts. The card's clocks are left alone.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random

from benchmarks.equihash_yield import LARGE_SETS, solve
from hashfleet_agent.measuring.process_pool import process_pool
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, Language, Source
from hashfleet_kernels.backends.loading import list_devices, open_device
from hashfleet_kernels.equihash import ALGORITHMS, Equihash
from hashfleet_kernels.equihash.fitting import fit_layout
from hashfleet_kernels.equihash.layout import WORD_BYTES, Layout
from hashfleet_kernels.equihash.plan import layout_sources, typical_cuda_card
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.search.plan import load_plan

BY_NAME = {algorithm.name: algorithm for algorithm in ALGORITHMS}
# Each layout is timed over this many leaves, which is about a quarter of a second on an H100.
TIMED_LEAVES = 1 << 30
DRAM_METRICS = ("dram__bytes_read.sum", "dram__bytes_write.sum")
FIRST_KERNEL = "begin_batch"

_GEFORCE = typical_cuda_card(86, 8 << 30)
_TURING = typical_cuda_card(75, 6 << 30)
_RADEON = replace(_TURING, max_group_size=256)
# For each layout's name: the card that chooses it, and the knobs that are set there.
CARDS = {
    "GeForce 30 to 50": (_GEFORCE, {}),
    "the same, wide_tables 1": (_GEFORCE, {"wide_tables": 1}),
    "GeForce 16 and 20": (_TURING, {}),
    "Radeon": (_RADEON, {}),
    "OpenCL's minimum": (_RADEON, {"shared_kib": 32}),
    "H100": (typical_cuda_card(90), {}),
}


@dataclass(frozen=True)
class Trial:
    algorithm: Equihash
    name: str
    layout: Layout


@dataclass(frozen=True)
class Figures:
    algorithm: str
    layout: str
    row_bytes: str
    shared_kib: float
    memory_gib: float
    gb_per_nonce: float
    solutions_per_s: float
    # Of the solutions that all the algorithm's layouts found together in the same nonces.
    share_found: float

    def line(self) -> str:
        return (
            f"{self.algorithm:15} {self.layout:24} {self.row_bytes:27} {self.shared_kib:10.1f} "
            f"{self.memory_gib:5.2f} {self.gb_per_nonce:11.2f} {self.solutions_per_s:7.0f} "
            f"{self.share_found:7.1%}"
        )


@cache
def first_card() -> ComputeDevice:
    if not (devices := list_devices(Language.CUDA)):
        raise DeviceError("CUDA lists no device")
    return open_device(devices[0])


def trials_for(names: Iterable[str]) -> list[Trial]:
    """Every layout that the card at hand has the shared memory and the memory for."""
    own = first_card().info
    trials = [
        Trial(BY_NAME[name], title, fit_layout(BY_NAME[name].parameters, card, card.memory_bytes, knobs))
        for name in names
        for title, (card, knobs) in CARDS.items()
    ]
    return [
        trial
        for trial in trials
        if trial.layout.shared_bytes <= own.shared_memory_bytes
        and trial.layout.memory_bytes + (1 << 30) <= own.memory_bytes
    ]


def compile_into_cache(source: Source) -> None:
    first_card().compile(source)


def compile_in_parallel(trials: Iterable[Trial]) -> None:
    sources = {
        (source.text, source.options()): source
        for trial in trials
        for source in layout_sources(trial.algorithm, trial.layout)
    }
    with process_pool() as pool:
        list(pool.map(compile_into_cache, sources.values()))


def solve_one_batch_each(trials: Iterable[Trial]) -> None:
    """This is what `ncu` watches."""
    for trial in trials:
        work = trial.algorithm.sample_work(Random(1))
        plan = load_plan(trial.algorithm)
        with closing(plan.open(first_card(), trial.layout.knobs, profile=True)) as searcher:
            searcher.submit(work, 0, trial.layout.batch, 0).wait()


def bytes_of_each_batch(ncu_log: str) -> list[float]:
    """Add up the lines of `ncu --csv`, which has one for each metric of each kernel."""
    totals: list[float] = []
    for row in csv.DictReader(line for line in ncu_log.splitlines() if line.startswith('"')):
        if (row["Kernel Name"], row["Metric Name"]) == (FIRST_KERNEL, DRAM_METRICS[0]):
            totals.append(0)
        if totals:
            totals[-1] += float(row["Metric Value"].replace(",", ""))
    return totals


def measure_traffic(names: Sequence[str], batches: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        log.touch()
        ncu = ["ncu", "--clock-control", "none", "--cache-control", "none", "--print-units", "base", "--csv"]
        watched = [sys.executable, "-m", "benchmarks.equihash_traffic", "--under-ncu", *names]
        done = subprocess.run(
            [*ncu, "--metrics", ",".join(DRAM_METRICS), "--log-file", log, *watched], check=False
        )
        text = log.read_text()
    totals = bytes_of_each_batch(text)
    if done.returncode or len(totals) != batches:
        sys.exit(f"ncu measured {len(totals)} of {batches} layouts. Its log ends:\n{text[-1000:]}")
    return totals


def measure_rates(trials: Sequence[Trial], batch_bytes: Sequence[float]) -> Iterator[Figures]:
    """Time one algorithm's layouts on the same nonces, and verify what they find.

    The rate is nonces a second times the mean solutions of a nonce, so that chance plays no part in it.
    """
    algorithm = trials[0].algorithm
    work = algorithm.sample_work(Random(1))
    nonces = TIMED_LEAVES // algorithm.parameters.leaf_count
    harvests = [solve(algorithm, first_card(), trial.layout.knobs, work, nonces) for trial in trials]
    every_hit = list({hit for harvest in harvests for hit in harvest.hits})
    checked = check_hits(algorithm, work, algorithm.target_for(1), every_hit)
    if not checked or any(hit.outcome is not Outcome.GOOD for hit in checked):
        sys.exit(f"{algorithm.name}: no solution was found, or one is invalid")
    for trial, harvest, moved in zip(trials, harvests, batch_bytes, strict=True):
        layout = trial.layout
        yield Figures(
            algorithm=algorithm.name,
            layout=trial.name,
            row_bytes=" ".join(str(WORD_BYTES * table.row_words) for table in layout.tables),
            shared_kib=layout.shared_bytes / 2**10,
            memory_gib=layout.memory_bytes / layout.batch / 2**30,
            gb_per_nonce=moved / layout.batch / 1e9,
            solutions_per_s=nonces * algorithm.work_per_position / harvest.device_s,
            share_found=len(harvest.hits) / len(every_hit),
        )


def report(names: Sequence[str]) -> None:
    trials = trials_for(names)
    compile_in_parallel(trials)
    moved = dict(zip(trials, measure_traffic(names, len(trials)), strict=True))
    print(f"{first_card().info.model}, {first_card().info.driver}")
    print(f"{'algorithm':15} {'layout':24} {'row bytes':27} shared KiB   GiB  GB a nonce   Sol/s   found")
    for name in names:
        own = [trial for trial in trials if trial.algorithm.name == name]
        for row in measure_rates(own, [moved[trial] for trial in own]) if own else ():
            print(row.line(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("algorithms", nargs="*", metavar="ALGORITHM", default=LARGE_SETS)
    parser.add_argument("--under-ncu", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = list(dict.fromkeys(options.algorithms))
    if not set(LARGE_SETS) >= set(names):
        parser.error(f"the algorithms are {', '.join(LARGE_SETS)}")
    try:
        if options.under_ncu:
            solve_one_batch_each(trials_for(names))
        elif not shutil.which("ncu"):
            sys.exit("ncu is not on PATH; install NVIDIA's Nsight Compute")
        else:
            report(names)
    except DeviceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""Compile every OpenCL source for AMD's cards, and print each kernel's registers. Needs clang, but no card.

AMD's library of built-in functions is not linked, so the figures are a guide and the result cannot be run.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Sequence

from benchmarks.plan_sources import plan_sources
from hashfleet_kernels.backends.base import CompileError, DeviceInfo, Language, Source
from hashfleet_kernels.registry import ALGORITHMS

# The Radeon VII, with waves of 64 threads, and the RX 7900, with waves of 32.
DEFAULT_CHIPS = ("gfx906", "gfx1100")
# Clang knows gfx1100 from version 15 on.
DEFAULT_CLANG = "clang-19"

_CARD = DeviceInfo(
    language=Language.OPENCL,
    index=0,
    model="an AMD card",
    vendor="amd",
    is_cpu=False,
    pci_address=None,
    uuid=None,
    driver="",
    compute_units=60,
    max_group_size=256,
    shared_memory_bytes=64 << 10,
    memory_bytes=16 << 30,
    max_allocation_bytes=13 << 30,
)
_KERNEL_REPORT = re.compile(
    r"\.symbol: +(\w+)\.kd.*?\.vgpr_count: +(\d+)\s+\.vgpr_spill_count: +(\d+)", re.DOTALL
)


def compile_for(source: Source, chip: str, clang: str = DEFAULT_CLANG) -> list[tuple[str, str, str]]:
    """Return each kernel's name, its vector registers and how many more of them were spilled."""
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib"]
    traits = ["-DIS_CPU=0", "-DHAS_PTX=0", *source.options()]
    command = [clang, "-x", "cl", "-cl-std=CL1.2", "-O3", *target, *traits, "-S", "-o", "-", "-"]
    done = subprocess.run(command, input=source.text, capture_output=True, text=True)
    if done.returncode or not (kernels := _KERNEL_REPORT.findall(done.stdout)):
        raise CompileError(f"{source.name} gives no kernel for {chip}", done.stderr)
    return kernels


def _print_row(*cells: str) -> None:
    print("{:<18} {:<8} {:<20} {:>9} {:>7}".format(*cells), flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", action="append", choices=ALGORITHMS, help="default: all")
    parser.add_argument("--chip", action="append", help=f"default: {DEFAULT_CHIPS}")
    parser.add_argument("--clang", default=DEFAULT_CLANG, help="default: %(default)s")
    arguments = parser.parse_args(argv)
    _print_row("algorithm", "chip", "kernel", "registers", "spilled")
    try:
        for name in arguments.algorithm or ALGORITHMS:
            for source in plan_sources(ALGORITHMS[name], _CARD):
                for chip in arguments.chip or DEFAULT_CHIPS:
                    for kernel in compile_for(source, chip, arguments.clang):
                        _print_row(name, chip, *kernel)
    except CompileError as error:
        sys.exit(f"{error}:\n{error.output}")
    except FileNotFoundError:
        sys.exit(f"{arguments.clang} is not installed; install it, or name another with --clang")


if __name__ == "__main__":
    main()

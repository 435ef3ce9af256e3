"""Compile every CUDA source, and print each kernel's registers and spills. Needs NVRTC, but no card."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from cuda.bindings import nvrtc

from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan

# Turing, the GeForce 30 and 40 series, Hopper, and the GeForce 50 series.
DEFAULT_CAPABILITIES = (75, 86, 89, 90, 120)

_KERNEL_REPORT = re.compile(
    r"Compiling entry function '(?P<kernel>\w+)'.*?Function properties for (?P=kernel)\D+"
    r"(?P<stack>\d+) bytes stack frame, (?P<spills>\d+) bytes spill stores.*?"
    r"Used (?P<registers>\d+) registers",
    re.DOTALL,
)


class CompileError(Exception):
    """The message names the source and the card, and holds NVRTC's log."""


@dataclass(frozen=True)
class Resources:
    kernel: str
    registers: int
    spill_bytes: int
    stack_bytes: int


def compile_for(source: Source, compute_capability: int) -> list[Resources]:
    # --no-cache, since ptxas reports nothing for a program that it was spared.
    options = [*source.options(), f"-arch=sm_{compute_capability}", "--ptxas-options=-v", "--no-cache"]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), source.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    raw_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, raw_log)
    nvrtc.nvrtcDestroyProgram(program)
    log = raw_log.rstrip(b"\0").decode()
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{source.name} does not compile for sm_{compute_capability}:\n{log}")
    kernels = [
        Resources(found["kernel"], int(found["registers"]), int(found["spills"]), int(found["stack"]))
        for found in _KERNEL_REPORT.finditer(log)
    ]
    if not kernels:
        raise CompileError(f"{source.name} has no kernel for sm_{compute_capability}:\n{log}")
    return kernels


def _print_row(*cells: object) -> None:
    print("{:<18} {:<7} {:<26} {:>9} {:>11} {:>11}".format(*cells), flush=True)


def _report(name: str, capability: int) -> None:
    sources = load_plan(ALGORITHMS[name]).cuda_sources(capability)
    if not sources:
        raise CompileError(f"{name} has no source for sm_{capability}")
    for source in sources:
        for used in compile_for(source, capability):
            _print_row(name, f"sm_{capability}", *vars(used).values())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", action="append", choices=ALGORITHMS, help="default: all")
    parser.add_argument("--sm", action="append", type=int, help=f"default: {DEFAULT_CAPABILITIES}")
    arguments = parser.parse_args(argv)
    _print_row("algorithm", "card", "kernel", "registers", "spill bytes", "stack bytes")
    try:
        for name in arguments.algorithm or ALGORITHMS:
            for capability in arguments.sm or DEFAULT_CAPABILITIES:
                _report(name, capability)
    except CompileError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

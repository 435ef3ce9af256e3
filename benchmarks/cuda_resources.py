"""Compile every CUDA source, and print each kernel's registers and spills. Needs NVRTC, but no card."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from tempfile import NamedTemporaryFile

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_binary_utility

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
# The lines of nvdisasm's listing.
_KERNEL_START = re.compile(r"^\.text\.(\w+):$", re.MULTILINE)
_LABEL = re.compile(r"^(\.L_x_\d+):$", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]*)", re.MULTILINE)
# Shorter loops only copy or wait.
_SHORTEST_LOOP = 20


class CompileError(Exception):
    """The message names the source and the card, and holds NVRTC's log."""


@dataclass(frozen=True)
class Resources:
    kernel: str
    registers: int
    spill_bytes: int
    stack_bytes: int


@dataclass(frozen=True)
class Loop:
    """One pass of an innermost loop. Wide multiplies and tensor products are among its instructions."""

    kernel: str
    instructions: int
    wide_multiplies: int
    tensor_products: int


def _compile(source: Source, compute_capability: int, *more_options: str) -> tuple[bytes, str]:
    """The machine code, and the compiler's log."""
    # --no-cache, since ptxas reports nothing for a program that it was spared.
    options = [*source.options(), f"-arch=sm_{compute_capability}", "--ptxas-options=-v", "--no-cache"]
    options += more_options
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), source.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    raw_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, raw_log)
    log = raw_log.rstrip(b"\0").decode()
    try:
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"{source.name} does not compile for sm_{compute_capability}:\n{log}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_for(source: Source, compute_capability: int, *more_options: str) -> list[Resources]:
    _, log = _compile(source, compute_capability, *more_options)
    kernels = [
        Resources(found["kernel"], int(found["registers"]), int(found["spills"]), int(found["stack"]))
        for found in _KERNEL_REPORT.finditer(log)
    ]
    if not kernels:
        raise CompileError(f"{source.name} has no kernel for sm_{compute_capability}:\n{log}")
    return kernels


def _disassemble(cubin: bytes) -> str:
    if not (nvdisasm := find_nvidia_binary_utility("nvdisasm")):
        raise CompileError("--loops needs nvdisasm; run `pip install nvidia-cuda-nvdisasm`")
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([nvdisasm, "--print-code", file.name], text=True)


def _innermost_loops(listing: str) -> list[str]:
    """The text of each loop, which runs from a label to the last branch back to it."""
    spans = [(label.end(), listing.rfind(f"`({label[1]})")) for label in _LABEL.finditer(listing)]
    loops = [(start, end) for start, end in spans if start < end]
    return [
        listing[start:end]
        for start, end in loops
        if not any(start < inner_start and inner_end < end for inner_start, inner_end in loops)
    ]


def loops_of(source: Source, compute_capability: int, *more_options: str) -> Iterator[Loop]:
    cubin, _ = _compile(source, compute_capability, *more_options)
    _, *parts = _KERNEL_START.split(_disassemble(cubin))
    for kernel, listing in zip(parts[::2], parts[1::2], strict=True):
        for loop in _innermost_loops(listing):
            opcodes = _INSTRUCTION.findall(loop)
            if len(opcodes) >= _SHORTEST_LOOP:
                wide = sum(opcode.startswith("IMAD.WIDE") for opcode in opcodes)
                yield Loop(kernel, len(opcodes), wide, sum("MMA." in opcode for opcode in opcodes))


def _print_row(*cells: object) -> None:
    print("{:<18} {:<7} {:<26} {:>12} {:>15} {:>15}  {}".format(*cells), flush=True)


def _report(name: str, capability: int, more_options: Sequence[str], *, loops: bool) -> None:
    sources = load_plan(ALGORITHMS[name]).cuda_sources(capability)
    if not sources:
        raise CompileError(f"{name} has no source for sm_{capability}")
    for source in sources:
        for row in (loops_of if loops else compile_for)(source, capability, *more_options):
            _print_row(name, f"sm_{capability}", *astuple(row), source.name)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", action="append", choices=ALGORITHMS, help="default: all")
    parser.add_argument("--sm", action="append", type=int, help=f"default: {DEFAULT_CAPABILITIES}")
    parser.add_argument("--loops", action="store_true", help="count each innermost loop's instructions")
    parser.add_argument(
        "--unoptimised",
        action="store_true",
        help="only check that the sources compile; much faster, but the figures are not a real build's",
    )
    arguments = parser.parse_args(argv)
    more_options = ["--Ofast-compile=max"] if arguments.unoptimised else []
    columns = fields(Loop if arguments.loops else Resources)
    _print_row("algorithm", "card", *(column.name.replace("_", " ") for column in columns), "source")
    try:
        for name in arguments.algorithm or ALGORITHMS:
            for capability in arguments.sm or DEFAULT_CAPABILITIES:
                _report(name, capability, more_options, loops=arguments.loops)
    except CompileError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

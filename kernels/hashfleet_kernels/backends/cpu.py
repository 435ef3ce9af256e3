"""The CPU as a device, running the OpenCL sources as the host's C compiler builds them.

It needs no OpenCL driver. cpu_compiler.py builds the sources, and cpu_kernel.h runs their groups.
"""

import ctypes
import mmap
import os
import re
import struct
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import (
    Argument,
    Buffer,
    ComputeDevice,
    DeviceError,
    DeviceInfo,
    Kernel,
    Language,
    Marker,
    OutOfDeviceMemory,
    Program,
    Queue,
    Source,
)
from hashfleet_kernels.backends.cpu_compiler import (
    MAX_GROUP_SIZE,
    MAX_STACK_WORDS,
    compiler_version,
    kernel_recipe,
    load_library,
    threads_recipe,
)

# The second is how release 0.1.0, which ran on PoCL, could be limited.
_THREAD_VARIABLES = ("HASHFLEET_CPU_THREADS", "POCL_MAX_PTHREAD_COUNT")
# Any size would work. This much stays in a core's own cache.
_SHARED_MEMORY_BYTES = 512 << 10
_WORD_BYTES = 8
# The System V ABI passes this many words in registers, and never an argument of more than two.
_REGISTER_WORDS = 6
_LARGEST_IN_REGISTERS = 2

# cpu_threads.c serves one caller at a time.
_threads_lock = threading.Lock()


def describe(compiler: str) -> DeviceInfo:
    """Describe the CPU as run with this compiler command, or with prebuilt libraries if that is empty."""
    model = re.search(r"^model name\s*:(.+)", Path("/proc/cpuinfo").read_text(errors="replace"), re.MULTILINE)
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return DeviceInfo(
        language=Language.OPENCL,
        index=0,
        model=model[1].strip() if model else "CPU",
        vendor="other",
        is_cpu=True,
        pci_address=None,
        uuid=None,
        driver=compiler_version(compiler) if compiler else "no C compiler",
        compute_units=_thread_count(),
        max_group_size=MAX_GROUP_SIZE,
        shared_memory_bytes=_SHARED_MEMORY_BYTES,
        memory_bytes=memory_bytes,
        max_allocation_bytes=memory_bytes,
        c_compiler=compiler,
    )


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0))
    for variable in _THREAD_VARIABLES:
        if text := os.environ.get(variable, "").strip():
            if not (text.isdecimal() and int(text)):
                raise DeviceError(f"{variable} is {text!r}; set it to a number of threads, such as {cores}")
            return min(int(text), cores)
    return cores


def open_device(info: DeviceInfo) -> ComputeDevice:
    return _Device(info)


@dataclass
class _Buffer(Buffer):
    # Queued commands hold the array too, so its memory lasts until they have run.
    array: NDArray[np.uint8]
    size: int

    def release(self) -> None:
        self.array = np.empty(0, np.uint8)


def _first_bytes(buffer: Buffer, size: int, action: str) -> NDArray[np.uint8]:
    array = cast(_Buffer, buffer).array
    if size > array.size:
        raise DeviceError(f"the CPU could not {action}: {size:,} bytes do not fit a buffer of {array.size:,}")
    return array[:size]


@dataclass(frozen=True)
class _Kernel(Kernel):
    run_groups_address: int
    address: int


@dataclass(frozen=True)
class _Program(Program):
    library: ctypes.CDLL

    def kernel(self, name: str, *, dynamic_shared_bytes: int = 0) -> Kernel:
        try:
            return _Kernel(self._address("hashfleet_run_groups"), self._address(name))
        except AttributeError as error:
            raise DeviceError(f"the CPU could not load kernel {name}: {error}") from error

    def _address(self, name: str) -> int:
        return ctypes.cast(self.library[name], ctypes.c_void_p).value or 0


def _pack_launch(kernel: _Kernel, groups: int, group_size: int, values: Sequence[bytes]) -> bytes:
    """Return cpu_launch.h's `Launch`, with the arguments where a C caller would put them."""
    registers = stack = b""
    for value in values:
        words = value + bytes(-len(value) % _WORD_BYTES)
        free_bytes = _REGISTER_WORDS * _WORD_BYTES - len(registers)
        if len(words) <= min(_LARGEST_IN_REGISTERS * _WORD_BYTES, free_bytes):
            registers += words
        else:
            stack += words
    stack_words = len(stack) // _WORD_BYTES
    if stack_words > MAX_STACK_WORDS or not 0 < group_size <= MAX_GROUP_SIZE or groups < 1:
        raise DeviceError(
            f"the CPU could not launch {groups} groups of {group_size} with {len(stack)} bytes of arguments"
        )
    layout = f"6Q{_REGISTER_WORDS * _WORD_BYTES}s{MAX_STACK_WORDS * _WORD_BYTES}s"
    return struct.pack(
        layout,
        kernel.run_groups_address,
        kernel.address,
        groups,
        group_size,
        0,
        stack_words,
        registers,
        stack,
    )


@dataclass(frozen=True)
class _Marker(Marker):
    passed_at: Future[float]

    def wait(self, expected_s: float = 0.0) -> None:
        self.passed_at.result()

    def seconds_since(self, earlier: Marker) -> float:
        return self.passed_at.result() - cast(_Marker, earlier).passed_at.result()


class _Queue(Queue):
    """Collects commands, and at each marker hands them to its own thread."""

    def __init__(self, threads: ctypes.CDLL) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(1, "cpu-queue")
        self._commands: list[Callable[[], object]] = []

    def launch(self, kernel: Kernel, groups: int, group_size: int, arguments: Sequence[Argument]) -> None:
        values = [
            struct.pack("P", _first_bytes(each, each.size, "launch a kernel").ctypes.data)
            if isinstance(each, Buffer)
            else each.tobytes()
            for each in arguments
        ]
        launch = ctypes.create_string_buffer(_pack_launch(cast(_Kernel, kernel), groups, group_size, values))
        arrays = [each.array for each in arguments if isinstance(each, _Buffer)]

        def run() -> None:
            with _threads_lock:
                self._threads.run_launch(launch)
            # Up to here, the list has kept the kernel's memory from being freed.
            arrays.clear()

        self._commands.append(run)

    def clear(self, buffer: Buffer, size: int | None = None) -> None:
        cleared = _first_bytes(buffer, buffer.size if size is None else size, "clear memory")
        self._commands.append(lambda: cleared.fill(0))

    def write(self, buffer: Buffer, source: NDArray[Any]) -> None:
        destination = _first_bytes(buffer, source.nbytes, "copy memory")
        self._commands.append(lambda: np.copyto(destination, np.frombuffer(source, np.uint8)))

    def read(self, destination: NDArray[Any], buffer: Buffer) -> None:
        source = _first_bytes(buffer, destination.nbytes, "copy memory")
        self._commands.append(lambda: np.copyto(np.frombuffer(destination, np.uint8), source))

    def mark(self) -> Marker:
        commands, self._commands = self._commands, []

        def run() -> float:
            for command in commands:
                command()
            return time.perf_counter()

        return _Marker(self._executor.submit(run))

    def run_after(self, marker: Marker) -> None:
        self._commands.append(marker.wait)


class _Device(ComputeDevice):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self._compiler = info.c_compiler or ""
        self._threads = load_library(threads_recipe(), self._compiler, info.driver)
        with _threads_lock:
            if not self._threads.start_threads(ctypes.c_ulong(info.compute_units)):
                raise OutOfDeviceMemory("there is no memory for the stacks of the CPU's threads")
        self.instruction_set: int = max(
            self._threads.best_instruction_set() - info.skipped_instruction_sets, 0
        )

    def compile(self, source: Source) -> Program:
        recipe = kernel_recipe(source, self.instruction_set)
        return _Program(load_library(recipe, self._compiler, self.info.driver))

    def allocate(self, size: int) -> Buffer:
        # Linux grants more memory than it has, and kills a process when that is used.
        if size > (free := self.free_memory_bytes()):
            raise OutOfDeviceMemory.wanting(size, free)
        try:
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except OSError as error:
            raise OutOfDeviceMemory(f"cannot allocate {size:,} bytes: {error.strerror}") from error
        # Huge pages speed up Equihash's scattered writes. Not every kernel of Linux has them.
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return _Buffer(np.frombuffer(memory, np.uint8), size)

    def host_array(self, size: int) -> NDArray[np.uint8]:
        return np.zeros(size, np.uint8)

    def free_memory_bytes(self) -> int:
        available = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        return int(available[1]) << 10 if available else self.info.memory_bytes

    def create_queue(self) -> Queue:
        return _Queue(self._threads)

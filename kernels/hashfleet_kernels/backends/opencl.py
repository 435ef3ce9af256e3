"""The devices of the host's OpenCL drivers, through pyopencl: any maker's cards, and perhaps the CPU."""

import shutil
import time
import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import (
    Argument,
    Buffer,
    CompileError,
    ComputeDevice,
    DeviceError,
    DeviceInfo,
    Kernel,
    Marker,
    OutOfDeviceMemory,
    Program,
    Queue,
    Source,
)
from hashfleet_kernels.backends.cache import cache_folder
from hashfleet_kernels.backends.opencl_devices import describe, usable_devices

# A wait sleeps through this much of the time expected, but no longer than a wrong guess may cost.
_SLEPT_SHARE = 0.95
_LONGEST_SLEEP_S = 0.05
# It then polls, with pauses of this share of the time slept so far.
_POLL_SHARE = 0.1
_SHORTEST_POLL_S = 0.0002
_LONGEST_POLL_S = 0.002
_UNHURRIED_POLL_S = 0.01
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


def _code(error: cl.Error) -> int:
    # pyopencl raises some errors with only a text, and then has no code to give.
    return getattr(error, "code", 0)


def _device_error(action: str, code: int, cause: object, *, allocates: bool = False) -> DeviceError:
    """Convert an OpenCL error code. Drivers allocate lazily, so any call may run out of memory."""
    # NVIDIA's driver also gives OUT_OF_RESOURCES for a kernel that has crashed.
    if code in _OUT_OF_MEMORY or (allocates and code == cl.status_code.OUT_OF_RESOURCES):
        return OutOfDeviceMemory(f"OpenCL has too little memory to {action}: {cause}")
    return DeviceError(f"OpenCL could not {action}: {cause}")


@dataclass(slots=True)
class _TryingTo:
    """Converts `cl.Error` to DeviceError. It is a class because a generator costs too much at each launch."""

    action: str
    allocates: bool = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, cl.Error):
            raise _device_error(self.action, _code(error), error, allocates=self.allocates) from error


def list_devices() -> list[DeviceInfo]:
    with _TryingTo("list its devices"):
        return [describe(index, device) for index, device in enumerate(usable_devices())]


def open_device(info: DeviceInfo) -> ComputeDevice:
    # Without a linker, PoCL aborts the process or returns wrong results, depending on its version.
    if info.is_cpu and not shutil.which("ld"):
        raise DeviceError("OpenCL on the CPU needs the linker `ld` on PATH; install gcc and libc6-dev")
    with _TryingTo(f"use {info.model}", allocates=True):
        for index, device in enumerate(usable_devices()):
            found = describe(index, device)
            if found == info:
                return _Device(info, cl.Context([device]))
    raise DeviceError(f"OpenCL no longer lists {info.model} as its device {info.index}")


@dataclass
class _Buffer(Buffer):
    memory: cl.Buffer
    size: int
    released: bool = False

    def release(self) -> None:
        if not self.released:
            self.released = True
            with _TryingTo("free memory"):
                self.memory.release()


@dataclass(frozen=True)
class _Kernel(Kernel):
    function: cl.Kernel


@dataclass(frozen=True)
class _Program(Program):
    program: cl.Program

    def kernel(self, name: str, *, dynamic_shared_bytes: int = 0) -> Kernel:
        with _TryingTo(f"load kernel {name}"):
            return _Kernel(cl.Kernel(self.program, name))


def _has_ended(event: cl.Event) -> bool:
    status = event.command_execution_status
    if status < 0:
        raise _device_error("run a command", status, f"the device gave error {status}")
    return status == cl.command_execution_status.COMPLETE


@dataclass
class _Marker(Marker):
    event: cl.Event

    def wait(self, expected_s: float = 0.0) -> None:
        # NVIDIA's clWaitForEvents spins on a whole core.
        pause_s = min(max(expected_s * _SLEPT_SHARE, _SHORTEST_POLL_S), _LONGEST_SLEEP_S)
        slept_s = 0.0
        with _TryingTo("finish a launch"):
            while not _has_ended(self.event):
                time.sleep(pause_s)
                slept_s += pause_s
                pause_s = min(max(slept_s * _POLL_SHARE, _SHORTEST_POLL_S), _LONGEST_POLL_S)

    def wait_long(self, hurry: Event) -> None:
        with _TryingTo("finish a launch"):
            while not (_has_ended(self.event) or hurry.wait(_UNHURRIED_POLL_S)):
                pass
        self.wait()

    def seconds_since(self, earlier: Marker) -> float:
        with _TryingTo("time a launch"):
            return (self.event.profile.end - cast(_Marker, earlier).event.profile.end) / 1e9


def _memory(buffer: Buffer) -> cl.Buffer:
    return cast(_Buffer, buffer).memory


class _Queue(Queue):
    def __init__(self, context: cl.Context) -> None:
        self._queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        # pyopencl waits for a copy when its event is dropped, so each is kept until it has ended.
        self._copies: deque[cl.Event] = deque()

    def launch(self, kernel: Kernel, groups: int, group_size: int, arguments: Sequence[Argument]) -> None:
        function = cast(_Kernel, kernel).function
        with _TryingTo("launch a kernel"):
            for index, argument in enumerate(arguments):
                value = _memory(argument) if isinstance(argument, Buffer) else argument.tobytes()
                function.set_arg(index, value)
            cl.enqueue_nd_range_kernel(self._queue, function, (groups * group_size,), (group_size,))

    def clear(self, buffer: Buffer, size: int | None = None) -> None:
        size = buffer.size if size is None else size
        zero = np.zeros(1, np.uint8 if size % 4 else np.uint32)
        with _TryingTo("clear memory"):
            cl.enqueue_fill_buffer(self._queue, _memory(buffer), zero, 0, size)

    def write(self, buffer: Buffer, source: NDArray[Any]) -> None:
        with _TryingTo("copy memory"):
            self._copies.append(cl.enqueue_copy(self._queue, _memory(buffer), source, is_blocking=False))

    def read(self, destination: NDArray[Any], buffer: Buffer) -> None:
        with _TryingTo("copy memory"):
            self._copies.append(cl.enqueue_copy(self._queue, destination, _memory(buffer), is_blocking=False))

    def mark(self) -> Marker:
        with _TryingTo("queue a marker"):
            event = cl.enqueue_marker(self._queue)
            self._queue.flush()
            while self._copies and _has_ended(self._copies[0]):
                self._copies.popleft()
        return _Marker(event)

    def run_after(self, marker: Marker) -> None:
        with _TryingTo("order two queues"):
            cl.enqueue_barrier(self._queue, wait_for=[cast(_Marker, marker).event])


class _Device(ComputeDevice):
    def __init__(self, info: DeviceInfo, context: cl.Context) -> None:
        self.info = info
        self._context = context
        self._mapping_queue = cl.CommandQueue(context)

    def compile(self, source: Source) -> Program:
        traits = (f"-DIS_CPU={self.info.is_cpu:d}", f"-DHAS_PTX={self.info.compute_capability > 0:d}")
        try:
            with warnings.catch_warnings():
                # Some compilers write to their log even when all is well.
                warnings.simplefilter("ignore", cl.CompilerWarning)
                program = cl.Program(self._context, source.text)
                program.build([*traits, *source.options()], cache_dir=str(cache_folder() / "opencl"))
        except cl.Error as error:
            if _code(error) in _OUT_OF_MEMORY:
                raise _device_error(f"compile {source.name}", _code(error), error) from error
            message = f"OpenCL could not compile {source.name}; update its driver, {self.info.driver}"
            raise CompileError(message, str(error)) from error
        return _Program(program)

    def allocate(self, size: int) -> Buffer:
        if size > self.info.max_allocation_bytes:
            raise OutOfDeviceMemory.wanting(size, self.info.max_allocation_bytes)
        with _TryingTo(f"allocate {size:,} bytes", allocates=True):
            return _Buffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size), size)

    def host_array(self, size: int) -> NDArray[np.uint8]:
        # Mapping a buffer that the driver allocated is OpenCL's way to get pinned memory.
        with _TryingTo("pin host memory", allocates=True):
            pinned = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            # pyopencl's stubs leave out the event that comes with the array.
            map_buffer: Any = cl.enqueue_map_buffer
            array: NDArray[np.uint8] = map_buffer(self._mapping_queue, pinned, access, 0, (size,), np.uint8)[
                0
            ]
        return array

    def free_memory_bytes(self) -> int:
        return self.info.memory_bytes

    def create_queue(self) -> Queue:
        with _TryingTo("create a queue", allocates=True):
            return _Queue(self._context)

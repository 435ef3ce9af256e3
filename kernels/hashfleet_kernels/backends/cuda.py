"""NVIDIA cards through CuPy. NVRTC compiles at run time, so a host needs only its driver."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

import numpy as np
from cuda import pathfinder
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import (
    Argument,
    Buffer,
    CompileError,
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
    pci_address,
)


@contextmanager
def _without_cutensor() -> Iterator[None]:
    """Keep CuPy from looking for cuTENSOR while it is imported.

    On a host with a CUDA toolkit that search loads cuBLAS, which costs each worker 97 MB and is never used.
    """
    load = pathfinder.load_nvidia_dynamic_lib

    def load_others(name: str) -> object:
        if name == "cutensor":
            raise pathfinder.DynamicLibNotFoundError(name)
        return load(name)

    # CuPy's modules may keep the function that they find here, so it loads every other library.
    pathfinder.load_nvidia_dynamic_lib = load_others
    try:
        yield
    finally:
        pathfinder.load_nvidia_dynamic_lib = load


with _without_cutensor():
    import cupy
    from cupy.cuda import runtime

# Each hardware queue takes 7 MB of host memory, and the driver opens 8 unless it is told otherwise. A stop
# word must not share one with the kernels that it overtakes.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")

_DRIVER_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_OUT_OF_MEMORY = 2
_DRIVER_TOO_OLD = 35
_NO_DEVICE = 100
_KERNEL_TIMEOUT_ATTRIBUTE = 17
_MEMORY_BUS_WIDTH_ATTRIBUTE = 37


class _Using:
    """Selects a device, which each thread must do for itself, and converts CUDA's errors to DeviceError."""

    __slots__ = ("_action", "_index")

    def __init__(self, index: int, action: str) -> None:
        self._index = index
        self._action = action

    def __enter__(self) -> None:
        try:
            runtime.setDevice(self._index)
        except _DRIVER_ERRORS as error:
            self.__exit__(None, error, None)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error and isinstance(error, _DRIVER_ERRORS):
            kind = OutOfDeviceMemory if getattr(error, "status", None) == _OUT_OF_MEMORY else DeviceError
            raise kind(f"CUDA could not {self._action}: {error}") from error


def _version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def list_devices() -> list[DeviceInfo]:
    try:
        return [_describe(index) for index in range(runtime.getDeviceCount())]
    except _DRIVER_ERRORS as error:
        if error.status == _NO_DEVICE:
            return []
        if error.status != _DRIVER_TOO_OLD:
            kind = OutOfDeviceMemory if error.status == _OUT_OF_MEMORY else DeviceError
            raise kind(f"CUDA could not list its devices: {error}") from error
        if not (version := runtime.driverGetVersion()):
            raise DeviceError("CUDA found no NVIDIA driver; install one to use NVIDIA cards") from error
        raise DeviceError(
            f"the NVIDIA driver supports only CUDA {_version_text(version)}; "
            "update it, or install hashfleet[cuda12] in place of hashfleet[cuda]"
        ) from error


def _uuid(index: int) -> str | None:
    """Ask the driver for a card's UUID. CuPy reads it as a C string, which a zero byte cuts short."""
    answer = ctypes.create_string_buffer(16)
    failed = ctypes.CDLL("libcuda.so.1").cuDeviceGetUuid(answer, index)
    return None if failed else f"GPU-{UUID(bytes=answer.raw)}"


def _describe(index: int) -> DeviceInfo:
    properties = runtime.getDeviceProperties(index)
    return DeviceInfo(
        language=Language.CUDA,
        index=index,
        model=properties["name"].decode(errors="replace"),
        vendor="nvidia",
        is_cpu=False,
        pci_address=pci_address(properties["pciDomainID"], properties["pciBusID"], properties["pciDeviceID"]),
        uuid=_uuid(index),
        driver=f"CUDA {_version_text(runtime.driverGetVersion())}",
        compute_units=properties["multiProcessorCount"],
        max_group_size=properties["maxThreadsPerBlock"],
        shared_memory_bytes=properties["sharedMemPerBlockOptin"],
        memory_bytes=properties["totalGlobalMem"],
        max_allocation_bytes=properties["totalGlobalMem"],
        compute_capability=properties["major"] * 10 + properties["minor"],
        has_watchdog=bool(runtime.deviceGetAttribute(_KERNEL_TIMEOUT_ATTRIBUTE, index)),
        memory_bus_bits=runtime.deviceGetAttribute(_MEMORY_BUS_WIDTH_ATTRIBUTE, index),
    )


def open_device(info: DeviceInfo) -> ComputeDevice:
    return _Device(info)


@dataclass
class _Buffer(Buffer):
    index: int
    pointer: int
    size: int

    def release(self) -> None:
        pointer, self.pointer = self.pointer, 0
        with _Using(self.index, "free memory"):
            runtime.free(pointer)


@dataclass(frozen=True)
class _Kernel(Kernel):
    function: Any
    dynamic_shared_bytes: int


@dataclass(frozen=True)
class _Program(Program):
    index: int
    module: Any

    def kernel(self, name: str, *, dynamic_shared_bytes: int = 0) -> Kernel:
        with _Using(self.index, f"load kernel {name}"):
            function = self.module.get_function(name)
            if dynamic_shared_bytes:
                function.max_dynamic_shared_size_bytes = dynamic_shared_bytes
        return _Kernel(function, dynamic_shared_bytes)


@dataclass
class _Marker(Marker):
    index: int
    event: Any

    def wait(self, expected_s: float = 0.0) -> None:
        with _Using(self.index, "finish a launch"):
            self.event.synchronize()

    def seconds_since(self, earlier: Marker) -> float:
        with _Using(self.index, "time a launch"):
            return float(cupy.cuda.get_elapsed_time(cast(_Marker, earlier).event, self.event)) / 1000


def _pointer(buffer: Buffer) -> int:
    return cast(_Buffer, buffer).pointer


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _by_value(argument: Argument) -> object:
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, _Buffer):
        return np.uint64(argument.pointer)
    if isinstance(argument, np.ndarray) and argument.size > 1:
        # CuPy passes an array by value only when it has a single element.
        return np.frombuffer(argument.tobytes(), f"V{argument.nbytes}")
    return argument


@dataclass(frozen=True)
class _Queue(Queue):
    index: int
    stream: Any

    def launch(self, kernel: Kernel, groups: int, group_size: int, arguments: Sequence[Argument]) -> None:
        entry = cast(_Kernel, kernel)
        values = tuple(map(_by_value, arguments))
        with _Using(self.index, "launch a kernel"), self.stream:
            entry.function((groups,), (group_size,), values, shared_mem=entry.dynamic_shared_bytes)

    def clear(self, buffer: Buffer, size: int | None = None) -> None:
        with _Using(self.index, "clear memory"):
            runtime.memsetAsync(_pointer(buffer), 0, buffer.size if size is None else size, self.stream.ptr)

    def write(self, buffer: Buffer, source: NDArray[Any]) -> None:
        self._copy(_pointer(buffer), _address(source), source.nbytes, runtime.memcpyHostToDevice)

    def read(self, destination: NDArray[Any], buffer: Buffer) -> None:
        self._copy(_address(destination), _pointer(buffer), destination.nbytes, runtime.memcpyDeviceToHost)

    def _copy(self, destination: int, source: int, size: int, direction: int) -> None:
        with _Using(self.index, "copy memory"):
            runtime.memcpyAsync(destination, source, size, direction, self.stream.ptr)

    def mark(self) -> Marker:
        with _Using(self.index, "record an event"):
            event = cupy.cuda.Event(block=True)
            event.record(self.stream)
        return _Marker(self.index, event)

    def run_after(self, marker: Marker) -> None:
        with _Using(self.index, "order two streams"):
            self.stream.wait_event(cast(_Marker, marker).event)

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Capture the commands as a CUDA graph, which takes one call to launch."""
        with _Using(self.index, "record a graph"):
            self.stream.begin_capture()
            try:
                enqueue()
            finally:
                graph = self.stream.end_capture()

        def replay() -> None:
            with _Using(self.index, "launch a graph"):
                graph.launch(self.stream)

        return replay


class _Device(ComputeDevice):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        # Makes the context now, so that a card that is busy or broken is refused here.
        self.free_memory_bytes()

    def compile(self, source: Source) -> Program:
        module = cupy.RawModule(code=source.text, options=source.options())
        try:
            with _Using(self.info.index, f"load {source.name}"):
                module.compile()
        except (cupy.cuda.compiler.CompileException, OSError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise CompileError(
                f"NVRTC could not compile {source.name} for sm_{self.info.compute_capability} "
                f"(cards older than sm_75 need hashfleet[cuda12]): {cause}",
                str(error),
            ) from error
        return _Program(self.info.index, module)

    def allocate(self, size: int) -> Buffer:
        with _Using(self.info.index, "allocate memory"):
            try:
                return _Buffer(self.info.index, runtime.malloc(size), size)
            except runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                raise OutOfDeviceMemory.wanting(size, self.free_memory_bytes()) from error

    def host_array(self, size: int) -> NDArray[np.uint8]:
        with _Using(self.info.index, "pin host memory"):
            memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0)
        return np.frombuffer(memory, np.uint8, size)

    def free_memory_bytes(self) -> int:
        with _Using(self.info.index, f"use {self.info.model}"):
            return int(runtime.memGetInfo()[0])

    def create_queue(self) -> Queue:
        with _Using(self.info.index, "create a stream"):
            return _Queue(self.info.index, cupy.cuda.Stream(non_blocking=True))

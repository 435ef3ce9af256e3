"""The interface that launch plans program against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from threading import Event
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class DeviceError(Exception):
    """A backend or a device cannot do what was asked. The message is for the operator."""


class OutOfDeviceMemory(DeviceError):
    """The message gives the bytes wanted and the bytes free."""

    @classmethod
    def wanting(cls, wanted: int, free: int) -> Self:
        return cls(f"{wanted:,} bytes of device memory are wanted and {free:,} are free")


class NoDriver(DeviceError):
    """A backend has no driver installed, as opposed to one that fails."""


class CompileError(DeviceError):
    """A compiler failed. The message is one line, and the compiler's own output is kept for the debug log."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
        self.add_note(output)


class Language(StrEnum):
    """The kernel language of a backend, which is also the backend's name."""

    CUDA = "cuda"
    OPENCL = "opencl"


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    """One device as one backend sees it."""

    language: Language
    # The backend's own numbering, which holds only among processes with the same environment.
    index: int
    model: str
    # "nvidia", "amd", "intel" or "other".
    vendor: str
    is_cpu: bool
    # As "0000:0a:00.0". None for a CPU, or where the driver does not tell.
    pci_address: str | None
    # An NVIDIA card's is written as NVML writes it: "GPU-" and then the usual form.
    uuid: str | None
    driver: str
    compute_units: int
    max_group_size: int
    # The most that one group may use, opt-in included.
    shared_memory_bytes: int
    memory_bytes: int
    max_allocation_bytes: int
    # 86 for sm_86; 0 for a card that is not NVIDIA's.
    compute_capability: int = 0
    # Whether the driver limits a kernel's time, as NVIDIA's does while a desktop runs on the card.
    has_watchdog: bool = False
    # Set for the CPU when no OpenCL driver runs it: the C compiler's command, or "" for prebuilt libraries.
    c_compiler: str | None = None
    # 0 where the driver does not tell.
    memory_bus_bits: int = 0
    # With `c_compiler`: how many of the processor's instruction sets are passed over, from its best down.
    skipped_instruction_sets: int = 0


@dataclass(frozen=True, slots=True)
class Source:
    """A program's whole text, and the integer macros that it is compiled with."""

    name: str
    text: str
    defines: Mapping[str, int] = field(default_factory=dict)

    def options(self) -> tuple[str, ...]:
        return tuple(f"-D{name}={value:d}" for name, value in self.defines.items())


class Buffer(ABC):
    """Device memory."""

    size: int

    @abstractmethod
    def release(self) -> None: ...


class Kernel(ABC):  # noqa: B024
    """One entry point of a compiled program."""


class Program(ABC):
    @abstractmethod
    def kernel(self, name: str, *, dynamic_shared_bytes: int = 0) -> Kernel:
        """`dynamic_shared_bytes` sizes CUDA's `extern __shared__`; OpenCL kernels declare theirs."""


# A NumPy scalar is passed by value, and so is an array: as one struct of its bytes.
Argument = Buffer | np.generic | NDArray[Any]


class Marker(ABC):
    """A point in a queue."""

    @abstractmethod
    def wait(self, expected_s: float = 0.0) -> None:
        """Sleep, without spinning, until the queue has passed this point.

        A backend that has to poll does so less when it is told how long that is likely to take.
        """

    def wait_long(self, hurry: Event) -> None:
        """Like `wait`, but a backend that has to poll may be some milliseconds late until `hurry` is set."""
        self.wait()

    @abstractmethod
    def seconds_since(self, earlier: "Marker") -> float:
        """Device time between two markers that have both been passed."""


class Queue(ABC):
    """Commands that run in order. No method waits for the device."""

    @abstractmethod
    def launch(self, kernel: Kernel, groups: int, group_size: int, arguments: Sequence[Argument]) -> None: ...

    @abstractmethod
    def clear(self, buffer: Buffer, size: int | None = None) -> None:
        """Zero the first `size` bytes, or all of them."""

    @abstractmethod
    def write(self, buffer: Buffer, source: NDArray[Any]) -> None:
        """`source` must stay unchanged until a later marker has been passed."""

    @abstractmethod
    def read(self, destination: NDArray[Any], buffer: Buffer) -> None:
        """`destination` comes from `host_array`, and is filled once a later marker has been passed."""

    @abstractmethod
    def mark(self) -> Marker:
        """Also sends all earlier commands to the device."""

    @abstractmethod
    def run_after(self, marker: Marker) -> None:
        """Hold later commands back until another queue has passed `marker`."""

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Return a function that queues what `enqueue` does, at less cost to the host where possible.

        `enqueue` must only launch and clear on this queue, and do the same each time. Nothing is queued yet.
        """
        return enqueue


class ComputeDevice(ABC):
    """An open device."""

    info: DeviceInfo

    @abstractmethod
    def compile(self, source: Source) -> Program:
        """Compiled programs are cached on disk."""

    @abstractmethod
    def allocate(self, size: int) -> Buffer: ...

    @abstractmethod
    def host_array(self, size: int) -> NDArray[np.uint8]:
        """Host memory that a queue can copy to and from without blocking."""

    @abstractmethod
    def free_memory_bytes(self) -> int:
        """The card's whole memory where the backend cannot tell what is free."""

    @abstractmethod
    def create_queue(self) -> Queue: ...

"""The searcher for kernels that hash a run of nonces and report those that meet a target."""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import Argument, Buffer, ComputeDevice, Kernel, Marker, Source
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.search.plan import LAUNCHES_IN_FLIGHT, Hit, Launch, LaunchResult, Searcher, top_64_bits
from hashfleet_kernels.work import Work

HIT_CAPACITY = 1023
# Leaves a 32-bit offset room to step past the end of a launch without wrapping.
MAX_LAUNCH_NONCES = 1 << 31
_WORD_BYTES = 4


def scanning_source(name: str, files: Iterable[Path], defines: Mapping[str, int]) -> Source:
    """`packaged_source`, with scanning.h's `report_hit` ahead of `files`."""
    header = Path(__file__).with_name("scanning.h")
    return packaged_source(name, [header, *files], {**defines, "HIT_CAPACITY": HIT_CAPACITY})


class Scan(NamedTuple):
    """A run of nonces within one extranonce."""

    work: Work
    extranonce: int
    first_nonce: int
    nonces: int
    # The top 64 bits of the target.
    target_top: int


class KernelCall(NamedTuple):
    """The kernel's last parameter, `GLOBAL u32 *hits`, is not among `arguments`."""

    kernel: Kernel
    groups: int
    group_size: int
    arguments: Sequence[Argument]


@dataclass(slots=True)
class _Slot:
    on_device: Buffer
    on_host: NDArray[np.uint32]
    # Most launches find nothing, and leave the counter as they need it.
    counter_is_zero: bool = False


class ScanningSearcher(Searcher):
    """A subclass sets `knobs` and `granularity`, and says which kernel call performs a scan."""

    hit_capacity = HIT_CAPACITY

    def __init__(self, algorithm: Algorithm, device: ComputeDevice, *, profile: bool = False) -> None:
        self._algorithm = algorithm
        self._profile = profile
        self.queue = device.create_queue()
        size = (1 + HIT_CAPACITY) * _WORD_BYTES
        self._slots = [
            _Slot(device.allocate(size), device.host_array(size).view(np.uint32))
            for _ in range(LAUNCHES_IN_FLIGHT)
        ]
        self._free_slots = deque(self._slots)
        # The nonces and seconds of the launch that ended last, and when its end was seen.
        self._last_nonces, self._last_s, self._last_ended_at = 1, 0.0, 0.0

    @abstractmethod
    def kernel_call(self, scan: Scan) -> KernelCall:
        """The call must report exactly the hits among the scan's nonces, however few those are."""

    @abstractmethod
    def nonce_bytes(self, work: Work, nonce: int) -> bytes:
        """What the kernel puts in `work.nonce` for an extranonce's try number `nonce`."""

    def submit(self, work: Work, first: int, count: int, target: int) -> Launch:
        per_extranonce = self._algorithm.nonces_per_extranonce
        extranonce, first_nonce = divmod(first, per_extranonce)
        count = min(count, per_extranonce - first_nonce, MAX_LAUNCH_NONCES)
        scan = Scan(work, extranonce, first_nonce, count, top_64_bits(self._algorithm, target))
        call = self.kernel_call(scan)
        slot = self._free_slots.popleft()
        start = self.queue.mark()
        if not slot.counter_is_zero:
            self.queue.clear(slot.on_device, _WORD_BYTES)
        self.queue.launch(call.kernel, call.groups, call.group_size, [*call.arguments, slot.on_device])
        self.queue.read(slot.on_host, slot.on_device)
        return _ScanLaunch(count, self, scan, slot, start, self.queue.mark(), time.monotonic())

    def close(self) -> None:
        try:
            self.queue.mark().wait()
        finally:
            for slot in self._slots:
                slot.on_device.release()

    def _finish(self, launch: "_ScanLaunch") -> LaunchResult:
        launch.end.wait(self._time_left_s(launch))
        device_s = launch.end.seconds_since(launch.start)
        self._last_nonces, self._last_s, self._last_ended_at = launch.count, device_s, time.monotonic()
        found = int(launch.slot.on_host[0])
        offsets = sorted(launch.slot.on_host[1 : 1 + found].tolist()) if found else []
        launch.slot.counter_is_zero = not found
        self._free_slots.append(launch.slot)
        return LaunchResult(
            hits=[self._hit(launch.scan, offset) for offset in offsets],
            work_done=launch.count,
            positions_done=launch.count,
            device_s=device_s,
            hits_lost=found - len(offsets),
            kernel_s={"search": device_s} if self._profile else {},
        )

    def _time_left_s(self, launch: "_ScanLaunch") -> float:
        """Errs on the short side: a small launch's time is mostly overhead, so it is never scaled up."""
        duration_s = self._last_s * min(launch.count / self._last_nonces, 1.0)
        return max(launch.submitted_at, self._last_ended_at) + duration_s - time.monotonic()

    def _hit(self, scan: Scan, offset: int) -> Hit:
        per_extranonce = self._algorithm.nonces_per_extranonce
        # A faulty device may report any offset. Kept within the extranonce, it is simply a wrong hit.
        nonce = (scan.first_nonce + offset) % per_extranonce
        return Hit(scan.extranonce * per_extranonce + nonce, self.nonce_bytes(scan.work, nonce))


@dataclass
class _ScanLaunch(Launch):
    count: int
    searcher: ScanningSearcher
    scan: Scan
    slot: _Slot
    start: Marker
    end: Marker
    submitted_at: float

    def wait(self) -> LaunchResult:
        return self.searcher._finish(self)

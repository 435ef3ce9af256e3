"""The searcher for kernels that hash a run of nonces and report those that meet a target."""

import time
from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import Argument, Buffer, ComputeDevice, Kernel, Marker, Program, Source
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.search.plan import (
    LAUNCHES_IN_FLIGHT,
    Hit,
    Launch,
    LaunchResult,
    Searcher,
    Slicing,
    top_64_bits,
)
from hashfleet_kernels.search.stopping import STOP_BYTES, Stop, StopWord
from hashfleet_kernels.work import Work

HIT_CAPACITY = 1023
# Leaves a 32-bit offset room to step past the end of a launch without wrapping.
MAX_LAUNCH_NONCES = 1 << 31
_WORD_BYTES = 4
_MOST_SLICES = 256
# The words of a kernel's `hits`. The first counts every hit, and up to HIT_CAPACITY offsets follow it. Then
# come whether the launch is stopped, how many slices have begun, and the count of hits as each one began.
_STOPPED_WORD = 1 + HIT_CAPACITY
_SLICES_WORD = _STOPPED_WORD + 1
_FIRST_SLICE_WORD = _SLICES_WORD + 1
_HITS_BYTES = (_FIRST_SLICE_WORD + _MOST_SLICES) * _WORD_BYTES


def scanning_source(name: str, files: Iterable[Path], defines: Mapping[str, int]) -> Source:
    """`packaged_source`, with scanning.h ahead of `files`."""
    header = Path(__file__).with_name("scanning.h")
    words = {
        "HIT_CAPACITY": HIT_CAPACITY,
        "STOPPED_WORD": _STOPPED_WORD,
        "SLICES_WORD": _SLICES_WORD,
        "FIRST_SLICE_WORD": _FIRST_SLICE_WORD,
    }
    return packaged_source(name, [header, *files], {**defines, **words})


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
    """The memory of one launch in flight."""

    on_device: Buffer
    on_host: NDArray[np.uint32]
    stop: StopWord
    # Most short launches find nothing, and leave `on_device` as the next one needs it.
    is_clear: bool = False
    # The recorded launches of `begin_slice`, by `Slicing.ends_at_hit`.
    slice_starts: dict[bool, Callable[[], None]] = field(default_factory=dict)


class ScanningSearcher(Searcher):
    """A subclass sets `knobs` and `granularity`, and says which kernel call performs a scan.

    If its kernels return when `launch_is_stopped`, it passes their `program`, and launches can be sliced.
    """

    hit_capacity = HIT_CAPACITY

    def __init__(
        self,
        algorithm: Algorithm,
        device: ComputeDevice,
        *,
        profile: bool = False,
        program: Program | None = None,
    ) -> None:
        self._algorithm = algorithm
        self._profile = profile
        self._begin_slice = program.kernel("begin_slice") if program else None
        self.can_slice = self.can_end_at_hit = program is not None
        self.queue = device.create_queue()
        stop_queue = device.create_queue()
        self._slots = [
            _Slot(
                device.allocate(_HITS_BYTES),
                device.host_array(_HITS_BYTES).view(np.uint32),
                StopWord(device, stop_queue, device.allocate(STOP_BYTES)),
            )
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
        return self._launch([self._scan(work, first, count, target)], None)

    def submit_sliced(self, work: Work, first: int, count: int, target: int, slicing: Slicing) -> Launch:
        if not self.can_slice:
            return self.submit(work, first, count, target)
        scans: list[Scan] = []
        end = first + count
        while first < end and len(scans) < _MOST_SLICES:
            scans.append(self._scan(work, first, min(end - first, slicing.positions), target))
            first += scans[-1].nonces
        return self._launch(scans, slicing)

    def close(self) -> None:
        try:
            self.queue.mark().wait()
            for slot in self._slots:
                slot.stop.release()
        finally:
            for slot in self._slots:
                slot.on_device.release()
                slot.stop.buffer.release()

    def _scan(self, work: Work, first: int, count: int, target: int) -> Scan:
        """Return as many of these positions as one kernel call can take."""
        per_extranonce = self._algorithm.nonces_per_extranonce
        extranonce, first_nonce = divmod(first, per_extranonce)
        count = min(count, per_extranonce - first_nonce, MAX_LAUNCH_NONCES)
        return Scan(work, extranonce, first_nonce, count, top_64_bits(self._algorithm, target))

    def _launch(self, scans: Sequence[Scan], slicing: Slicing | None) -> Launch:
        # Work that a subclass refuses must not cost a slot.
        call = self.kernel_call(scans[0])
        queue, slot = self.queue, self._free_slots.popleft()
        start = queue.mark()
        if not slot.is_clear:
            queue.clear(slot.on_device)
        for number, scan in enumerate(scans):
            call = self.kernel_call(scan) if number else call
            if slicing:
                self._start_slice(slot, slicing.ends_at_hit)
            queue.launch(call.kernel, call.groups, call.group_size, [*call.arguments, slot.on_device])
        queue.read(slot.on_host, slot.on_device)
        count = sum(scan.nonces for scan in scans)
        launch = _ScanLaunch(count, self, scans, bool(slicing), slot, start, queue.mark(), time.monotonic())
        if slicing:
            slot.stop.assign(launch)
        return launch

    def _start_slice(self, slot: _Slot, ends_at_hit: bool) -> None:
        """Queue `begin_slice`. Replaying it costs the host a fraction of launching it anew."""
        if ends_at_hit not in slot.slice_starts:
            assert self._begin_slice
            arguments = slot.stop.buffer, np.uint32(ends_at_hit), slot.on_device
            launch = partial(self.queue.launch, self._begin_slice, 1, 1, arguments)
            slot.slice_starts[ends_at_hit] = self.queue.record(launch)
        slot.slice_starts[ends_at_hit]()

    def _finish(self, launch: "_ScanLaunch") -> LaunchResult:
        slot, words = launch.slot, launch.slot.on_host
        if launch.is_sliced:
            launch.end.wait_long(slot.stop.is_requested)
        else:
            launch.end.wait(self._time_left_s(launch))
        device_s = launch.end.seconds_since(launch.start)
        self._last_nonces, self._last_s, self._last_ended_at = launch.count, device_s, time.monotonic()
        searched = launch.scans[: words[_SLICES_WORD]] if launch.is_sliced else launch.scans
        hits_before = words[_FIRST_SLICE_WORD : _FIRST_SLICE_WORD + len(searched)].tolist()
        found = int(words[0])
        hits = [
            self._hit(launch.scans[max(bisect_right(hits_before, number) - 1, 0)], offset)
            for number, offset in enumerate(words[1 : 1 + min(found, HIT_CAPACITY)].tolist())
        ]
        slot.is_clear = not (found or launch.is_sliced)
        slot.stop.release()
        self._free_slots.append(slot)
        nonces = sum(scan.nonces for scan in searched)
        return LaunchResult(
            hits=sorted(hits, key=lambda hit: hit.position),
            work_done=nonces,
            positions_done=nonces,
            device_s=device_s,
            hits_lost=found - len(hits),
            kernel_s={"search": device_s} if self._profile else {},
        )

    def _time_left_s(self, launch: "_ScanLaunch") -> float:
        """Estimate the wait. A small launch's time is mostly overhead, so it is never scaled up."""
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
    # One for each slice.
    scans: Sequence[Scan]
    is_sliced: bool
    slot: _Slot
    start: Marker
    end: Marker
    submitted_at: float

    def wait(self) -> LaunchResult:
        return self.searcher._finish(self)

    def cut_short(self) -> None:
        self.slot.stop.request(self, Stop.AFTER_SLICE)

    def abandon(self) -> None:
        self.cut_short()

"""Launches of the solver: headers go in, and the solutions that meet a target come out."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from math import ceil

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import Buffer, ComputeDevice, DeviceError, Kernel, Marker
from hashfleet_kernels.equihash.algorithm import Equihash
from hashfleet_kernels.equihash.fitting import fit_layout, reserve_mb
from hashfleet_kernels.equihash.knobs import MOST_NONCES_IN_LAUNCH
from hashfleet_kernels.equihash.layout import WORD_BYTES
from hashfleet_kernels.equihash.reference import PERSONALIZATION_BYTES
from hashfleet_kernels.equihash.results import Word, record_room, result_words
from hashfleet_kernels.equihash.shares import (
    SHARE_GROUP_SIZE,
    header_stride,
    hit_words,
    read_hits,
    shares_source,
)
from hashfleet_kernels.equihash.solver import Order, Solver
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.search.plan import (
    LAUNCHES_IN_FLIGHT,
    Launch,
    LaunchResult,
    Searcher,
    Slicing,
    top_64_bits,
)
from hashfleet_kernels.search.stopping import STOP_BYTES, Stop, StopWord
from hashfleet_kernels.work import Work

MOST_HEADER_BYTES = 256
_MOST_NONCES_IN_SLICED_LAUNCH = 512
_RECORD_ROOM = record_room(_MOST_NONCES_IN_SLICED_LAUNCH)
_TOTALS_BYTES = WORD_BYTES * Word.FIRST_RECORD


@dataclass
class _Slot:
    """What each launch in flight has of its own. They share all else, since they run in turn."""

    headers: NDArray[np.uint8]
    totals: NDArray[np.uint32]
    hits: NDArray[np.uint32]
    stop: StopWord
    # Whole batches that the queue has recorded, by header length, personalisation and first nonce.
    batches: dict[tuple[int, bytes, int], Callable[[], None]] = field(default_factory=dict)


@dataclass
class _Launch(Launch):
    count: int
    searcher: "EquihashSearcher"
    first: int
    work: Work
    target: int
    hit_room: int
    is_sliced: bool
    order: Order
    slot: _Slot
    start: Marker
    end: Marker

    def wait(self) -> LaunchResult:
        return self.searcher._finish(self)

    def cut_short(self) -> None:
        if self.is_sliced:
            self.slot.stop.request(self, Stop.AFTER_SLICE)

    def abandon(self) -> None:
        self.slot.stop.request(self, Stop.AT_ONCE)


class EquihashSearcher(Searcher):
    """A slice is one batch. A launch never ends at a hit, since hits are picked out after its last batch."""

    hit_capacity = record_room(MOST_NONCES_IN_LAUNCH)
    can_slice = True

    def __init__(
        self, algorithm: Equihash, device: ComputeDevice, knobs: KnobValues, *, profile: bool
    ) -> None:
        self._algorithm = algorithm
        self._parameters = algorithm.parameters
        self._device = device
        self._profile = profile
        layout = fit_layout(self._parameters, device.info, device.free_memory_bytes(), knobs)
        self.knobs = {"reserve_memory_mb": reserve_mb(device.info, knobs), **layout.knobs}
        self.granularity = layout.batch
        self._selectors_by_header_bytes: dict[int, Kernel] = {}
        self._buffers = ExitStack()
        with self._buffers:
            self._solver = Solver(device, layout, self._allocate, profile=profile)
            self._compile_for(algorithm.header_bytes)
            self._headers = self._allocate(_MOST_NONCES_IN_SLICED_LAUNCH * MOST_HEADER_BYTES)
            self._results = self._allocate(WORD_BYTES * result_words(self._parameters, _RECORD_ROOM))
            self._hits = self._allocate(WORD_BYTES * hit_words(self._parameters, self.hit_capacity))
            stop_queue = device.create_queue()
            self._slots = [
                _Slot(
                    device.host_array(self._headers.size),
                    device.host_array(_TOTALS_BYTES).view(np.uint32),
                    device.host_array(self._hits.size).view(np.uint32),
                    StopWord(device, stop_queue, self._allocate(STOP_BYTES)),
                )
                for _ in range(LAUNCHES_IN_FLIGHT)
            ]
            self._free_slots = deque(self._slots)
            # Only a failure above releases the buffers here.
            self._buffers = self._buffers.pop_all()

    def submit(self, work: Work, first: int, count: int, target: int) -> Launch:
        return self._launch(work, first, min(count, MOST_NONCES_IN_LAUNCH), target, is_sliced=False)

    def submit_sliced(self, work: Work, first: int, count: int, target: int, slicing: Slicing) -> Launch:
        most = _MOST_NONCES_IN_SLICED_LAUNCH // self.granularity * self.granularity
        return self._launch(work, first, min(count, most), target, is_sliced=True)

    def close(self) -> None:
        with self._buffers:
            self._solver.queue.mark().wait()
            for slot in self._slots:
                slot.stop.release()
                slot.batches.clear()

    def _allocate(self, size: int) -> Buffer:
        buffer = self._device.allocate(size)
        self._buffers.callback(buffer.release)
        return buffer

    def _compile_for(self, header_bytes: int) -> Kernel:
        """Compile the kernels that depend on a header's length, and return `select_hits`."""
        if header_bytes not in self._selectors_by_header_bytes:
            self._solver.leaves_kernel(header_bytes)
            program = self._device.compile(shares_source(self._parameters, header_bytes))
            self._selectors_by_header_bytes[header_bytes] = program.kernel("select_hits")
        return self._selectors_by_header_bytes[header_bytes]

    def _launch(self, work: Work, first: int, count: int, target: int, *, is_sliced: bool) -> Launch:
        _check_work(work)
        header_bytes = len(work.header)
        select_hits = self._compile_for(header_bytes)
        padded = _padded_headers(work, first, count)
        queue, slot = self._solver.queue, self._free_slots.popleft()
        slot.headers[: len(padded)] = padded
        order = Order(
            nonces=count,
            headers=self._headers,
            header_bytes=header_bytes,
            personalization=work.personalization,
            results=self._results,
            record_room=_RECORD_ROOM,
            stop=slot.stop.buffer,
        )
        start = queue.mark()
        queue.write(self._headers, slot.headers[: len(padded)])
        queue.clear(self._results, _TOTALS_BYTES)
        self._enqueue_batches(order, slot)
        hit_room = self._enqueue_selection(select_hits, count, target, slot)
        end = queue.mark()
        launch = _Launch(count, self, first, work, target, hit_room, is_sliced, order, slot, start, end)
        slot.stop.assign(launch)
        return launch

    def _enqueue_batches(self, order: Order, slot: _Slot) -> None:
        """Queuing each batch's dozen kernels anew would take the host several percent of a core."""
        for first in range(0, order.nonces, self.granularity):
            nonces = min(self.granularity, order.nonces - first)
            enqueue: Callable[[], None] = partial(self._solver.enqueue_batch, order, first, nonces)
            if nonces == self.granularity and not self._profile:
                key = (order.header_bytes, order.personalization, first)
                if key not in slot.batches:
                    slot.batches[key] = self._solver.queue.record(enqueue)
                enqueue = slot.batches[key]
            enqueue()

    def _enqueue_selection(self, select_hits: Kernel, nonces: int, target: int, slot: _Slot) -> int:
        """Queue the choice of hits and their copy to the host. Return how many there is room for."""
        queue = self._solver.queue
        # Only the room that this target is likely to need is copied, since a riser carries little.
        hit_room = min(record_room(ceil(nonces / self._algorithm.work_at(target))), self.hit_capacity)
        arguments = (
            self._results,
            np.uint32(record_room(nonces)),
            self._headers,
            np.uint32(nonces - 1),
            np.uint64(top_64_bits(self._algorithm, target)),
            self._hits,
            np.uint32(hit_room),
        )
        queue.clear(self._hits, WORD_BYTES)
        queue.launch(select_hits, ceil(record_room(nonces) / SHARE_GROUP_SIZE), SHARE_GROUP_SIZE, arguments)
        queue.read(slot.totals, self._results)
        queue.read(slot.hits[: hit_words(self._parameters, hit_room)], self._hits)
        return hit_room

    def _finish(self, launch: _Launch) -> LaunchResult:
        slot = launch.slot
        if launch.is_sliced:
            launch.end.wait_long(slot.stop.is_requested)
        else:
            launch.end.wait()
        slot.stop.release()
        self._free_slots.append(slot)
        solutions, hits = int(slot.totals[Word.SOLUTIONS]), int(slot.hits[0])
        judged, returned = min(solutions, record_room(launch.count)), min(hits, launch.hit_room)
        words = slot.hits[1 : hit_words(self._parameters, returned)]
        positions = range(launch.first, launch.first + launch.count)
        kernel_s: dict[str, float] = defaultdict(float)
        for name, start, end in launch.order.timings:
            kernel_s[name] += end.seconds_since(start)
        return LaunchResult(
            hits=read_hits(self._parameters, words, launch.work, positions, launch.target),
            work_done=judged,
            positions_done=int(slot.totals[Word.NONCES_DONE]),
            device_s=launch.end.seconds_since(launch.start),
            hits_lost=solutions - judged + hits - returned,
            rows_dropped=int(slot.totals[Word.ROWS_DROPPED]),
            kernel_s=dict(kernel_s),
        )


def _padded_headers(work: Work, first: int, count: int) -> NDArray[np.uint8]:
    """Return the headers of a launch as the kernels read them."""
    offset, size = work.extranonce
    before = work.header[:offset]
    after = work.header.ljust(header_stride(len(work.header)), b"\0")[offset + size :]
    extranonces = [position.to_bytes(size) for position in range(first, first + count)]
    return np.frombuffer(before + (after + before).join(extranonces) + after, np.uint8)


def _check_work(work: Work) -> None:
    if len(work.header) > MOST_HEADER_BYTES:
        raise DeviceError(
            f"the header has {len(work.header)} bytes; the solver takes up to {MOST_HEADER_BYTES}"
        )
    if len(work.personalization) != PERSONALIZATION_BYTES:
        raise DeviceError(
            f"a personalisation has {PERSONALIZATION_BYTES} bytes, not {len(work.personalization)}"
        )

"""Launches of the solver: headers go in, and the solutions that meet a target come out."""

import threading
from collections import defaultdict, deque
from contextlib import ExitStack
from dataclasses import dataclass, fields
from itertools import count as count_from
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import Buffer, ComputeDevice, DeviceError, Marker
from hashfleet_kernels.equihash.algorithm import Equihash
from hashfleet_kernels.equihash.encoding import encode_indices
from hashfleet_kernels.equihash.fitting import fit_layout, reserve_mb
from hashfleet_kernels.equihash.knobs import MOST_NONCES_IN_LAUNCH
from hashfleet_kernels.equihash.layout import WORD_BYTES
from hashfleet_kernels.equihash.reference import PERSONALIZATION_BYTES, share_hash
from hashfleet_kernels.equihash.results import Word, record_room, record_words, result_words
from hashfleet_kernels.equihash.solver import Order, Solver
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.search.plan import LAUNCHES_IN_FLIGHT, Hit, Launch, LaunchResult, Searcher
from hashfleet_kernels.work import Work

MOST_HEADER_BYTES = 256
# The kernel reads a header as 64-bit words.
_HEADER_ALIGNMENT = 8


class _Mirrored(NamedTuple):
    on_device: Buffer
    on_host: NDArray[np.uint8]


class _Slot(NamedTuple):
    """The memory of one launch in flight."""

    headers: _Mirrored
    results: _Mirrored
    abandoned_serial: _Mirrored


@dataclass
class _Launch(Launch):
    count: int
    searcher: "EquihashSearcher"
    first: int
    headers: list[bytes]
    target: int
    order: Order
    slot: _Slot
    start: Marker
    end: Marker
    is_running: bool = True

    def wait(self) -> LaunchResult:
        return self.searcher._finish(self)

    def abandon(self) -> None:
        self.searcher._abandon(self)


class EquihashSearcher(Searcher):
    hit_capacity = record_room(MOST_NONCES_IN_LAUNCH)

    def __init__(
        self, algorithm: Equihash, device: ComputeDevice, knobs: KnobValues, *, profile: bool
    ) -> None:
        self._parameters = algorithm.parameters
        self._device = device
        layout = fit_layout(self._parameters, device.info, device.free_memory_bytes(), knobs)
        chosen = {field.name: getattr(layout, field.name) for field in fields(layout)[1:]}
        self.knobs = {"reserve_memory_mb": reserve_mb(device.info, knobs), **chosen}
        self.granularity = layout.batch
        self._serials = count_from(1)
        # Abandoning has its own queue, to overtake the kernels, and may come from another thread.
        self._abandon_queue = device.create_queue()
        self._abandon_lock = threading.Lock()
        self._is_open = True
        self._buffers = ExitStack()
        with self._buffers:
            self._solver = Solver(device, layout, self._allocate, profile=profile)
            self._solver.leaves_kernel(algorithm.header_bytes)
            self._free_slots = deque(self._new_slot() for _ in range(LAUNCHES_IN_FLIGHT))
            self._abandon_queue.mark().wait()
            # Only a failure above releases the buffers here.
            self._buffers = self._buffers.pop_all()

    def submit(self, work: Work, first: int, count: int, target: int) -> Launch:
        _check_work(work)
        self._solver.leaves_kernel(len(work.header))
        count = min(count, MOST_NONCES_IN_LAUNCH)
        headers = [work.header_for(position) for position in range(first, first + count)]
        padding = bytes(-len(work.header) % _HEADER_ALIGNMENT)
        padded = np.frombuffer(padding.join([*headers, b""]), np.uint8)
        slot = self._free_slots.popleft()
        slot.headers.on_host[: len(padded)] = padded
        order = Order(
            nonces=count,
            headers=slot.headers.on_device,
            header_bytes=len(work.header),
            personalization=work.personalization,
            results=slot.results.on_device,
            record_room=record_room(count),
            serial=next(self._serials),
            abandoned_serial=slot.abandoned_serial.on_device,
        )
        queue = self._solver.queue
        start = queue.mark()
        queue.write(order.headers, slot.headers.on_host)
        queue.clear(order.results, WORD_BYTES * Word.FIRST_RECORD)
        self._solver.enqueue(order)
        result_bytes = WORD_BYTES * result_words(self._parameters, order.record_room)
        queue.read(slot.results.on_host[:result_bytes], order.results)
        return _Launch(count, self, first, headers, target, order, slot, start, queue.mark())

    def close(self) -> None:
        with self._abandon_lock:
            self._is_open = False
        with self._buffers:
            self._solver.queue.mark().wait()
            self._abandon_queue.mark().wait()

    def _allocate(self, size: int) -> Buffer:
        buffer = self._device.allocate(size)
        self._buffers.callback(buffer.release)
        return buffer

    def _new_slot(self) -> _Slot:
        sizes = (
            MOST_NONCES_IN_LAUNCH * MOST_HEADER_BYTES,
            WORD_BYTES * result_words(self._parameters, self.hit_capacity),
            np.uint64().nbytes,
        )
        slot = _Slot(*(_Mirrored(self._allocate(size), self._device.host_array(size)) for size in sizes))
        self._abandon_queue.clear(slot.abandoned_serial.on_device)
        return slot

    def _abandon(self, launch: _Launch) -> None:
        # A finished launch's slot may have passed to another, whose word must not be overwritten.
        with self._abandon_lock:
            if launch.is_running and self._is_open:
                launch.is_running = False
                on_device, on_host = launch.slot.abandoned_serial
                on_host.view(np.uint64)[0] = launch.order.serial
                self._abandon_queue.write(on_device, on_host)
                self._abandon_queue.mark()

    def _finish(self, launch: _Launch) -> LaunchResult:
        launch.end.wait()
        with self._abandon_lock:
            launch.is_running = False
        self._free_slots.append(launch.slot)
        words = launch.slot.results.on_host.view(np.uint32)
        found = int(words[Word.SOLUTIONS])
        recorded = min(found, launch.order.record_room)
        records = words[Word.FIRST_RECORD : result_words(self._parameters, recorded)]
        kernel_s: dict[str, float] = defaultdict(float)
        for name, start, end in launch.order.timings:
            kernel_s[name] += end.seconds_since(start)
        return LaunchResult(
            hits=self._hits(launch, records.reshape(-1, record_words(self._parameters))),
            work_done=recorded,
            positions_done=int(words[Word.NONCES_DONE]),
            device_s=launch.end.seconds_since(launch.start),
            hits_lost=found - recorded,
            rows_dropped=int(words[Word.ROWS_DROPPED]),
            kernel_s=dict(kernel_s),
        )

    def _hits(self, launch: _Launch, records: NDArray[np.uint32]) -> list[Hit]:
        hits = []
        for record in records:
            # A faulty device may report any nonce. Kept within the launch, it is simply a wrong hit.
            nonce = int(record[0]) % launch.count
            solution = encode_indices(self._parameters, record[1:])
            if share_hash(launch.headers[nonce], solution) <= launch.target:
                hits.append(Hit(launch.first + nonce, b"", solution))
        return sorted(hits, key=lambda hit: (hit.position, hit.solution))


def _check_work(work: Work) -> None:
    if len(work.header) > MOST_HEADER_BYTES:
        raise DeviceError(
            f"the header has {len(work.header)} bytes; the solver takes up to {MOST_HEADER_BYTES}"
        )
    if len(work.personalization) != PERSONALIZATION_BYTES:
        raise DeviceError(
            f"a personalisation has {PERSONALIZATION_BYTES} bytes, not {len(work.personalization)}"
        )

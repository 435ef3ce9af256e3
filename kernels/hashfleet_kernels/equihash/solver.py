"""The tables on a device, and the order in which the kernels fill them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil

import numpy as np

from hashfleet_kernels.backends.base import Argument, Buffer, ComputeDevice, Kernel, Marker
from hashfleet_kernels.equihash.layout import WORD_BYTES, Layout
from hashfleet_kernels.equihash.sources import LEAF_GROUP_SIZE, leaves_source, rounds_source

# Few enough that a thread's midstate serves many digests, and a multiple of those that run at once.
_LEAF_GROUPS_PER_UNIT = 20


@dataclass(frozen=True)
class Order:
    """One launch, as its kernels see it."""

    nonces: int
    headers: Buffer
    header_bytes: int
    personalization: bytes
    results: Buffer
    record_room: int
    # The launch's stop word; see launch.h.
    stop: Buffer
    # With profiling, each kernel's name and the markers around it.
    timings: list[tuple[str, Marker, Marker]] = field(default_factory=list)


class Solver:
    def __init__(
        self, device: ComputeDevice, layout: Layout, allocate: Callable[[int], Buffer], *, profile: bool
    ) -> None:
        self._device = device
        self._layout = layout
        self._profile = profile
        program = device.compile(rounds_source(layout))
        scratch_bytes = {
            f"round_{table.number + 1}": WORD_BYTES * layout.scratch_words(table) for table in layout.tables
        }
        self._rounds = {
            name: program.kernel(name, dynamic_shared_bytes=size) for name, size in scratch_bytes.items()
        }
        self._solutions = program.kernel("solutions")
        self._begin_batch = program.kernel("begin_batch")
        self._leaves_by_header_bytes: dict[int, Kernel] = {}

        buffers = [allocate(size) for size in layout.buffer_bytes]
        self._rows = [buffers[number] for number in layout.buffer_numbers]
        self._counters = allocate(WORD_BYTES * layout.counter_words)
        self._candidates = allocate(WORD_BYTES * layout.candidate_words)
        self.queue = device.create_queue()

    def leaves_kernel(self, header_bytes: int) -> Kernel:
        """Compiled for each header length, so that the zeros that pad the message cost nothing."""
        if header_bytes not in self._leaves_by_header_bytes:
            program = self._device.compile(leaves_source(self._layout, header_bytes))
            self._leaves_by_header_bytes[header_bytes] = program.kernel("leaves")
        return self._leaves_by_header_bytes[header_bytes]

    def enqueue(self, order: Order) -> None:
        for first in range(0, order.nonces, self._layout.batch):
            self.enqueue_batch(order, first, min(self._layout.batch, order.nonces - first))

    def enqueue_batch(self, order: Order, first: int, nonces: int) -> None:
        """Queue one batch. It only clears and launches, so that the queue can record it."""
        self.queue.launch(self._begin_batch, 1, 1, [order.stop])
        self.queue.clear(self._counters)
        self._hash_leaves(order, first, nonces)
        self._run_rounds(order, nonces)
        self._read_out(order, first, nonces)

    def _hash_leaves(self, order: Order, first: int, nonces: int) -> None:
        parameters = self._layout.parameters
        groups = self._device.info.compute_units * _LEAF_GROUPS_PER_UNIT
        digests = parameters.leaf_count / parameters.leaves_per_digest
        groups_each = min(ceil(groups / nonces), ceil(digests / LEAF_GROUP_SIZE))
        arguments = (
            order.headers,
            np.uint32(first),
            np.uint32(groups_each),
            np.uint64(int.from_bytes(order.personalization, "little")),
            self._rows[0],
            self._counters,
        )
        kernel = self.leaves_kernel(order.header_bytes)
        self._launch(order, "leaves", kernel, (nonces * groups_each, LEAF_GROUP_SIZE), arguments)

    def _run_rounds(self, order: Order, nonces: int) -> None:
        grid = (nonces * self._layout.buckets, self._layout.group_size)
        steps = pairwise([*self._rows, self._candidates])
        for (name, kernel), (source, destination) in zip(self._rounds.items(), steps, strict=True):
            self._launch(order, name, kernel, grid, (order.results, self._counters, source, destination))

    def _read_out(self, order: Order, first: int, nonces: int) -> None:
        groups_each = self._device.info.compute_units
        arguments: Sequence[Argument] = (
            order.results,
            np.uint32(order.record_room),
            np.uint32(first),
            np.uint32(groups_each),
            self._counters,
            self._candidates,
            *(self._rows[table.number] for table in self._layout.tables[::-1] if table.is_kept),
        )
        grid = (nonces * groups_each, self._layout.solution_group_size)
        self._launch(order, "solutions", self._solutions, grid, arguments)

    def _launch(
        self, order: Order, name: str, kernel: Kernel, grid: tuple[int, int], arguments: Sequence[Argument]
    ) -> None:
        start = self.queue.mark() if self._profile else None
        self.queue.launch(kernel, *grid, (order.stop, *arguments))
        if start:
            order.timings.append((name, start, self.queue.mark()))

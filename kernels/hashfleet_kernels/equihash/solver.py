"""The tables on a device, and the order in which the kernels fill them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from hashfleet_kernels.backends.base import Argument, Buffer, ComputeDevice, Kernel, Marker, Queue
from hashfleet_kernels.equihash.layout import WORD_BYTES, Layout
from hashfleet_kernels.equihash.sources import (
    LEAF_GROUP_SIZE,
    SOLUTION_GROUP_SIZE,
    leaves_source,
    rounds_source,
)

# With the card to itself, hashing runs this many groups on each compute unit.
_LEAF_GROUPS_PER_UNIT = 16


@dataclass(frozen=True)
class Order:
    """One launch, as its kernels see it."""

    nonces: int
    headers: Buffer
    header_bytes: int
    personalization: bytes
    results: Buffer
    record_room: int
    # The kernels stop once `abandoned_serial` holds `serial`.
    serial: int
    abandoned_serial: Buffer
    # With profiling, each kernel's name and the markers around it.
    timings: list[tuple[str, Marker, Marker]] = field(default_factory=list)


class Solver:
    """An order's headers are written on `leaf_queue`, and its results cleared and read on `queue`."""

    def __init__(
        self, device: ComputeDevice, layout: Layout, allocate: Callable[[int], Buffer], *, profile: bool
    ) -> None:
        self._device = device
        self._layout = layout
        self._profile = profile
        program = device.compile(rounds_source(layout))
        self._rounds = [
            program.kernel(
                f"round_{table.number + 1}", dynamic_shared_bytes=WORD_BYTES * layout.scratch_words(table)
            )
            for table in layout.tables
        ]
        self._solutions = program.kernel("solutions")
        self._leaves_by_header_bytes: dict[int, Kernel] = {}

        buffers = [allocate(size) for size in layout.buffer_bytes]
        self._rows = [buffers[number] for number in layout.buffer_numbers]
        self._leaf_counters = allocate(WORD_BYTES * layout.leaf_counter_words)
        self._round_counters = allocate(WORD_BYTES * layout.round_counter_words)
        self._candidates = allocate(WORD_BYTES * layout.candidate_words)
        self.queue = device.create_queue()
        self.leaf_queue = device.create_queue() if layout.overlap else self.queue

    def leaves_kernel(self, header_bytes: int) -> Kernel:
        """Compiled for each header length, so that the zeros that pad the message cost nothing."""
        if header_bytes not in self._leaves_by_header_bytes:
            program = self._device.compile(leaves_source(self._layout, header_bytes))
            self._leaves_by_header_bytes[header_bytes] = program.kernel("leaves")
        return self._leaves_by_header_bytes[header_bytes]

    def enqueue(self, order: Order) -> None:
        for first in range(0, order.nonces, self._layout.batch):
            nonces = min(self._layout.batch, order.nonces - first)
            self._hash_leaves(order, first, nonces)
            self._hand_over(self.leaf_queue, self.queue)
            self.queue.clear(self._round_counters)
            self._run_round(order, 1, nonces)
            # Table 0 is dead now, so the next batch's leaves may be hashed during the other rounds.
            self._hand_over(self.queue, self.leaf_queue)
            for number in range(2, self._layout.parameters.k + 1):
                self._run_round(order, number, nonces)
            self._read_out(order, first, nonces)

    def _hand_over(self, finishing: Queue, waiting: Queue) -> None:
        if finishing is not waiting:
            waiting.run_after(finishing.mark())

    def _hash_leaves(self, order: Order, first: int, nonces: int) -> None:
        parameters = self._layout.parameters
        groups = self._device.info.compute_units * (self._layout.overlap or _LEAF_GROUPS_PER_UNIT)
        digests = parameters.leaf_count / parameters.leaves_per_digest
        groups_each = min(ceil(groups / nonces), ceil(digests / LEAF_GROUP_SIZE))
        arguments = (
            order.headers,
            np.uint32(first),
            np.uint32(groups_each),
            np.uint64(int.from_bytes(order.personalization, "little")),
            self._rows[0],
            self._leaf_counters,
        )
        kernel = self.leaves_kernel(order.header_bytes)
        self.leaf_queue.clear(self._leaf_counters)
        self._launch(
            order, "leaves", self.leaf_queue, kernel, (nonces * groups_each, LEAF_GROUP_SIZE), arguments
        )

    def _run_round(self, order: Order, number: int, nonces: int) -> None:
        arguments = (
            order.results,
            self._rows[number - 1],
            self._leaf_counters if number == 1 else self._round_counters,
            self._round_counters,
            self._rows[number] if number < len(self._rows) else self._candidates,
        )
        grid = (nonces * self._layout.buckets, self._layout.group_size)
        self._launch(order, f"round_{number}", self.queue, self._rounds[number - 1], grid, arguments)

    def _read_out(self, order: Order, first: int, nonces: int) -> None:
        groups_each = self._device.info.compute_units
        arguments = (
            order.results,
            np.uint32(order.record_room),
            np.uint32(first),
            np.uint32(groups_each),
            self._round_counters,
            self._candidates,
            *(self._rows[table.number] for table in self._layout.tables[::-1] if table.is_kept),
        )
        grid = (nonces * groups_each, SOLUTION_GROUP_SIZE)
        self._launch(order, "solutions", self.queue, self._solutions, grid, arguments)

    def _launch(
        self,
        order: Order,
        name: str,
        queue: Queue,
        kernel: Kernel,
        grid: tuple[int, int],
        arguments: Sequence[Argument],
    ) -> None:
        start = queue.mark() if self._profile else None
        queue.launch(kernel, *grid, (order.abandoned_serial, np.uint32(order.serial), *arguments))
        if start:
            order.timings.append((name, start, queue.mark()))

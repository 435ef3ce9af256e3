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
# As many as have registers, for when `solutions` has thousands of candidates to hash again.
_REHASHING_THREADS_PER_UNIT = 640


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
        self._rounds = [
            program.kernel(f"round_{each.number}", dynamic_shared_bytes=each.shared_bytes)
            for each in layout.rounds
        ]
        self._begin_batch = program.kernel("begin_batch")
        self._hashing_by_header_bytes: dict[int, tuple[Kernel, Kernel]] = {}

        self._rows = [allocate(size) for size in layout.buffer_bytes]
        self._counters = allocate(WORD_BYTES * layout.counter_words)
        self._candidates = allocate(WORD_BYTES * layout.candidate_words)
        self.queue = device.create_queue()

    def leaves_kernel(self, header_bytes: int) -> Kernel:
        return self._hashing_kernels(header_bytes)[0]

    def _hashing_kernels(self, header_bytes: int) -> tuple[Kernel, Kernel]:
        """`leaves` and `solutions`, compiled for each header length so that the message's padding is free."""
        if header_bytes not in self._hashing_by_header_bytes:
            program = self._device.compile(leaves_source(self._layout, header_bytes))
            self._hashing_by_header_bytes[header_bytes] = (
                program.kernel("leaves"),
                program.kernel("solutions"),
            )
        return self._hashing_by_header_bytes[header_bytes]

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
        steps = pairwise([*self._rows, self._candidates])
        for each, kernel, buffers in zip(self._layout.rounds, self._rounds, steps, strict=True):
            grid = (nonces * each.source.buckets, each.group_size)
            self._launch(
                order, f"round_{each.number}", kernel, grid, (order.results, self._counters, *buffers)
            )

    def _read_out(self, order: Order, first: int, nonces: int) -> None:
        group_size = self._layout.solution_group_size
        groups_each = self._device.info.compute_units
        if self._layout.unchecked_bits:
            groups_each *= ceil(_REHASHING_THREADS_PER_UNIT / (nonces * group_size))
        arguments: Sequence[Argument] = (
            order.headers,
            np.uint32(first),
            np.uint32(groups_each),
            np.uint64(int.from_bytes(order.personalization, "little")),
            order.results,
            np.uint32(order.record_room),
            self._counters,
            self._candidates,
            *self._rows[::-1],
        )
        kernel = self._hashing_kernels(order.header_bytes)[1]
        self._launch(order, "solutions", kernel, (nonces * groups_each, group_size), arguments)

    def _launch(
        self, order: Order, name: str, kernel: Kernel, grid: tuple[int, int], arguments: Sequence[Argument]
    ) -> None:
        start = self.queue.mark() if self._profile else None
        self.queue.launch(kernel, *grid, (order.stop, *arguments))
        if start:
            order.timings.append((name, start, self.queue.mark()))

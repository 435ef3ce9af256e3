"""The size of every table and scratch area, and which tables share a buffer."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import ceil, exp, sqrt

from hashfleet_kernels.equihash.parameters import Parameters

WORD_BYTES = 4
ROW_WORDS = 8
# A bucket's rows lie together in runs of this many.
RUN_SLOTS = 16
_CACHE_LINE_WORDS = 32
# Counters get a cache line each until a table's would take more than this of the cache.
_MOST_COUNTER_WORDS = 1 << 19
# A key has a Poisson number of rows with mean 2, so its pairs have mean 2 and variance 10.
_PAIR_VARIANCE = 5
# A bucket never gets more than this many times its mean. Only the tiny (48,5) tables vary that much.
_MOST_ROOM = 6


@dataclass(frozen=True, slots=True)
class Table:
    """Table t holds the XORs of 2^t leaves whose first t digits cancel. device/tables.h describes a row."""

    number: int
    slots: int
    hash_words: int
    ids: int
    # A kept table lasts until the solutions are read out. Any other is dead once the next is written.
    is_kept: bool


@dataclass(frozen=True)
class Layout:
    """Each field but the first is a knob, and is described with the knobs."""

    parameters: Parameters
    bucket_bits: int
    headroom: int
    batch: int
    group_size: int
    packed_counters: int

    @property
    def buckets(self) -> int:
        return 1 << self.bucket_bits

    @cached_property
    def tables(self) -> tuple[Table, ...]:
        """A row carries both its parents' ids where they fit, which spares keeping the parents' table."""
        tables, ids = [], 1
        for number in range(self.parameters.k):
            is_last = number + 1 == self.parameters.k
            is_kept = is_last or self._hash_words(number + 1) + 2 * ids > ROW_WORDS
            tables.append(Table(number, self._room(number, 1), self._hash_words(number), ids, is_kept))
            ids = 2 if is_kept else 2 * ids
        return tuple(tables)

    @property
    def most_slots(self) -> int:
        return max(table.slots for table in self.tables)

    @property
    def solution_group_size(self) -> int:
        return min(self.group_size, self.parameters.solution_indices)

    def pair_room(self, table: Table) -> int:
        """For the pairs found in one bucket of `table`."""
        return self._room(table.number + 1, _PAIR_VARIANCE)

    def scratch_words(self, table: Table) -> int:
        """The shared memory of the round that reads `table`, as device/rounds.cl lays it out."""
        is_last = table is self.tables[-1]
        hash_words = 1 if is_last else self._hash_words(table.number + 1)
        staged_words = hash_words + (1 if table.is_kept else table.ids)
        tally_words = self.buckets // 2 if self.packed_counters and not is_last else 0
        return staged_words * table.slots + table.slots // 2 + 2 * self.pair_room(table) + 1 + tally_words

    @property
    def shared_bytes(self) -> int:
        return WORD_BYTES * max(map(self.scratch_words, self.tables))

    @property
    def counter_stride(self) -> int:
        return min(_CACHE_LINE_WORDS, _MOST_COUNTER_WORDS // self.buckets)

    def first_counter(self, table_number: int) -> int:
        """Table 0's counters are never packed. The candidates' follow the last table's."""
        spread_words = self.batch * self.buckets * self.counter_stride
        later_words = self.batch * self.buckets // 2 if self.packed_counters else spread_words
        return spread_words + (table_number - 1) * later_words if table_number else 0

    @property
    def counter_words(self) -> int:
        return self.first_counter(self.parameters.k) + self.batch

    @property
    def candidate_room(self) -> int:
        """For one nonce. Nearly all are trees that use a leaf twice, whose number has a long tail."""
        return 256 << self.headroom

    @property
    def candidate_words(self) -> int:
        return self.batch * self.candidate_room * 2

    @cached_property
    def buffer_numbers(self) -> tuple[int, ...]:
        """For each table, the first buffer that holds no live table when it is written."""
        numbers: list[int] = []
        for table in self.tables:
            live = {
                numbers[earlier.number]
                for earlier in self.tables[: table.number]
                if earlier.is_kept or earlier.number + 1 == table.number
            }
            numbers.append(next(number for number in count() if number not in live))
        return tuple(numbers)

    @cached_property
    def buffer_bytes(self) -> tuple[int, ...]:
        slots = [0] * (max(self.buffer_numbers) + 1)
        for table, number in zip(self.tables, self.buffer_numbers, strict=True):
            slots[number] = max(slots[number], table.slots)
        return tuple(self.batch * self.buckets * each * ROW_WORDS * WORD_BYTES for each in slots)

    @property
    def memory_bytes(self) -> int:
        return sum(self.buffer_bytes) + WORD_BYTES * (self.counter_words + self.candidate_words)

    def _hash_words(self, table_number: int) -> int:
        matched_bits = table_number * self.parameters.digit_bits + self.bucket_bits
        return ceil((self.parameters.n - matched_bits) / 32)

    def _room(self, table_number: int, variance_per_row: int) -> int:
        """A bucket's mean share of a table, and `headroom` standard deviations more.

        The whole table's size varies too. Pairs go as the square of rows, so each round doubles the
        relative error so far and adds its own.
        """
        leaves = self.parameters.leaf_count
        mean = leaves / self.buckets
        relative_variance = variance_per_row / mean + (4**table_number - 1) / 3 / leaves
        growth = min(exp(self.headroom * sqrt(relative_variance)), _MOST_ROOM)
        return RUN_SLOTS * ceil(mean * growth / RUN_SLOTS)

"""The size of every table, and of each round's shared memory."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from math import ceil, exp, sqrt

from hashfleet_kernels.equihash.knobs import GROUP_SIZES, MOST_SHARED_KIB
from hashfleet_kernels.equihash.parameters import Parameters

WORD_BYTES = 4
WORD_BITS = 32
# A wide row, which fills one sector of memory. No row is longer.
ROW_WORDS = 8
# A bucket's rows lie together in runs of this many, which fill whole cache lines whatever a row's size.
RUN_SLOTS = 32
_CACHE_LINE_WORDS = 32
# Counters get a cache line each until a table's would take more than this of the cache.
_MOST_COUNTER_WORDS = 1 << 19
# A key has a Poisson number of rows with mean 2, so its pairs have mean 2 and variance 10.
_PAIR_VARIANCE = 5
# A bucket never gets more than this many times its mean. Only the tiny (48,5) tables vary that much.
_MOST_ROOM = 6
# Each window of pairs costs a round two barriers.
_MOST_WINDOWS = 4
# A round's running totals: one for the group, and one for each of up to 32 warps.
_TOTALS_WORDS = 33
# Hashing the candidates' leaves again may cost 2^-5 as many hashes as there are leaves.
_REHASH_SHARE_BITS = 5
_MANY_UNCHECKED_BITS = 8
# A thread takes at least this many of a bucket's slots, and a bucket is only doubled if it takes at most the
# second number.
_LEAST_PASSES = 4
_MOST_PASSES_TO_DOUBLE = 18
# With this few passes a thread needs at most 64 registers, so that an NVIDIA compute unit holds this many.
_FEW_PASSES = 5
_THREADS_PER_UNIT = 1024
# With more buckets than this for each slot, too few of a group's pairs share a bucket for sorting to pay.
_MOST_BUCKETS_PER_SLOT_TO_MERGE = 4


@dataclass(frozen=True, slots=True)
class Table:
    """Table t holds the XORs of 2^t leaves whose first t digits cancel. device/tables.h describes a row."""

    number: int
    bucket_bits: int
    # The rows that a bucket has room for.
    slots: int
    hash_bits: int
    row_words: int
    # The words between two buckets' counters, or 0 for packed counters.
    counter_stride: int

    @property
    def buckets(self) -> int:
        return 1 << self.bucket_bits

    @property
    def hash_words(self) -> int:
        return ceil(self.hash_bits / WORD_BITS)

    @property
    def slot_bits(self) -> int:
        return (self.slots - 1).bit_length()

    @property
    def counter_words(self) -> int:
        return self.buckets * self.counter_stride or self.buckets // 2

    @property
    def memory_bytes(self) -> int:
        return self.buckets * self.slots * self.row_words * WORD_BYTES

    # The solver does not need the next two members. They are part of the package's released interface.

    @property
    def ids(self) -> int:
        """How many things a row's origin names: one leaf, or two parents."""
        return 2 if self.number else 1

    @property
    def is_kept(self) -> bool:
        """Whether the table lasts until the solutions are read out, as all do."""
        return True


@dataclass(frozen=True, slots=True)
class Round:
    """Round r pairs the rows of table r - 1. device/rounds.cl describes its steps and its fields."""

    number: int
    source: Table
    # None in the last round, which writes candidates.
    destination: Table | None
    group_size: int
    pair_room: int
    window: int

    @property
    def row_passes(self) -> int:
        return ceil(self.source.slots / self.group_size)

    @property
    def groups_per_unit(self) -> int:
        return _THREADS_PER_UNIT // self.group_size if self.row_passes <= _FEW_PASSES else 1

    @property
    def tally_words(self) -> int:
        """For the destination's packed counters, if it has them."""
        if self.destination is None or self.destination.counter_stride:
            return 0
        return self.destination.counter_words

    @property
    def merges_writes(self) -> bool:
        return 0 < 2 * self.tally_words <= _MOST_BUCKETS_PER_SLOT_TO_MERGE * self.source.slots

    @property
    def staged_words(self) -> int:
        planes = self.destination.hash_words if self.destination else 0
        return planes * (self.source.slots + 1)

    @property
    def shared_bytes(self) -> int:
        """The most that any of the round's steps needs."""
        lists = self.source.slots * 3 // 2 + self.pair_room
        first_turns = self.tally_words if self.merges_writes else 0
        pairing = _TOTALS_WORDS + self.tally_words + max(lists, first_turns)
        return WORD_BYTES * max(pairing, 2 * self.window + self.staged_words)


@dataclass(frozen=True)
class Layout:
    """Each field but the first is a knob, and is described with the knobs."""

    parameters: Parameters
    bucket_bits: int
    headroom: int
    batch: int
    group_size: int
    packed_counters: int
    wide_tables: int = 0
    shared_kib: int = MOST_SHARED_KIB

    @property
    def knobs(self) -> dict[str, int]:
        """The knob values that give this layout on any card that can run it."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def unchecked_bits(self) -> int:
        """The hash bits that the tables leave out: the fewest that give the smallest rows and buckets.

        Each such bit doubles the candidates, whose leaves are then hashed again.
        """
        return self._best[0]

    @property
    def rounds(self) -> tuple[Round, ...]:
        return self._best[1]

    @property
    def tables(self) -> tuple[Table, ...]:
        return tuple(each.source for each in self.rounds)

    @property
    def solution_group_size(self) -> int:
        """Small groups keep more candidates in flight, where there are hundreds to hash again."""
        most = GROUP_SIZES[0] if self.unchecked_bits >= _MANY_UNCHECKED_BITS else self.rounds[0].group_size
        return min(most, self.parameters.solution_indices)

    @property
    def shared_bytes(self) -> int:
        return max(each.shared_bytes for each in self.rounds)

    def first_counter(self, table_number: int) -> int:
        """Where a table's counters start. The candidates' follow the last table's."""
        return self.batch * sum(table.counter_words for table in self.tables[:table_number])

    @property
    def counter_words(self) -> int:
        return self.first_counter(self.parameters.k) + self.batch

    @property
    def candidate_room(self) -> int:
        """For one nonce: the trees that use a leaf twice, and those that fail in their unchecked bits."""
        return (256 << self.headroom) + (4 << self.unchecked_bits)

    @property
    def candidate_words(self) -> int:
        return self.batch * self.candidate_room * 2

    @property
    def buffer_bytes(self) -> tuple[int, ...]:
        """For each table. All of them last until the solutions are read out."""
        return tuple(self.batch * table.memory_bytes for table in self.tables)

    @property
    def memory_bytes(self) -> int:
        return sum(self.buffer_bytes) + WORD_BYTES * (self.counter_words + self.candidate_words)

    # The solver does not need the next six members. They are part of the package's released interface.

    @property
    def buckets(self) -> int:
        """Table 0's buckets. No table has more."""
        return self.tables[0].buckets

    @property
    def counter_stride(self) -> int:
        return self.tables[0].counter_stride

    @property
    def most_slots(self) -> int:
        return max(table.slots for table in self.tables)

    @property
    def buffer_numbers(self) -> tuple[int, ...]:
        """For each table, its place in `buffer_bytes`."""
        return tuple(table.number for table in self.tables)

    def pair_room(self, table: Table) -> int:
        """The room for the pairs that are found in one bucket of `table`."""
        return self.rounds[table.number].pair_room

    def scratch_words(self, table: Table) -> int:
        """The shared memory of the round that reads `table`."""
        return self.rounds[table.number].shared_bytes // WORD_BYTES

    @cached_property
    def _best(self) -> tuple[int, tuple[Round, ...]]:
        # The batch changes no table, so layouts that differ only in their batch share one search.
        return _best_rounds(replace(self, batch=1))

    def _rounds(self, unchecked_bits: int) -> tuple[Round, ...]:
        """Rows shrink from table to table, so the last tables get buckets of double the size where those fit.

        With fewer and larger buckets, more of the rows that a group writes lie side by side. That gains
        nothing more once a group has two rows for each bucket.
        """
        k = self.parameters.k
        is_worth_doubling = 2 * self.bucket_bits >= self.parameters.index_bits
        for first_doubled in range(max(self.wide_tables, 1) if is_worth_doubling else k, k + 1):
            tables = self._tables(unchecked_bits, first_doubled)
            rounds = tuple(map(self._round, tables, [*tables[1:], None]))
            doubled = rounds[first_doubled:]
            if all(self._fits(each) and each.row_passes <= _MOST_PASSES_TO_DOUBLE for each in doubled):
                break
        return rounds

    def _tables(self, unchecked_bits: int, first_doubled: int) -> list[Table]:
        parameters = self.parameters
        tables = []
        origin_bits = parameters.index_bits
        for number in range(parameters.k):
            bucket_bits = self.bucket_bits - (number >= first_doubled)
            hash_bits = parameters.n - unchecked_bits - number * parameters.digit_bits - bucket_bits
            # Table 1 is widened before table 0, whose writes hide behind the hashing.
            is_wide = number == 1 if self.wide_tables == 1 else number < self.wide_tables
            words = ROW_WORDS if is_wide else ceil((hash_bits + origin_bits) / WORD_BITS)
            # Unpacked counters are spread out, as atomics on one cache line wait for each other.
            is_packed = self.packed_counters and number > 0
            stride = 0 if is_packed else min(_CACHE_LINE_WORDS, _MOST_COUNTER_WORDS >> bucket_bits)
            table = Table(number, bucket_bits, self._room(number, bucket_bits, 1), hash_bits, words, stride)
            tables.append(table)
            origin_bits = max(table.bucket_bits + 2 * table.slot_bits, WORD_BITS)
        return tables

    def _round(self, source: Table, destination: Table | None) -> Round:
        """The round with the fewest windows that keeps within `shared_kib`, or else the smallest."""
        number = source.number + 1
        pair_room = self._room(number, source.bucket_bits, _PAIR_VARIANCE)
        threads = max(source.slots // _LEAST_PASSES, GROUP_SIZES[0])
        group_size = min(1 << (threads.bit_length() - 1), self.group_size)
        for windows in range(1, _MOST_WINDOWS + 1):
            window = ceil(pair_room / windows) if destination else 0
            tried = Round(number, source, destination, group_size, pair_room, window)
            if self._fits(tried):
                break
        return tried

    def _fits(self, one_round: Round) -> bool:
        return one_round.shared_bytes <= self.shared_kib << 10

    def _room(self, table_number: int, bucket_bits: int, variance_per_row: int) -> int:
        """A bucket's mean share of a table, and `headroom` standard deviations more.

        The whole table's size varies too. Pairs go as the square of rows, so each round doubles the
        relative error so far and adds its own.
        """
        leaves = self.parameters.leaf_count
        mean = leaves >> bucket_bits
        relative_variance = variance_per_row / mean + (4**table_number - 1) / 3 / leaves
        growth = min(exp(self.headroom * sqrt(relative_variance)), _MOST_ROOM)
        return RUN_SLOTS * ceil(mean * growth / RUN_SLOTS)


# Fitting a card and choosing a race's candidates meet the same layouts many times.
@lru_cache(maxsize=1024)
def _best_rounds(layout: Layout) -> tuple[int, tuple[Round, ...]]:
    """Return a layout's `unchecked_bits` and its `rounds`."""

    def cost(choice: tuple[int, tuple[Round, ...]]) -> tuple[bool, int, int]:
        _, rounds = choice
        row_words = sum(each.source.row_words for each in rounds)
        return not all(map(layout._fits, rounds)), row_words, sum(each.source.buckets for each in rounds)

    most = max(layout.parameters.digit_bits - layout.parameters.k - _REHASH_SHARE_BITS, 0)
    return min(((bits, layout._rounds(bits)) for bits in range(most + 1)), key=cost)

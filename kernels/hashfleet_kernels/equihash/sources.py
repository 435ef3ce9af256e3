"""The solver's two programs, specialised for a layout."""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil
from pathlib import Path

from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.equihash.layout import RUN_SLOTS, WORD_BYTES, Layout
from hashfleet_kernels.equihash.results import Word

LEAF_GROUP_SIZE = 128
_FOLDER = Path(__file__).with_name("device")


def leaves_source(layout: Layout, header_bytes: int) -> Source:
    """The kernels that hash leaves, and so depend on the header's length: `leaves` and `solutions`."""
    defines = {
        "HEADER_BYTES": header_bytes,
        "LEAF_GROUP_SIZE": LEAF_GROUP_SIZE,
        "SOLUTION_GROUP_SIZE": layout.solution_group_size,
    }
    downward = [f"{table.number}, {table.number - 1}" for table in layout.tables[:0:-1]]
    macro = _list_macro("FOR_EACH_LATER_TABLE_DOWNWARD", downward)
    return _source(layout, "leaves", ["blake2b.h", "leaves.cl", "solutions.cl"], defines, macro)


def rounds_source(layout: Layout) -> Source:
    rounds = layout.rounds
    defines = {
        "MOST_ROW_PASSES": max(each.row_passes for each in rounds),
        "MOST_PAIR_PASSES": max(ceil(each.pair_room / each.group_size) for each in rounds),
        "MOST_TALLY_PASSES": max(ceil(each.tally_words / each.group_size) for each in rounds) or 1,
    }
    for each in rounds:
        sizes = {
            "GROUP_SIZE": each.group_size,
            "PAIR_ROOM": each.pair_room,
            "WINDOW": each.window,
            "MERGES_WRITES": each.merges_writes,
            "SHARED_WORDS": each.shared_bytes // WORD_BYTES,
            "GROUPS_PER_UNIT": each.groups_per_unit,
        }
        defines |= {f"{name}_{each.number}": value for name, value in sizes.items()}
    k = layout.parameters.k
    kernels = [f"run_round, {number}, {number - 1}, {number}" for number in range(1, k)]
    macro = _list_macro("FOR_EACH_ROUND", [*kernels, f"run_last_round, {k}, {k - 1}, {k - 1}"])
    return _source(layout, "rounds", ["rounds.cl"], defines, macro)


def _list_macro(name: str, items: Iterable[str]) -> str:
    """A macro that applies its argument to each of `items`."""
    return f"#define {name}(EACH) {' '.join(f'EACH({item})' for item in items)}\n"


def _source(layout: Layout, part: str, files: list[str], own_defines: dict[str, int], macro: str) -> Source:
    parameters = layout.parameters
    defines = {
        "LEAF_BITS": parameters.n,
        "ROUNDS": parameters.k,
        "DIGIT_BITS": parameters.digit_bits,
        "UNCHECKED_BITS": layout.unchecked_bits,
        "RUN_SLOTS": RUN_SLOTS,
        "CANDIDATES": layout.candidate_room,
        "FIRST_CANDIDATE_COUNTER": layout.first_counter(parameters.k),
        **{f"{word.name}_WORD": word.value for word in Word},
    }
    for table in layout.tables:
        sizes = {
            "BUCKET_BITS": table.bucket_bits,
            "SLOTS": table.slots,
            "SLOT_BITS": table.slot_bits,
            "ROW_WORDS": table.row_words,
            "HASH_BITS": table.hash_bits,
            "FIRST_COUNTER": layout.first_counter(table.number),
            "COUNTER_STRIDE": table.counter_stride,
        }
        defines |= {f"{name}_{table.number}": value for name, value in sizes.items()}
    paths = [_FOLDER / name for name in ("launch.h", "tables.h", *files)]
    source = packaged_source(f"equihash-{parameters.n}-{parameters.k}-{part}", paths, defines | own_defines)
    return replace(source, text=macro + source.text)

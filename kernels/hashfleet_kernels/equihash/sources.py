"""The solver's two programs, specialised for a layout."""

from dataclasses import replace
from pathlib import Path

from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.equihash.layout import RUN_SLOTS, Layout
from hashfleet_kernels.equihash.results import Word

LEAF_GROUP_SIZE = 128
_FOLDER = Path(__file__).with_name("device")


def leaves_source(layout: Layout, header_bytes: int) -> Source:
    defines = {"HEADER_BYTES": header_bytes, "LEAF_GROUP_SIZE": LEAF_GROUP_SIZE}
    return _source(layout, "leaves", ["blake2b.h", "leaves.cl"], defines)


def rounds_source(layout: Layout) -> Source:
    k = layout.parameters.k
    defines = {
        "GROUP_SIZE": layout.group_size,
        "SOLUTION_GROUP_SIZE": layout.solution_group_size,
        "MOST_SLOTS": layout.most_slots,
        "MOST_PAIRS": max(map(layout.pair_room, layout.tables[:-1])),
        "CANDIDATES": layout.candidate_room,
        "FIRST_CANDIDATE_COUNTER": layout.first_counter(k),
    }
    for table in layout.tables:
        defines[f"PAIRS_{table.number}"] = layout.pair_room(table)
        defines[f"SCRATCH_WORDS_{table.number}"] = layout.scratch_words(table)
    lists = {
        "FOR_EACH_ROUND_BUT_LAST": [f"{number - 1}, {number}" for number in range(1, k)],
        "FOR_LAST_ROUND": [f"{k - 1}, {k}"],
        "FOR_EACH_KEPT_TABLE_DOWNWARD": [str(table.number) for table in layout.tables[::-1] if table.is_kept],
    }
    macros = "".join(
        f"#define {name}(EACH) {' '.join(f'EACH({item})' for item in items)}\n"
        for name, items in lists.items()
    )
    source = _source(layout, "rounds", ["rounds.cl", "solutions.cl"], defines)
    return replace(source, text=macros + source.text)


def _source(layout: Layout, part: str, files: list[str], own_defines: dict[str, int]) -> Source:
    parameters = layout.parameters
    defines = {
        "LEAF_BITS": parameters.n,
        "ROUNDS": parameters.k,
        "DIGIT_BITS": parameters.digit_bits,
        "BUCKET_BITS": layout.bucket_bits,
        "RUN_SLOTS": RUN_SLOTS,
        "COUNTER_STRIDE": layout.counter_stride,
        "PACKED_COUNTERS": layout.packed_counters,
        **{f"{word.name}_WORD": word.value for word in Word},
    }
    for table in layout.tables:
        defines[f"SLOTS_{table.number}"] = table.slots
        defines[f"HASH_WORDS_{table.number}"] = table.hash_words
        defines[f"IDS_{table.number}"] = table.ids
        defines[f"IS_KEPT_{table.number}"] = table.is_kept
        defines[f"FIRST_COUNTER_{table.number}"] = layout.first_counter(table.number)
    paths = [_FOLDER / name for name in ("launch.h", "tables.h", *files)]
    return packaged_source(f"equihash-{parameters.n}-{parameters.k}-{part}", paths, defines | own_defines)

"""The solver's knobs."""

from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.knobs import Knob

MOST_NONCES_IN_LAUNCH = 64
MOST_HEADROOM = 12
GROUP_SIZES = (64, 128, 256, 512, 1024)
# What a GeForce 30 to 50 gives a group. More would not help, as larger buckets do not fit the registers.
MOST_SHARED_KIB = 99
# With more buckets, their spare room would take too much memory.
_MOST_BUCKET_BITS = 16
_HALF_SECTOR_BITS = 128


def bucket_bits_range(parameters: Parameters) -> range:
    """From 4,096 rows a bucket down to 128."""
    return range(max(parameters.index_bits - 12, 1), min(parameters.index_bits - 7, _MOST_BUCKET_BITS) + 1)


def long_row_tables(parameters: Parameters) -> int:
    """How many tables have rows of more than 16 bytes. Padding a shorter row to 32 bytes never pays.

    A row is about the hash bits that are left and one leaf index: its origin is longer than an index by the
    bits of a bucket's number, which the hash leaves out.
    """
    row_bits = (
        parameters.n - number * parameters.digit_bits + parameters.index_bits
        for number in range(parameters.k)
    )
    return sum(bits > _HALF_SECTOR_BITS for bits in row_bits)


def knobs_for(parameters: Parameters) -> tuple[Knob, ...]:
    bucket_bits = bucket_bits_range(parameters)
    return (
        Knob("reserve_memory_mb", range(1 << 20), "Device memory, in MiB, that the solver leaves free."),
        Knob(
            "bucket_bits",
            bucket_bits,
            "Table 0 has 2^bucket_bits buckets. More need less shared memory and more device memory.",
            tuple(bucket_bits[:4]),
        ),
        Knob(
            "headroom",
            range(1, MOST_HEADROOM + 1),
            "Spare room in a bucket, in standard deviations. Less drops rows.",
        ),
        Knob("batch", range(1, MOST_NONCES_IN_LAUNCH + 1), "Nonces that go through the rounds together."),
        Knob("group_size", GROUP_SIZES, "The most threads that share a bucket.", GROUP_SIZES[1:]),
        Knob("packed_counters", (0, 1), "1 claims room once for a group's rows; 0, once a row.", (0, 1)),
        Knob(
            "wide_tables",
            range(parameters.k + 1),
            "Tables whose rows are padded to 32 bytes, which are more to move but quicker to write.",
            tuple(sorted({0, min(1, long_row_tables(parameters)), long_row_tables(parameters)})),
        ),
        Knob(
            "shared_kib",
            range(8, MOST_SHARED_KIB + 1),
            "The shared memory, in KiB, that a group aims to keep within. Less lets more groups run at once.",
            (32, 48, 64, MOST_SHARED_KIB),
        ),
    )

"""The solver's knobs."""

from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.knobs import Knob

MOST_NONCES_IN_LAUNCH = 64
MOST_HEADROOM = 12
GROUP_SIZES = (64, 128, 256, 512, 1024)
# Shared memory holds a row's next bucket in 16 bits.
_MOST_BUCKET_BITS = 16


def bucket_bits_range(parameters: Parameters) -> range:
    """From 4,096 rows a bucket down to 128."""
    return range(max(parameters.index_bits - 12, 1), min(parameters.index_bits - 7, _MOST_BUCKET_BITS) + 1)


def knobs_for(parameters: Parameters) -> tuple[Knob, ...]:
    bucket_bits = bucket_bits_range(parameters)
    return (
        Knob("reserve_memory_mb", range(1 << 20), "Device memory, in MiB, that the solver leaves free."),
        Knob(
            "bucket_bits",
            bucket_bits,
            "A table has 2^bucket_bits buckets. More need less shared memory and more device memory.",
            tuple(bucket_bits[:4]),
        ),
        Knob(
            "headroom",
            range(1, MOST_HEADROOM + 1),
            "Spare room in a bucket, in standard deviations. Less drops rows.",
        ),
        Knob("batch", range(1, MOST_NONCES_IN_LAUNCH + 1), "Nonces that go through the rounds together."),
        Knob("group_size", GROUP_SIZES, "Threads that share a bucket.", GROUP_SIZES[1:]),
        Knob("packed_counters", (0, 1), "1 claims room once for a group's rows; 0, once a row.", (0, 1)),
    )

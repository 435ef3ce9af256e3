"""Choosing the layout for a card."""

from collections.abc import Iterator
from dataclasses import replace

from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, Language, OutOfDeviceMemory
from hashfleet_kernels.equihash.knobs import MOST_NONCES_IN_LAUNCH, bucket_bits_range
from hashfleet_kernels.equihash.layout import Layout
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.knobs import KnobValues

DEFAULT_RESERVE_MB = 256
_DEFAULT_HEADROOM = 4
# All that OpenCL promises, and what the solver keeps to there unless `bucket_bits` is set.
_PORTABLE_SHARED_BYTES = 32 << 10
# A batch has about this many leaves: enough that launching its kernels costs little beside running them.
_GPU_BATCH_LEAVES = 1 << 23
_CPU_BATCH_LEAVES = 1 << 13
_ROWS_PER_THREAD = 4
_SMALLEST_GROUP = 64
_MOST_BUCKETS_PER_ROW_TO_PACK = 8


def fit_layout(parameters: Parameters, info: DeviceInfo, free_bytes: int, knobs: KnobValues) -> Layout:
    """The fastest layout that obeys `knobs` and fits the card."""
    forced = {name: value for name, value in knobs.items() if name != "reserve_memory_mb"}
    layouts = [replace(layout, **forced) for layout in _fastest_first(parameters, info, knobs)]  # type: ignore[arg-type]
    if layouts[0].group_size > info.max_group_size:
        raise DeviceError(f"{info.model} runs groups of at most {info.max_group_size}; lower group_size")
    runnable = [layout for layout in layouts if layout.shared_bytes <= _shared_limit(info, knobs)]
    if not runnable:
        raise DeviceError(
            f"this layout needs {min(layout.shared_bytes for layout in layouts):,} bytes of shared memory "
            f"and {info.model} offers {_shared_limit(info, knobs):,}; raise bucket_bits or lower headroom"
        )
    reserve_mb = knobs.get("reserve_memory_mb", DEFAULT_RESERVE_MB)
    for layout in runnable:
        if (
            layout.memory_bytes + (reserve_mb << 20) <= free_bytes
            and max(layout.buffer_bytes) <= info.max_allocation_bytes
        ):
            return layout
    smallest = min(runnable, key=lambda layout: layout.memory_bytes)
    if smallest.memory_bytes + (reserve_mb << 20) <= free_bytes:
        raise OutOfDeviceMemory(
            f"{max(smallest.buffer_bytes):,} bytes of device memory are wanted in one piece, and the driver "
            f"gives at most {info.max_allocation_bytes:,} of the {free_bytes:,} that are free"
        )
    raise OutOfDeviceMemory(
        f"{smallest.memory_bytes:,} bytes of device memory are wanted and {free_bytes:,} are free, "
        f"of which reserve_memory_mb keeps back {reserve_mb << 20:,}"
    )


def _shared_limit(info: DeviceInfo, knobs: KnobValues) -> int:
    if info.language is Language.OPENCL and "bucket_bits" not in knobs:
        return min(info.shared_memory_bytes, _PORTABLE_SHARED_BYTES)
    return info.shared_memory_bytes


def _fastest_first(parameters: Parameters, info: DeviceInfo, knobs: KnobValues) -> Iterator[Layout]:
    """Large buckets waste the least memory, but a compute unit needs two at a time to hide their waits."""
    all_bits = [knobs["bucket_bits"]] if "bucket_bits" in knobs else bucket_bits_range(parameters)
    layouts = [_unhindered(parameters, info, bits, knobs) for bits in all_bits]
    fits_twice = [layout for layout in layouts if 2 * layout.shared_bytes < info.shared_memory_bytes]
    for layout in [*fits_twice, *reversed(layouts)]:
        for batch in range(layout.batch, 0, -1):
            yield replace(layout, batch=batch)
            yield replace(layout, batch=batch, overlap=0)


def _unhindered(parameters: Parameters, info: DeviceInfo, bucket_bits: int, knobs: KnobValues) -> Layout:
    """The layout for a card with memory to spare."""
    rows = parameters.leaf_count >> bucket_bits
    batch_leaves = _CPU_BATCH_LEAVES if info.is_cpu else _GPU_BATCH_LEAVES
    return Layout(
        parameters,
        bucket_bits,
        headroom=knobs.get("headroom", _DEFAULT_HEADROOM),
        batch=min(max(batch_leaves // parameters.leaf_count, 1), MOST_NONCES_IN_LAUNCH),
        group_size=min(max(rows // _ROWS_PER_THREAD, _SMALLEST_GROUP), info.max_group_size),
        packed_counters=knobs.get(
            "packed_counters", int(1 << bucket_bits <= _MOST_BUCKETS_PER_ROW_TO_PACK * rows)
        ),
        overlap=0 if info.is_cpu else 2,
    )

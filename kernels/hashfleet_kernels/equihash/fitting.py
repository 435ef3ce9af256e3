"""Choosing the layout for a card."""

from dataclasses import replace

from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, Language, OutOfDeviceMemory
from hashfleet_kernels.equihash.knobs import GROUP_SIZES, MOST_NONCES_IN_LAUNCH, bucket_bits_range
from hashfleet_kernels.equihash.layout import Layout
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.knobs import KnobValues

_USUAL_RESERVE_MB = 256
_DEFAULT_HEADROOM = 4
# All that OpenCL promises, and what the solver keeps to there unless `bucket_bits` is set.
_PORTABLE_SHARED_BYTES = 32 << 10
# A batch has about this many leaves: enough that launching its kernels costs little beside running them.
_GPU_BATCH_LEAVES = 1 << 24
_CPU_BATCH_LEAVES = 1 << 13
_LEAST_SLOTS_PER_THREAD = 4
_MOST_BUCKETS_PER_ROW_TO_PACK = 4


def fit_layout(parameters: Parameters, info: DeviceInfo, free_bytes: int, knobs: KnobValues) -> Layout:
    """The fastest layout that obeys `knobs` and fits the card."""
    layouts = _fastest_first(parameters, info, knobs)
    if layouts[0].group_size > info.max_group_size:
        raise DeviceError(f"{info.model} runs groups of at most {info.max_group_size}; lower group_size")
    runnable = [layout for layout in layouts if layout.shared_bytes <= _shared_limit(info, knobs)]
    if not runnable:
        raise DeviceError(
            f"this layout needs {min(layout.shared_bytes for layout in layouts):,} bytes of shared memory "
            f"and {info.model} offers {_shared_limit(info, knobs):,}; raise bucket_bits or lower headroom"
        )
    reserve_bytes = reserve_mb(info, knobs) << 20
    for layout in runnable:
        if (
            layout.memory_bytes + reserve_bytes <= free_bytes
            and max(layout.buffer_bytes) <= info.max_allocation_bytes
        ):
            return layout
    smallest = min(runnable, key=lambda layout: layout.memory_bytes)
    if smallest.memory_bytes + reserve_bytes <= free_bytes:
        raise OutOfDeviceMemory(
            f"{max(smallest.buffer_bytes):,} bytes of device memory are wanted in one piece, and the driver "
            f"gives at most {info.max_allocation_bytes:,} of the {free_bytes:,} that are free"
        )
    raise OutOfDeviceMemory(
        f"{smallest.memory_bytes:,} bytes of device memory are wanted and {free_bytes:,} are free, "
        f"of which reserve_memory_mb keeps back {reserve_bytes:,}"
    )


def reserve_mb(info: DeviceInfo, knobs: KnobValues) -> int:
    return knobs.get("reserve_memory_mb", min(_USUAL_RESERVE_MB, (info.memory_bytes >> 20) // 8))


def _shared_limit(info: DeviceInfo, knobs: KnobValues) -> int:
    if info.language is Language.OPENCL and "bucket_bits" not in knobs:
        return min(info.shared_memory_bytes, _PORTABLE_SHARED_BYTES)
    return info.shared_memory_bytes


def _fastest_first(parameters: Parameters, info: DeviceInfo, knobs: KnobValues) -> list[Layout]:
    """Packed counters gain most, then two groups on a compute unit, to hide each other's waits."""

    def slowness(layout: Layout) -> tuple[bool, bool, int]:
        fits_twice = 2 * layout.shared_bytes < info.shared_memory_bytes
        return not _packs_well(parameters, layout.bucket_bits), not fits_twice, layout.bucket_bits

    batch_leaves = _CPU_BATCH_LEAVES if info.is_cpu else _GPU_BATCH_LEAVES
    best_batch = min(max(batch_leaves // parameters.leaf_count, 1), MOST_NONCES_IN_LAUNCH)
    batches = [knobs["batch"]] if "batch" in knobs else range(best_batch, 0, -1)
    all_bits = [knobs["bucket_bits"]] if "bucket_bits" in knobs else bucket_bits_range(parameters)
    layouts = sorted((_layout(parameters, info, bits, knobs) for bits in all_bits), key=slowness)
    return [replace(layout, batch=batch) for layout in layouts for batch in batches]


def _packs_well(parameters: Parameters, bucket_bits: int) -> bool:
    return 1 << bucket_bits <= _MOST_BUCKETS_PER_ROW_TO_PACK * (parameters.leaf_count >> bucket_bits)


def _layout(parameters: Parameters, info: DeviceInfo, bucket_bits: int, knobs: KnobValues) -> Layout:
    headroom = knobs.get("headroom", _DEFAULT_HEADROOM)
    packed_counters = knobs.get("packed_counters", int(_packs_well(parameters, bucket_bits)))
    layout = Layout(parameters, bucket_bits, headroom, 1, GROUP_SIZES[0], packed_counters)
    threads = max(layout.most_slots // _LEAST_SLOTS_PER_THREAD, GROUP_SIZES[0])
    power_of_two = 1 << (min(threads, info.max_group_size, GROUP_SIZES[-1]).bit_length() - 1)
    return replace(layout, group_size=knobs.get("group_size", power_of_two))

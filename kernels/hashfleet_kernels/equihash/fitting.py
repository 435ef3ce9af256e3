"""Choosing the layout for a card."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import product

from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, OutOfDeviceMemory
from hashfleet_kernels.equihash.knobs import (
    GROUP_SIZES,
    MOST_NONCES_IN_LAUNCH,
    MOST_SHARED_KIB,
    bucket_bits_range,
    long_row_tables,
)
from hashfleet_kernels.equihash.layout import Layout, Round
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.knobs import KnobValues

_USUAL_RESERVE_MB = 256
_DEFAULT_HEADROOM = 4
# All that OpenCL promises.
_PORTABLE_SHARED_KIB = 32
# A batch has about this many leaves: enough that launching its kernels costs little beside running them.
_GPU_BATCH_LEAVES = 1 << 24
_CPU_BATCH_LEAVES = 1 << 13
_MOST_BUCKETS_PER_ROW_TO_PACK = 8
# NVIDIA's A100, H100 and B200 have bandwidth to spare for wide rows. Other cards start with narrow ones.
_HBM_CAPABILITIES = (80, 90, 100)


def fit_layout(parameters: Parameters, info: DeviceInfo, free_bytes: int, knobs: KnobValues) -> Layout:
    """The fastest layout that obeys `knobs` and fits the card."""
    layouts = _fastest_first(parameters, info, knobs)
    if layouts[0].group_size > info.max_group_size:
        raise DeviceError(f"{info.model} runs groups of at most {info.max_group_size}; lower group_size")
    runnable = [layout for layout in layouts if layout.shared_bytes <= info.shared_memory_bytes]
    if not runnable:
        raise DeviceError(
            f"this layout needs {min(layout.shared_bytes for layout in layouts):,} bytes of shared memory "
            f"and {info.model} offers {info.shared_memory_bytes:,}; raise bucket_bits or lower headroom"
        )
    reserve_bytes = reserve_mb(info, knobs) << 20
    too_large = []
    for single, batch in product(runnable, _batches(parameters, info, knobs)):
        layout = replace(single, batch=batch)
        if (
            layout.memory_bytes + reserve_bytes <= free_bytes
            and max(layout.buffer_bytes) <= info.max_allocation_bytes
        ):
            return layout
        too_large.append(layout)
    smallest = min(too_large, key=lambda layout: layout.memory_bytes)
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


def race_knobs(parameters: Parameters, info: DeviceInfo) -> list[KnobValues]:
    """The knob sets whose layouts differ and may each be the fastest on this card, the default first."""
    try:
        usual = fit_layout(parameters, info, info.memory_bytes, {})
    except DeviceError:
        return [{}]
    most_wide = long_row_tables(parameters)
    other_packing = {"bucket_bits": usual.bucket_bits, "packed_counters": 1 - usual.packed_counters}
    tried: list[KnobValues] = [
        {"wide_tables": min(1, most_wide)},
        # Two groups on a compute unit hide each other's waits, but need more buckets.
        {"shared_kib": max(usual.shared_kib // 2, _PORTABLE_SHARED_KIB)},
        {"wide_tables": 0 if usual.wide_tables else most_wide},
        other_packing,
    ]
    knobs_by_rounds: dict[tuple[Round, ...], KnobValues] = {usual.rounds: {}}
    for knobs in tried:
        with suppress(DeviceError):
            knobs_by_rounds.setdefault(fit_layout(parameters, info, info.memory_bytes, knobs).rounds, knobs)
    return list(knobs_by_rounds.values())


def _fastest_first(parameters: Parameters, info: DeviceInfo, knobs: KnobValues) -> list[Layout]:
    """The layouts that obey `knobs`, for one nonce. Fewer buckets are faster, and so are packed counters."""
    shared_kib = min(knobs.get("shared_kib", MOST_SHARED_KIB), info.shared_memory_bytes >> 10)
    # A CPU runs a group's threads in turn, and pays for each of them at every barrier.
    best_group_size = GROUP_SIZES[0] if info.is_cpu else GROUP_SIZES[-1]
    group_size = knobs.get("group_size", min(info.max_group_size, best_group_size))
    headroom = knobs.get("headroom", _DEFAULT_HEADROOM)
    most_wide = long_row_tables(parameters) if info.compute_capability in _HBM_CAPABILITIES else 0

    def choices(knob: str, defaults: Iterable[int]) -> Iterable[int]:
        return [knobs[knob]] if knob in knobs else defaults

    layouts = [
        Layout(parameters, bits, headroom, 1, group_size, packed, wide, shared_kib)
        for wide in choices("wide_tables", sorted({most_wide, 0}, reverse=True))
        for bits in choices("bucket_bits", bucket_bits_range(parameters))
        for packed in choices("packed_counters", (1, 0) if _packs_well(parameters, bits) else (0,))
    ]
    # A layout that needs more than `shared_kib` is a last resort.
    return sorted(layouts, key=lambda layout: max(layout.shared_bytes, shared_kib << 10))


def _batches(parameters: Parameters, info: DeviceInfo, knobs: KnobValues) -> Iterable[int]:
    if "batch" in knobs:
        return [knobs["batch"]]
    batch_leaves = _CPU_BATCH_LEAVES if info.is_cpu else _GPU_BATCH_LEAVES
    return range(min(max(batch_leaves // parameters.leaf_count, 1), MOST_NONCES_IN_LAUNCH), 0, -1)


def _packs_well(parameters: Parameters, bucket_bits: int) -> bool:
    return 1 << bucket_bits <= _MOST_BUCKETS_PER_ROW_TO_PACK * (parameters.leaf_count >> bucket_bits)

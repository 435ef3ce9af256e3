"""A device's memory bandwidth, which is what bounds Equihash on most cards."""

from dataclasses import dataclass
from itertools import pairwise

from hashfleet_kernels.backends.base import ComputeDevice

# Far more than any card's cache.
_BUFFER_BYTES = 1 << 29
# The best pass counts, since the first ones may find the memory still at its idle clock.
_PASSES = 8
_TRANSFERS_PER_CLOCK = 2


@dataclass(frozen=True, slots=True)
class Bandwidth:
    # The speed at which the device fills its memory. It is somewhat below the rated bandwidth.
    measured_gb_per_s: float
    # 0 where the driver does not tell.
    bus_bits: int

    def rated_gb_per_s(self, memory_clock_mhz: float | None) -> float | None:
        """Return the bandwidth that a data sheet would give at this clock, or None if it is not known."""
        if not (self.bus_bits and memory_clock_mhz):
            return None
        return _TRANSFERS_PER_CLOCK * memory_clock_mhz * self.bus_bits / 8 / 1000


def measure_bandwidth(device: ComputeDevice) -> Bandwidth:
    size = min(_BUFFER_BYTES, device.info.max_allocation_bytes)
    buffer, queue = device.allocate(size), device.create_queue()
    try:
        markers = [queue.mark()]
        for _ in range(_PASSES):
            queue.clear(buffer)
            markers.append(queue.mark())
        markers[-1].wait()
        seconds = min(end.seconds_since(start) for start, end in pairwise(markers))
    finally:
        buffer.release()
    return Bandwidth(size / seconds / 1e9, device.info.memory_bus_bits)

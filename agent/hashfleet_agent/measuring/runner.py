"""What a measuring process can be asked, and its timed runs of a loaded kernel."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from random import Random

from hashfleet_agent.measuring.parity import mismatches_by_batch, parity_fault
from hashfleet_agent.worker.health import Health
from hashfleet_agent.worker.loading import LoadedKernel, default_launch_ms
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.algorithm import Unit
from hashfleet_kernels.backends.base import ComputeDevice, Language
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.search.hits import repeats_on_device
from hashfleet_kernels.search.pipeline import Finished, Pipeline, Range, Totals
from hashfleet_kernels.search.plan import Hit
from hashfleet_kernels.work import Work
from hashfleet_proto.v1.tasks_pb2 import Measurement

# A run aims for enough hits to check, and too few to slow the host.
_HITS_PER_RUN = 300
_HITS_PER_S = 100
_SPARE_HITS = 1.25
# A run stops waiting for its minimum of hits once the expected count reaches twice that minimum plus this
# number.
_OVERDUE_HITS = 40
# Retry at most this many mismatches. With more, the device is faulty whether or not they repeat.
_MOST_REPEATS = 20
# Bandwidth is measured on far more memory than any card's cache holds.
_BANDWIDTH_BYTES = 1 << 29
# The best pass counts, since the first ones may find the memory still at its idle clock.
_BANDWIDTH_PASSES = 8
_TRANSFERS_PER_CLOCK = 2


@dataclass(frozen=True, slots=True)
class ListCandidates:
    """Asks for the knob sets that are worth racing on the device."""

    config: KernelConfig


@dataclass(frozen=True, slots=True)
class CompileAhead:
    """Asks to start compiling kernels that will be loaded later. It is answered at once."""

    configs: Sequence[KernelConfig]


@dataclass(frozen=True, slots=True)
class MeasureBandwidth:
    """Asks for the device's Bandwidth."""

    backend: Language


@dataclass(frozen=True, slots=True)
class Load:
    """Asks to compile and self-test a kernel, in place of the one that is loaded."""

    config: KernelConfig
    solo: bool = False
    profile: bool = False


@dataclass(frozen=True, slots=True)
class Run:
    """Asks for a timed run. The answer is its Speed."""

    seconds: float
    # None for the device's default.
    launch_ms: float | None
    # The run goes on until it has this many hits. With 0 it looks for none, as a warm-up does.
    least_hits: int = 0


@dataclass(frozen=True, slots=True)
class Check:
    """Asks to hash the last run's hits again on the CPU. The answer is that run's Measurement."""


Request = ListCandidates | CompileAhead | MeasureBandwidth | Load | Run | Check


@dataclass(frozen=True, slots=True)
class Speed:
    """How fast a run went, and with which knobs."""

    # This is measured by the device's own time, so a busy host does not lower it.
    positions_per_s: float
    knobs: KnobValues


@dataclass(frozen=True, slots=True)
class Bandwidth:
    """A device's memory bandwidth, which is what bounds Equihash on most cards."""

    # The speed at which the device fills its memory. It is somewhat below the rated bandwidth.
    measured_gb_per_s: float
    # 0 where the driver does not tell.
    bus_bits: int

    def rated_gb_per_s(self, memory_clock_mhz: float | None) -> float | None:
        """Return the bandwidth that a data sheet would give at this clock, or None if it is not known."""
        if not (self.bus_bits and memory_clock_mhz):
            return None
        return _TRANSFERS_PER_CLOCK * memory_clock_mhz * self.bus_bits / 8 / 1000


@dataclass(frozen=True, slots=True)
class Alive:
    """Sent every second ahead of an answer that takes long."""


@dataclass(slots=True)
class _Window:
    """What one run has searched and found."""

    work: Work
    target: int
    totals: Totals = field(default_factory=Totals)
    positions: int = 0
    hits: list[Hit] = field(default_factory=list)
    kernel_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, finished: Finished[None]) -> None:
        self.totals += finished.totals
        self.positions += finished.result.positions_done
        self.hits += finished.result.hits
        for name, seconds in finished.result.kernel_s.items():
            self.kernel_s[name] += seconds


class Runner:
    """Times one kernel. The first run must be a warm-up, since a run's target follows from the speed."""

    def __init__(self, load: Load, kernel: LoadedKernel, keep_alive: Callable[[], None]) -> None:
        self._kernel = kernel
        self._searcher = kernel.searcher
        self._load = load
        self._algorithm = kernel.algorithm
        self._pipeline: Pipeline[None] = Pipeline(self._algorithm, self._searcher)
        self._health = Health(self._algorithm.work_per_position)
        self._keep_alive = keep_alive
        self._window = self._new_window(0)

    def close(self) -> None:
        self._searcher.close()

    def run(self, order: Run) -> Speed:
        pipeline = self._pipeline
        pipeline.launch_ms = order.launch_ms or self._default_launch_ms
        self._window = window = self._new_window(self._target(order))
        positions = 256**window.work.extranonce.size * self._algorithm.nonces_per_extranonce
        offered = Range(window.work, 0, positions, window.target, None)
        while not window.totals.launches or not self._is_over(order):
            while pipeline.has_room:
                offered = offered.after(pipeline.submit(offered).count)
            window.add(pipeline.wait())
            self._keep_alive()
        for finished in pipeline.drain():
            window.add(finished)
        return Speed(window.positions / window.totals.device_s, dict(self._searcher.knobs))

    def check(self) -> Measurement:
        window, totals = self._window, self._window.totals
        hits = list(dict.fromkeys(window.hits))
        mismatches: list[Hit] = []
        for batch in mismatches_by_batch(self._algorithm.name, window.work, window.target, hits):
            mismatches += batch
            self._keep_alive()
        good = len(hits) - len(mismatches)
        approximate = self._count_approximate(good, mismatches)
        work = good if self._algorithm.unit is Unit.SOLUTIONS else totals.work_done
        measurement = Measurement(
            algorithm=self._algorithm.name,
            unit=self._algorithm.unit,
            backend=self._load.config.backend,
            knobs=self._searcher.knobs,
            launch_ms=self._pipeline.launch_ms,
            window_rates=[work / totals.elapsed_s],
            elapsed_s=totals.elapsed_s,
            launches=totals.launches,
            work=work,
            positions=window.positions,
            hits_checked=len(window.hits),
            hits_expected=self._hits_expected(),
            wrong_results=len(window.hits) - good - approximate,
            approximate_results=approximate,
            hits_lost=totals.hits_lost,
            rows_dropped=totals.rows_dropped,
            host_share=totals.host_share,
            kernel_s=window.kernel_s,
        )
        measurement.parity_fault = parity_fault(measurement)
        return measurement

    @cached_property
    def _default_launch_ms(self) -> float:
        return default_launch_ms(self._kernel)

    def _new_window(self, target: int) -> _Window:
        return _Window(self._algorithm.sample_work(Random(), solo=self._load.solo), target)

    def _target(self, order: Run) -> int:
        if not order.least_hits:
            return 0
        # A device's solution count cannot be trusted as its hash count can, so every solution is verified as
        # a hit.
        if self._algorithm.unit is Unit.SOLUTIONS:
            return self._algorithm.target_for(1)
        hits = max(order.least_hits * _SPARE_HITS, min(_HITS_PER_RUN, _HITS_PER_S * order.seconds))
        # Prefer the last run's speed, which reflects a busy host, unless that run began with very small
        # launches.
        speed = max(
            self._window.positions / self._window.totals.elapsed_s, self._pipeline.positions_per_s / 4
        )
        return self._algorithm.target_for(speed * order.seconds / hits)

    def _is_over(self, order: Run) -> bool:
        return self._window.totals.elapsed_s >= order.seconds and (
            len(self._window.hits) >= order.least_hits
            or self._hits_expected() > 2 * order.least_hits + _OVERDUE_HITS
        )

    def _hits_expected(self) -> float:
        work = self._window.positions * self._algorithm.work_per_position
        return work / self._algorithm.work_at(self._window.target)

    def _count_approximate(self, good: int, mismatches: list[Hit]) -> int:
        for _ in range(good):
            self._health.note_good_hit()
        work, target = self._window.work, self._window.target
        return sum(
            self._health.excuse_mismatch(repeats=repeats_on_device(self._searcher, work, target, hit))
            for hit in mismatches[:_MOST_REPEATS]
        )


def measure_bandwidth(device: ComputeDevice) -> Bandwidth:
    size = min(_BANDWIDTH_BYTES, device.info.max_allocation_bytes)
    buffer, queue = device.allocate(size), device.create_queue()
    try:
        markers = [queue.mark()]
        for _ in range(_BANDWIDTH_PASSES):
            queue.clear(buffer)
            markers.append(queue.mark())
        markers[-1].wait()
        seconds = min(end.seconds_since(start) for start, end in pairwise(markers))
    finally:
        buffer.release()
    return Bandwidth(size / seconds / 1e9, device.info.memory_bus_bits)

"""Timed runs of one loaded searcher, inside the measuring process."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from hashfleet_agent.measuring.messages import Load, Run
from hashfleet_agent.measuring.parity import mismatches_by_batch, parity_fault
from hashfleet_agent.worker.health import Health
from hashfleet_kernels.algorithm import Unit
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.hits import repeats_on_device
from hashfleet_kernels.search.pipeline import Finished, Pipeline, Range, Totals
from hashfleet_kernels.search.plan import Hit, Searcher
from hashfleet_kernels.work import Work
from hashfleet_proto.v1.tasks_pb2 import Measurement

# Enough hits to check, and too few to slow the host.
_HITS_PER_RUN = 300
_HITS_PER_S = 100
_SPARE_HITS = 1.25
# A device that has not found its least hits by this many more than twice their number never will.
_OVERDUE_HITS = 40
# Past this many mismatches there is no point in asking whether they repeat.
_MOST_REPEATS = 20


@dataclass(slots=True)
class _Window:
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
    """A warm-up comes first, since a run's target follows from the device's speed."""

    def __init__(self, load: Load, searcher: Searcher, keep_alive: Callable[[], None]) -> None:
        self.searcher = searcher
        self._load = load
        self._algorithm = ALGORITHMS[load.config.algorithm]
        self._pipeline: Pipeline[None] = Pipeline(self._algorithm, searcher)
        self._health = Health(self._algorithm.work_per_position)
        self._keep_alive = keep_alive
        self._window = self._new_window(0)

    def run(self, order: Run) -> None:
        pipeline = self._pipeline
        pipeline.launch_ms = order.launch_ms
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
            knobs=self.searcher.knobs,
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

    def _new_window(self, target: int) -> _Window:
        return _Window(self._algorithm.sample_work(Random(), solo=self._load.solo), target)

    def _target(self, order: Run) -> int:
        if not order.least_hits:
            return 0
        # A device's count of hashes can be trusted. Its count of solutions cannot, so each one is a hit.
        if self._algorithm.unit is Unit.SOLUTIONS:
            return self._algorithm.target_for(1)
        hits = max(order.least_hits * _SPARE_HITS, min(_HITS_PER_RUN, _HITS_PER_S * order.seconds))
        # The run before shows what a busy host allows, but it may have begun with very small launches.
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
            self._health.excuse_mismatch(repeats=repeats_on_device(self.searcher, work, target, hit))
            for hit in mismatches[:_MOST_REPEATS]
        )

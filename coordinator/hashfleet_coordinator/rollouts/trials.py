"""A canary's trials."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hashfleet_coordinator.benchmarks.orders import check_measurement
from hashfleet_coordinator.benchmarks.routing import Router, TaskFailed
from hashfleet_coordinator.config.selectors import name_of
from hashfleet_coordinator.context import DeviceLister
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.rollouts.trial import TrialResult
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import LEAST_TRIAL_HITS
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Task

_ORDER = BenchOrder(windows=1, window_s=5, warm_up_s=1, least_hits=LEAST_TRIAL_HITS)


@dataclass(frozen=True, slots=True)
class Trials:
    router: Router
    list_devices: DeviceLister

    async def __call__(self, names: Sequence[str]) -> Mapping[str, TrialResult]:
        wanted = set(names)
        views = {name_of(view): view for view in await self.list_devices() if name_of(view) in wanted}
        return dict(zip(views, await asyncio.gather(*map(self._run, views.values())), strict=True))

    async def _run(self, view: DeviceView) -> TrialResult:
        try:
            update = await self.router.run(view, Task(algorithm=view.algorithm, bench=_ORDER), lambda _: None)
            check_measurement(update.measurement, view.algorithm)
        except CoordinatorError as error:
            return TrialResult(crashed=isinstance(error, TaskFailed) and error.crashed, error=str(error))
        measurement = update.measurement
        # From positions, since a few hundred solutions vary by 5% from chance alone. Parity covers the yield.
        work = measurement.positions * ALGORITHMS[view.algorithm].work_per_position
        return TrialResult(
            rate=work / measurement.elapsed_s,
            hits_checked=measurement.hits_checked,
            wrong_results=measurement.wrong_results,
            error=measurement.parity_fault,
        )

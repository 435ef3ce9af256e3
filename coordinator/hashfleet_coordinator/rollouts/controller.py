"""Runs canary rollouts: it reads the fleet, runs trials, and stores each step that `canary` decides."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hashfleet_coordinator.benchmarks.orders import check_measurement
from hashfleet_coordinator.benchmarks.routing import Router, TaskFailed
from hashfleet_coordinator.config.layering import Layers
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.revising import abandon_rollout
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_coordinator.config.state import Phase, Rollout
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.queries.snapshot import DeviceLister
from hashfleet_coordinator.rollouts import canary
from hashfleet_coordinator.rollouts.judging import Trial, TrialResult
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import LEAST_TRIAL_HITS
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Task

_TRIAL_TIMEOUT_S = 1800
_ORDER = BenchOrder(windows=1, window_s=5, warm_up_s=1, least_hits=LEAST_TRIAL_HITS)


class RolloutController:
    """Moves the running rollout on by one step at a time, while this coordinator leads."""

    def __init__(
        self, live: LiveState, list_devices: DeviceLister, is_leader: IsLeader, trial: Trial | None
    ) -> None:
        self._live = live
        self._list_devices = list_devices
        self._is_leader = is_leader
        self._trial = trial
        # When this coordinator began to watch the rollout without a break.
        self._since: float | None = None

    async def step(self) -> None:
        snapshot = self._live.snapshot
        rollout, since, self._since = snapshot.state.running_rollout, self._since or time.time(), None
        if rollout is None or not self._is_leader():
            return
        views = {name_of(view): view for view in await self._list_devices()}
        due = canary.trial_due(rollout, views)
        results = await self._measure(due) if due else None
        now = time.time()
        old, new = Layers(snapshot.base, now), Layers(snapshot.configuration, now)

        def settings(view: DeviceView) -> tuple[Settings, Settings]:
            device = facts_of(view)
            return old.for_device(device, view.algorithm).settings, new.for_device(
                device, view.algorithm
            ).settings

        moved = canary.advance(rollout, canary.CanaryObservation(now, since, views, settings, results))
        if moved != rollout:
            await self._live.edit(lambda edit: _store_step(edit, rollout, moved))
        self._since = since

    async def _measure(self, names: list[str]) -> Mapping[str, TrialResult]:
        if self._trial is None:
            return dict.fromkeys(names, TrialResult(error="this coordinator cannot run trials"))
        try:
            return await asyncio.wait_for(self._trial(names), _TRIAL_TIMEOUT_S)
        except (CoordinatorError, TimeoutError) as error:
            return dict.fromkeys(names, TrialResult(error=str(error) or "it took too long"))


def _store_step(edit: Edit, rollout: Rollout, moved: Rollout) -> None:
    # An operator, or another leader, may have changed the rollout in the meantime.
    if edit.state.rollout != rollout:
        return
    if moved.phase is Phase.ROLLED_BACK:
        abandon_rollout(edit, moved.message, rollout.actor)
        return
    edit.set(rollout=moved)
    if moved.message != rollout.message:
        edit.note(EventKind.CANARY, moved.message, rollout.actor)


@dataclass(frozen=True, slots=True)
class Trials:
    """Runs a canary's trials: a short bench on each device, in which every hit is checked."""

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
        # The rate comes from the positions searched, because a count of a few hundred solutions varies by 5%
        # from chance alone. The parity check catches a fall in solutions for each position.
        work = measurement.positions * ALGORITHMS[view.algorithm].work_per_position
        return TrialResult(
            rate=work / measurement.elapsed_s,
            hits_checked=measurement.hits_checked,
            wrong_results=measurement.wrong_results,
            error=measurement.parity_fault,
        )

"""The canary, as a state machine with no I/O and no clock.

The first wave goes through baseline, applying, watching and trial. Each later wave goes through applying and
watching only.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hashfleet_coordinator.config.selectors import name_of
from hashfleet_coordinator.config.state import Phase, Rollout
from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.rollouts import judging
from hashfleet_coordinator.rollouts.judging import TrialResult
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings

DEFAULT_WATCH_S = 60
# How long a step waits for a device that is not ready.
STEP_TIMEOUT_S = 300

# A later wave is this many times the devices reached so far.
_WAVE_GROWTH = 3
# Among hundreds of cards, a few fail for unrelated reasons. Later waves tolerate this fraction.
_BACKGROUND_FAULTS = 0.02
_MINING = DeviceState.DEVICE_STATE_MINING
_IDLE_ON_PURPOSE = (DeviceState.DEVICE_STATE_PAUSED, DeviceState.DEVICE_STATE_YIELDING)
_NO_RESULT = TrialResult(error="no result came back")


@dataclass(frozen=True, slots=True)
class CanaryPlan:
    """The size of a canary's first wave: a number of `devices`, or a `percent` of the affected mining
    devices.
    """

    devices: int = 0
    percent: float = 0
    watch_s: float = DEFAULT_WATCH_S

    def first_wave(self, candidates: int) -> int:
        return self.devices or math.ceil(candidates * self.percent / 100)


@dataclass(frozen=True, slots=True)
class CanaryObservation:
    now: float
    # When this coordinator began to follow the canary. Earlier time counts toward no watch and no timeout.
    since: float
    views: Mapping[str, DeviceView]
    # Returns a device's settings before and after the change.
    settings: Callable[[DeviceView], tuple[Settings, Settings]]
    # The results of the trial that `trial_due` asked for.
    trial: Mapping[str, TrialResult] | None = None


def spread(views: Iterable[DeviceView]) -> list[DeviceView]:
    """Order devices so that the first ones cover as many models, and then as many hosts, as possible."""
    seen: Counter[tuple[str, str]] = Counter()

    def turn(kind: str, value: str) -> int:
        seen[kind, value] += 1
        return seen[kind, value]

    by_host = sorted(sorted(views, key=name_of), key=lambda view: turn("agent", view.agent))
    return sorted(by_host, key=lambda view: turn("model", view.info.model))


def begin(revision: int, actor: str, plan: CanaryPlan, mining: Sequence[DeviceView], now: float) -> Rollout:
    ordered = spread(mining)
    size = plan.first_wave(len(ordered))
    wave = {name_of(view): judging.figures_of(view) for view in ordered[:size]}
    return Rollout(
        revision=revision,
        base_revision=revision - 1,
        actor=actor,
        watch_s=plan.watch_s,
        phase_started=now,
        wave=wave,
        waiting=tuple(map(name_of, ordered[size:])),
        message=f"measuring {listed(list(wave))} before the change",
    )


def trial_due(rollout: Rollout, views: Mapping[str, DeviceView]) -> list[str]:
    """Return the devices to run a trial on before the next `advance`."""
    is_ready = all(name in views and views[name].state == _MINING for name in rollout.wave)
    return list(rollout.wave) if is_ready and rollout.phase in (Phase.BASELINE, Phase.TRIAL) else []


def advance(rollout: Rollout, seen: CanaryObservation) -> Rollout:
    """Take the next step. If that is a rollback, the result's message gives the reason."""
    step = _Step(_with_counters_rebased(rollout, seen.views), seen)
    if rollout.phase is Phase.BASELINE:
        return step.take_baseline()
    faults = step.verdicts(lambda name: judging.fault(step.rollout.wave[name], seen.views[name]))
    if len(faults) > step.tolerated:
        return step.roll_back(faults)
    if rollout.phase is Phase.APPLYING:
        return step.await_settings()
    return step.watch(faults) if rollout.phase is Phase.WATCHING else step.judge_trial()


def _with_counters_rebased(rollout: Rollout, views: Mapping[str, DeviceView]) -> Rollout:
    """Lower the stored counters to match a coordinator that has restarted and counts from 0 again."""
    wave = dict(rollout.wave)
    for name in wave.keys() & views.keys():
        for counter in ("wrong_results", "restarts"):
            if (count := getattr(views[name], counter)) < getattr(wave[name], counter):
                wave[name] = wave[name].model_copy(update={counter: count})
    return rollout.model_copy(update={"wave": wave})


@dataclass(frozen=True, slots=True)
class _Step:
    rollout: Rollout
    seen: CanaryObservation

    @property
    def is_first_wave(self) -> bool:
        return len(self.rollout.reached) <= len(self.rollout.wave)

    @property
    def tolerated(self) -> int:
        return 0 if self.is_first_wave else int(len(self.rollout.wave) * _BACKGROUND_FAULTS)

    @property
    def elapsed_s(self) -> float:
        return self.seen.now - max(self.rollout.phase_started, self.seen.since)

    def verdicts(self, judge: Callable[[str], str]) -> dict[str, str]:
        known = (name for name in self.rollout.wave if name in self.seen.views)
        return {name: reason for name in known if (reason := judge(name))}

    def take_baseline(self) -> Rollout:
        if (trial := self.seen.trial) is None:
            return self._wait_for(self._not_mining(), "did not mine before the change")
        results = {name: trial.get(name, _NO_RESULT) for name in self.rollout.wave}
        if faults := {name: reason for name in results if (reason := judging.trial_fault(results[name]))}:
            return self.roll_back({name: f"{reason}, before the change" for name, reason in faults.items()})
        wave = {
            name: judging.figures_of(self.seen.views[name]).model_copy(update={"trial_rate": result.rate})
            for name, result in results.items()
        }
        return self._enter(Phase.APPLYING, f"changing {listed(list(wave))}", wave=wave, reached=tuple(wave))

    def await_settings(self) -> Rollout:
        late = self._failing(lambda view: view.revision == self.rollout.revision and view.settings_current)
        if len(late) > self.tolerated:
            return self._wait_for(late, "did not take the change")
        return self._enter(Phase.WATCHING, f"watching {listed(list(self.rollout.wave))}")

    def watch(self, faults: Mapping[str, str]) -> Rollout:
        if self.elapsed_s < self.rollout.watch_s:
            return self.rollout
        if len(idle := self._not_mining()) > self.tolerated:
            return self._wait_for(idle, "did not mine under the change", after_s=self.rollout.watch_s)
        if len(faults := {**self.verdicts(self._decline), **faults}) > self.tolerated:
            return self.roll_back(faults)
        if self.is_first_wave:
            return self._enter(Phase.TRIAL, f"checking the hits of {listed(list(self.rollout.wave))}")
        return self._next_wave()

    def judge_trial(self) -> Rollout:
        if (trial := self.seen.trial) is None:
            return self._wait_for(self._not_mining(), "did not mine under the change")

        def judge(name: str) -> str:
            earlier, view, result = (
                self.rollout.wave[name],
                self.seen.views[name],
                trial.get(name, _NO_RESULT),
            )
            if (reason := judging.trial_fault(result)) or view.algorithm != earlier.algorithm:
                return reason
            return judging.trial_decline(earlier, result, *self.seen.settings(view))

        return self.roll_back(faults) if (faults := self.verdicts(judge)) else self._next_wave()

    def roll_back(self, faults: Mapping[str, str]) -> Rollout:
        return self._enter(Phase.ROLLED_BACK, listed([f"{name} {reason}" for name, reason in faults.items()]))

    def _decline(self, name: str) -> str:
        view = self.seen.views[name]
        if view.state != _MINING:
            return ""
        return judging.decline(self.rollout.wave[name], view, *self.seen.settings(view))

    def _next_wave(self) -> Rollout:
        """Start the next wave. An idle device has no figures to compare, so it gets the change at the end."""
        rollout, views = self.rollout, self.seen.views
        mining = [name for name in rollout.waiting if name in views and views[name].state == _MINING]
        wave = {
            name: judging.figures_of(views[name]) for name in mining[: _WAVE_GROWTH * len(rollout.reached)]
        }
        if not wave:
            passed = f"revision {rollout.revision} passed its canary and is now for every device"
            return self._enter(Phase.COMPLETED, passed)
        return self._enter(
            Phase.APPLYING,
            f"{len(rollout.reached)} passed; changing {listed(list(wave))}",
            wave=wave,
            reached=(*rollout.reached, *wave),
            waiting=tuple(name for name in rollout.waiting if name not in wave),
        )

    def _not_mining(self) -> list[str]:
        excused = () if self.is_first_wave else _IDLE_ON_PURPOSE
        return self._failing(lambda view: view.state == _MINING or view.state in excused)

    def _failing(self, is_ready: Callable[[DeviceView], bool]) -> list[str]:
        views = self.seen.views
        return [name for name in self.rollout.wave if name not in views or not is_ready(views[name])]

    def _wait_for(self, names: list[str], reason: str, after_s: float = 0) -> Rollout:
        if self.elapsed_s < after_s + STEP_TIMEOUT_S or not names:
            return self.rollout
        return self.roll_back(dict.fromkeys(names, f"{reason} within {STEP_TIMEOUT_S // 60} minutes"))

    def _enter(self, phase: Phase, message: str, **fields: Any) -> Rollout:
        moved = {"phase": phase, "phase_started": self.seen.now, "message": message}
        return self.rollout.model_copy(update=moved | fields)

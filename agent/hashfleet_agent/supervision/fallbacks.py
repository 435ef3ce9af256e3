"""Which backend and knobs a device runs an algorithm with, and what it falls back to when they fail."""

from collections.abc import Sequence
from typing import NamedTuple

from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.knobs import KnobError, KnobValues, check_knobs
from hashfleet_proto.v1.settings_pb2 import SettingStatus


class KernelRequest(NamedTuple):
    """What a device's pool and profile ask it to run."""

    algorithm: Algorithm
    # Empty for the device's first choice.
    backend: str
    knobs: KnobValues
    # The backends that see the device, best first.
    available: Sequence[Language]


class FallbackChain:
    """The kernel configurations to try, in order.

    The requested one comes first, then the same without its knobs, then the device's other backends.
    """

    def __init__(self, request: KernelRequest) -> None:
        self.request = request
        offered = {knob.name for knob in request.algorithm.knobs}
        self._asked = {name: value for name, value in request.knobs.items() if name in offered}
        self._out_of_range = {name: fault for name in self._asked if (fault := self._range_fault(name))}
        knobs = {name: value for name, value in self._asked.items() if name not in self._out_of_range}
        self._choices = [
            KernelConfig(request.algorithm.name, backend, chosen)
            for backend in sorted(request.available, key=lambda backend: backend != request.backend)
            for chosen in ((knobs, {}) if knobs else ({},))
        ]
        # Why each choice before the current one did not load.
        self._failures: list[str] = []

    @property
    def current(self) -> KernelConfig:
        return self._choices[len(self._failures)]

    @property
    def is_on_fallback(self) -> bool:
        return bool(self._failures)

    @property
    def backend_reason(self) -> str:
        """Return the reason why the device is not using its preferred backend."""
        best = self.request.available[0]
        if self.current.backend == best:
            return ""
        if failure := self._failure_on(best):
            return f"{best} failed: {failure}"
        return f"its profile asks for {self.current.backend}"

    def fall_back(self, reason: str) -> bool:
        """Move on from a choice that did not load. If none is left, go back to the first and return False."""
        self._failures.append(reason)
        if len(self._failures) == len(self._choices):
            self._failures.clear()
        return bool(self._failures)

    def start_over(self) -> None:
        self._failures.clear()

    def statuses(self, knobs_in_force: KnobValues | None, error: str) -> list[SettingStatus]:
        """Say what became of each setting.

        `knobs_in_force` is None when no worker is loaded, and `error` is set if that is because it failed.
        """
        current, asked_backend = self.current, self.request.backend
        statuses = []
        if asked_backend:
            refusal = ""
            if asked_backend not in self.request.available:
                refusal = f"{asked_backend} does not see this device; `hashfleet doctor` on its host says why"
            elif current.backend != asked_backend:
                refusal = self._failure_on(Language(asked_backend))
            applied = "" if knobs_in_force is None else current.backend.value
            statuses.append(
                SettingStatus(key="backend", desired=asked_backend, applied=applied, refusal=refusal or error)
            )
        for name, value in sorted(self._asked.items()):
            refusal = self._out_of_range.get(name) or (error if name in current.knobs else self._failures[-1])
            applied = str((knobs_in_force or {}).get(name, ""))
            statuses.append(
                SettingStatus(key=f"knobs.{name}", desired=str(value), applied=applied, refusal=refusal)
            )
        return statuses

    def _failure_on(self, backend: Language) -> str:
        failed = zip(self._choices, self._failures, strict=False)
        return {choice.backend: failure for choice, failure in failed}.get(backend, "")

    def _range_fault(self, name: str) -> str:
        try:
            check_knobs(self.request.algorithm.knobs, {name: self._asked[name]})
        except KnobError as error:
            return str(error)
        return ""

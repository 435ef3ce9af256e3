"""The only code that writes to a card: it saves the old value, writes, reads back, and puts back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hashfleet_agent.hardware.baseline import Baseline
from hashfleet_agent.hardware.card import Card, CardError, CardLost, Control
from hashfleet_agent.hardware.keys import Key
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.ranges import objection

RETRY_S = 10.0
# A setting that cannot be read is written again this often, in case a reset has wiped it unseen.
REWRITE_S = 30.0


@dataclass(frozen=True, slots=True)
class _Written:
    value: float | None
    # What the card read just afterwards, which differs from `value` by the driver's rounding.
    reading: float | None
    confirmed: bool
    at: float


@dataclass(frozen=True, slots=True)
class _Failure:
    value: float | None
    reason: str
    at: float


def describe(value: float | None) -> str:
    return "automatic" if value is None else f"{round(value, 1):g}"


def _close(first: float | None, second: float | None, slack: float) -> bool:
    return first is second if first is None or second is None else abs(first - second) <= slack


class Tuner:
    """Its calls block, and must come from one thread at a time."""

    def __init__(self, card: Card, options: TuningOptions, state_dir: Path) -> None:
        self.controls = card.controls()
        self.baseline = Baseline(state_dir, card.info)
        self._options = options
        self._written: dict[str, _Written] = {}
        self._failures: dict[str, _Failure] = {}
        self._objections: dict[str, str] = {}
        self._failed_restores: dict[str, _Failure] = {}

    def refusal(self, key: str) -> str:
        failure = self._failures.get(key)
        return self._objections.get(key) or (failure.reason if failure else "")

    def applied(self, key: str) -> str:
        if (written := self._written.get(key)) is None:
            return ""
        return describe(written.reading if written.confirmed else written.value)

    def not_put_back(self) -> dict[str, str]:
        """Why each setting that should have its old value again does not."""
        return {name: failure.reason for name, failure in self._failed_restores.items()}

    def keep(self, wanted: Mapping[Key, float | None], now: float, was_reset: bool = False) -> list[str]:
        """Bring the card to `wanted`, and all else to how it was found. Returns what had been wiped.

        A refused value leaves its key's previous one in force: a typing error must not lift a power limit.
        """
        self._objections = {
            key: reason
            for key, value in wanted.items()
            if value is not None and (reason := objection(key, value, self.controls, self._options))
        }
        if not self._options.allowed:
            return []
        targets = self._targets(wanted)
        self._put_back(targets, now)
        wiped = [name for name in self._written if self._has_drifted(name)]
        if wiped or was_reset:
            wiped += [name for name, written in self._written.items() if not written.confirmed]
        for name, value in targets.items():
            if name in wiped:
                self._written.pop(name)
            if self._is_due(name, value, now):
                self._attempt(name, value, now)
        return [name for name in wiped if name in self._written]

    def restore(self) -> None:
        """Put everything back now. What fails stays in the baseline."""
        if self._options.allowed:
            self._failed_restores.clear()
            self._put_back({}, now=-math.inf)

    def _targets(self, wanted: Mapping[Key, float | None]) -> dict[str, float | None]:
        targets: dict[str, float | None] = {}
        for key in Key:
            if key not in wanted or key not in self.controls:
                continue
            if key in self._objections and key not in self._written:
                continue
            if requires := self.controls[key].requires:
                targets[requires[0]] = requires[1]
            targets[key] = self._written[key].value if key in self._objections else wanted[key]
        return targets

    def _has_drifted(self, name: str) -> bool:
        control, written = self.controls[name], self._written[name]
        if control.read is None or not written.confirmed:
            return False
        try:
            return not _close(control.read(), written.reading, control.slack)
        except CardLost:
            raise
        except CardError:
            return False

    def _is_due(self, name: str, value: float | None, now: float) -> bool:
        if (failure := self._failures.get(name)) and failure.value == value:
            return now - failure.at >= RETRY_S
        self._failures.pop(name, None)
        written = self._written.get(name)
        return (
            not written or written.value != value or (not written.confirmed and now - written.at >= REWRITE_S)
        )

    def _attempt(self, name: str, value: float | None, now: float) -> None:
        requires = self.controls[name].requires
        try:
            if requires and requires[0] not in self._written:
                raise CardError(self.refusal(requires[0]))
            self._write(name, value, now)
            self._failures.pop(name, None)
        except CardLost:
            raise
        except CardError as error:
            self._failures[name] = _Failure(value, str(error), now)

    def _write(self, name: str, value: float | None, now: float) -> None:
        control = self.controls[name]
        is_first = name not in self.baseline.values
        if is_first:
            self.baseline.remember(name, _read(control))
        try:
            control.write(value)
        except CardError:
            if is_first and _read(control) == self.baseline.values[name]:
                self.baseline.forget(name)
            raise
        self._written.pop(name, None)
        reading = _read(control)
        confirmed = control.read is not None and _close(reading, value, control.slack)
        if control.read and not confirmed and not (control.may_read_zero and reading == 0):
            raise CardError(f"the driver took the value, but the card reads {describe(reading)}")
        self._written[name] = _Written(value, reading, confirmed, now)

    def _put_back(self, targets: Mapping[str, float | None], now: float) -> None:
        self._written = {name: each for name, each in self._written.items() if name in targets}
        self._failures = {name: each for name, each in self._failures.items() if name in targets}
        earlier, self._failed_restores = self._failed_restores, {}
        for name, value in reversed(self.baseline.values.items()):
            if name in targets:
                continue
            if name in earlier and now - earlier[name].at < RETRY_S:
                self._failed_restores[name] = earlier[name]
                continue
            try:
                self._write_old_value(name, value)
            except CardError as error:
                self._failed_restores[name] = _Failure(value, str(error), now)

    def _write_old_value(self, name: str, value: float | None) -> None:
        if (control := self.controls.get(name)) is None:
            raise CardError("the driver no longer offers this setting")
        control.write(value)
        if control.read and not _close(reading := control.read(), value, control.slack):
            raise CardError(f"the driver took the old value, but the card reads {describe(reading)}")
        self.baseline.forget(name)


def _read(control: Control) -> float | None:
    return control.read() if control.read else None

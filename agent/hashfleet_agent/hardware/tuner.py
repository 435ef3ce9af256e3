"""Writing settings to a card: save the old value, write, read back, and put back. No other code writes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hashfleet_agent.hardware.baseline import Baseline
from hashfleet_agent.hardware.card import Card, CardError, CardLost, Control
from hashfleet_agent.hardware.keys import Key, describe
from hashfleet_agent.hardware.options import TuningOptions, allowed_ranges, range_refusal
from hashfleet_proto.v1.device_pb2 import DeviceInfo

RETRY_S = 10.0
# A setting that cannot be read back exactly is written again this often, in case something has changed it.
REWRITE_S = 30.0
# The card is probed again this often while a control is missing. It may have been suspended or resetting.
PROBE_AGAIN_S = 3.0


@dataclass(frozen=True, slots=True)
class _Written:
    value: float | None
    # What the card read just after the write. The driver's rounding can make it differ from `value`.
    reading: float | None
    # The reading showed that the write took effect.
    confirmed: bool
    at: float


@dataclass(frozen=True, slots=True)
class _Failure:
    value: float | None
    reason: str
    at: float


class Tuner:
    """Keeps one card at its desired settings. Its calls block, and must come from one thread at a time."""

    def __init__(self, card: Card, options: TuningOptions, state_dir: Path) -> None:
        self.controls: dict[str, Control] = {}
        self.baseline = Baseline(state_dir, card.info)
        self._card, self._options = card, options
        self._written: dict[str, _Written] = {}
        self._failures: dict[str, _Failure] = {}
        # Why each desired value was refused without being tried on the card.
        self._refusals: dict[str, str] = {}
        self._failed_restores: dict[str, _Failure] = {}
        self._probed_at = -math.inf
        if options.allowed:
            self._probe()

    def look_for(self, names: Iterable[str], now: float) -> None:
        """Probe the card again if it lacks one of these controls, or one whose old value is saved."""
        missing = {*names, *self.baseline.values} - self.controls.keys()
        if missing and self._options.allowed and now - self._probed_at >= PROBE_AGAIN_S:
            self._probed_at = now
            self._probe()

    def _probe(self) -> None:
        found = {name: each for name, each in self._card.controls().items() if name not in self.controls}
        self.controls |= found
        if ranges := allowed_ranges(found, self._options):
            for key, allowed in ranges.items():
                # After a crash the card is still tuned, so its original value is the saved one.
                if (saved := self.baseline.values.get(key)) is not None:
                    allowed.baseline = saved
                elif key in self.baseline.values:
                    allowed.ClearField("baseline")
            # The event loop reads `info` meanwhile, so it is replaced whole.
            info = DeviceInfo(tunable=ranges)
            info.MergeFrom(self._card.info)
            self._card.info = info

    def refusal(self, key: str) -> str:
        """Return why the key's desired value is not in force, or "" if it is."""
        failure = self._failures.get(key)
        return self._refusals.get(key) or (failure.reason if failure else "")

    def applied(self, key: str) -> str:
        if (written := self._written.get(key)) is None:
            return ""
        return describe(written.reading if written.confirmed else written.value)

    def not_put_back(self) -> dict[str, str]:
        """Return the settings that could not be put back, each with the reason."""
        return {name: failure.reason for name, failure in self._failed_restores.items()}

    def keep(self, wanted: Mapping[Key, float | None], now: float, was_reset: bool = False) -> list[str]:
        """Apply `wanted`, and put every other setting back as it was found.

        Returns the settings that had been changed behind our back, and are now applied again. A refused
        value leaves the key's previous value in force, so that a typing error cannot lift a power limit.
        """
        self._refusals = {
            key: reason
            for key, value in wanted.items()
            if value is not None and (reason := self._refusal_of(key, value))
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
        """Put everything back now. A setting that fails stays in the baseline."""
        if self._options.allowed:
            self._failed_restores.clear()
            self._put_back({}, now=-math.inf)

    def _refusal_of(self, key: Key, value: float) -> str:
        if not self._options.allowed:
            return "the agent was started without --allow-tuning"
        if key not in self.controls:
            return self._card.why_missing(key)
        return range_refusal(key, value, self.controls[key], self._options)

    def _targets(self, wanted: Mapping[Key, float | None]) -> dict[str, float | None]:
        targets: dict[str, float | None] = {}
        for key in Key:
            if key not in wanted or key not in self.controls:
                continue
            if key in self._refusals and key not in self._written:
                continue
            if requires := self.controls[key].requires:
                targets[requires[0]] = requires[1]
            targets[key] = self._written[key].value if key in self._refusals else wanted[key]
        return targets

    def _has_drifted(self, name: str) -> bool:
        control, written = self.controls[name], self._written[name]
        if control.read is None or not written.confirmed:
            return False
        try:
            return not control.agrees(control.read(), written.reading)
        except CardLost:
            raise
        except CardError:
            return False

    def _is_due(self, name: str, value: float | None, now: float) -> bool:
        if (failure := self._failures.get(name)) and failure.value == value:
            return now - failure.at >= RETRY_S
        self._failures.pop(name, None)
        written = self._written.get(name)
        if not written or written.value != value:
            return True
        return (not written.confirmed or self.controls[name].read_lags) and now - written.at >= REWRITE_S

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
                self.baseline.forget([name])
            raise
        self._written.pop(name, None)
        reading = _read(control)
        confirmed = control.read is not None and control.agrees(reading, value)
        if control.read and not confirmed and not (control.may_read_zero and reading == 0):
            raise CardError(f"the driver took the value, but the card reads {describe(reading)}")
        self._written[name] = _Written(value, value if control.read_lags else reading, confirmed, now)

    def _put_back(self, targets: Mapping[str, float | None], now: float) -> None:
        self._written = {name: each for name, each in self._written.items() if name in targets}
        self._failures = {name: each for name, each in self._failures.items() if name in targets}
        earlier, self._failed_restores = self._failed_restores, {}
        restored = []
        for name, value in reversed(self.baseline.values.items()):
            if name in targets:
                continue
            if name in earlier and now - earlier[name].at < RETRY_S:
                self._failed_restores[name] = earlier[name]
                continue
            try:
                self._write_old_value(name, value)
                restored.append(name)
            except CardError as error:
                self._failed_restores[name] = _Failure(value, str(error), now)
        # The disk comes last, so that a slow or full one cannot hold up the card.
        self.baseline.forget(restored)

    def _write_old_value(self, name: str, value: float | None) -> None:
        if (control := self.controls.get(name)) is None:
            raise CardError(f"the driver does not offer it now: {self._card.why_missing(name)}")
        control.write(value)
        if control.read and not control.agrees(reading := control.read(), value):
            raise CardError(f"the driver took the old value, but the card reads {describe(reading)}")


def _read(control: Control) -> float | None:
    return control.read() if control.read else None

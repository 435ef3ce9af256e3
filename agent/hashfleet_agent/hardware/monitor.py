"""One round of looking after a card: read it, decide, write, and report."""

import math
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.hardware.card import Card, CardError, CardLost
from hashfleet_agent.hardware.control.fan import FanLoop
from hashfleet_agent.hardware.control.heat import HeatGuard, HeatLimit, resolve_limits
from hashfleet_agent.hardware.control.yielding import DEFAULT_QUIET_S, UNTRUSTED, Sighting, YieldWatch
from hashfleet_agent.hardware.keys import (
    DUTY_CYCLE,
    SENSORS,
    TEMPERATURE_TARGET,
    YIELD_KEYS,
    Key,
    optional,
    present,
)
from hashfleet_agent.hardware.meter import EnergyAccount
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.permit import Permit
from hashfleet_agent.hardware.statuses import Outcome, setting_statuses
from hashfleet_agent.hardware.tuner import Tuner, describe
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus

FELL_OFF_THE_BUS = 79
# The driver may go on answering for a card that it has just declared gone.
_DISTRUST_S = 60.0
_XID_MEANINGS = {
    13: "a kernel fault",
    31: "a memory fault in a kernel",
    43: "a kernel was stopped",
    48: "a double-bit memory error",
    62: "a microcontroller halted",
    FELL_OFF_THE_BUS: "the card fell off the bus",
    119: "a firmware timeout",
    120: "a firmware error",
}
# The kernel gives the first PID namespace this number.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


def in_host_pid_namespace() -> bool:
    with suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE
    return False


@dataclass(slots=True)
class Report:
    # The very object that was dealt with.
    settings: Settings | None = None
    permit: Permit = field(default_factory=Permit)
    telemetry: Telemetry = field(default_factory=Telemetry)
    statuses: list[SettingStatus] = field(default_factory=list)
    # These three count from the previous report.
    energy_j: float | None = None
    xids: list[int] = field(default_factory=list)
    events: list[DeviceEvent] = field(default_factory=list)


def lost(reason: str) -> Permit:
    return Permit(device_pb2.DEVICE_STATE_MISSING, reason, end_worker=True)


class CardMonitor:
    """Its calls block, and must come from one thread at a time."""

    def __init__(self, card: Card, tuner: Tuner, options: TuningOptions) -> None:
        self.card, self.tuner, self._options = card, tuner, options
        self._slowdown_c = card.slowdown_temperatures()
        self._energy = EnergyAccount()
        self._heat = HeatGuard()
        self._fan: FanLoop | None = None
        self._yield = YieldWatch()
        self._trusts_list = in_host_pid_namespace()
        self._distrust_until = -math.inf
        self._was_lost = False
        self._sensors_seen: set[str] = set()
        # What this round has found so far.
        self._report = Report()
        self._outcomes: dict[str, Outcome] = {}
        self._warnings: list[str] = []

    def step(self, settings: Settings | None, workers: Callable[[], Set[int]], now: float) -> Report:
        self._report, self._outcomes, self._warnings = Report(settings), {}, []
        report, settings = self._report, settings or Settings()
        try:
            self._note_xids(now)
            report.permit = self._look_after(settings, workers, now)
            self._was_lost = False
            report.statuses = setting_statuses(settings, self._outcomes)
        except CardLost as error:
            self._was_lost = True
            report.permit = lost(str(error))
            report.statuses = setting_statuses(settings, {}, otherwise=str(error))
        report.energy_j = self._energy.take_j()
        return report

    def _announce(self, kind: DeviceEvent.Kind.ValueType, message: str) -> None:
        self._report.events.append(DeviceEvent(address=self.card.info.address, kind=kind, message=message))

    def _note_xids(self, now: float) -> None:
        self._report.xids = self.card.new_xids()
        for xid in dict.fromkeys(self._report.xids):
            meaning = _XID_MEANINGS.get(xid, "see NVIDIA's list of Xid errors")
            self._announce(DeviceEvent.KIND_XID, f"Xid {xid}: {meaning}")
        if FELL_OFF_THE_BUS in self._report.xids:
            self._distrust_until = now + _DISTRUST_S
        if now < self._distrust_until:
            raise CardLost("the card has fallen off the bus; check its riser and power, then reboot")

    def _look_after(self, settings: Settings, workers: Callable[[], Set[int]], now: float) -> Permit:
        telemetry = self._report.telemetry = self.card.telemetry()
        restarted = self._energy.note(self.card.energy_j(), optional(telemetry, "power_w"), now)
        readings = present(telemetry, SENSORS)
        self._sensors_seen.update(readings)
        if not self._sensors_seen and self.card.info.address != CPU:
            self._warnings.append("no temperature can be read, so no heat limit acts")
        self._tune(settings, telemetry, restarted or self._was_lost, now)
        self._hold_heat(settings, readings, now)
        duty_cycle_percent = self._duty_cycle_percent(settings)
        if other_work := self._other_work(settings, workers, now):
            return Permit(device_pb2.DEVICE_STATE_YIELDING, other_work, end_worker=True)
        if self._heat.pause_reason:
            return Permit(device_pb2.DEVICE_STATE_COOLING, self._heat.pause_reason)
        limit = self._outcomes.get(Key.POWER_LIMIT, Outcome(refusal="none was given"))
        if settings.power_limit_required and limit.refusal:
            reason = f"its watt budget needs a power limit, which is not in force: {limit.refusal}"
            return Permit(device_pb2.DEVICE_STATE_PAUSED, reason)
        return Permit(reason="; ".join(self._warnings), duty_cycle_percent=duty_cycle_percent)

    def _tune(self, settings: Settings, telemetry: Telemetry, was_reset: bool, now: float) -> None:
        wanted: dict[Key, float | None] = {**present(settings, Key)}
        blind = self._steer_fan(wanted, optional(settings, TEMPERATURE_TARGET), telemetry, now)
        if wiped := self.tuner.keep(wanted, now, was_reset):
            message = f"put back {', '.join(wiped)}, which a driver reset or another program had changed"
            self._announce(DeviceEvent.KIND_SETTINGS_REAPPLIED, message)
        for key in wanted:
            self._outcomes[key] = Outcome(self.tuner.applied(key), self.tuner.refusal(key))
        if blind and not self.tuner.refusal(Key.FAN):
            reason = "the fan is on automatic, because the card gives no core temperature"
            self._outcomes[Key.FAN] = replace(self._outcomes[Key.FAN], refusal=reason)
            self._warnings.append(reason)
        self._warnings += [
            f"{key} could not be put back: {why}" for key, why in self.tuner.not_put_back().items()
        ]

    def _steer_fan(
        self, wanted: dict[Key, float | None], target_c: float | None, telemetry: Telemetry, now: float
    ) -> bool:
        """Put the fan's speed into `wanted`. Returns whether a bad reading has left it on automatic."""
        control, core_c = self.tuner.controls.get(Key.FAN), optional(telemetry, "temperature_c")
        loop, self._fan = self._fan, None
        if control is None or not self._options.allowed or (target_c is None and Key.FAN not in wanted):
            return False
        if core_c is None:
            wanted[Key.FAN] = None
        elif target_c is not None and Key.FAN not in wanted:
            current_percent = optional(telemetry, "fan_percent")
            self._fan = loop or FanLoop(control.lowest, control.highest, current_percent, now)
            wanted[Key.FAN] = self._fan.step(core_c, target_c, now)
        return core_c is None

    def _hold_heat(self, settings: Settings, readings: dict[str, float], now: float) -> None:
        limits, refusals = resolve_limits(settings, self._slowdown_c, self._options)
        target_c = optional(settings, TEMPERATURE_TARGET)
        by_fan = self._fan is not None and not self.tuner.refusal(Key.FAN)
        fan_has_room = by_fan and self._fan is not None and not self._fan.is_flat_out
        was_cooling = bool(self._heat.pause_reason)
        self._heat.step(readings, limits, None if fan_has_room else target_c, now)
        if self._heat.pause_reason and not was_cooling:
            self._announce(DeviceEvent.KIND_OVERHEATED, self._heat.pause_reason)
        if self._heat.cut_percent:
            self._warnings.append("the duty cycle is lowered to hold its temperature")
        for sensor, limit in limits.items():
            self._note_limit(sensor, limit, refusals, sensor in readings)
        self._outcomes[TEMPERATURE_TARGET] = (
            Outcome(f"{describe(target_c)} (by {'fan' if by_fan else 'duty cycle'})")
            if "temperature_c" in readings
            else Outcome(refusal="this device gives no core temperature")
        )

    def _note_limit(self, sensor: str, limit: HeatLimit, refusals: dict[str, str], is_read: bool) -> None:
        if not is_read and sensor in self._sensors_seen:
            self._warnings.append(f"the {SENSORS[sensor]} temperature can no longer be read")
        for key, celsius in ((f"pause_{sensor}", limit.pause_c), (f"resume_{sensor}", limit.resume_c)):
            self._outcomes[key] = (
                Outcome(describe(celsius), refusals.get(key, ""))
                if is_read
                else Outcome(refusal=f"this device gives no {SENSORS[sensor]} temperature")
            )

    def _duty_cycle_percent(self, settings: Settings) -> float:
        percent, refusal = optional(settings, DUTY_CYCLE), ""
        if percent is not None and not 0 < percent <= 100:
            percent, refusal = None, "it must be above 0 and at most 100"
        self._outcomes[DUTY_CYCLE] = Outcome(describe(percent or 100), refusal)
        return (percent or 100) * (100 - self._heat.cut_percent) / 100

    def _other_work(self, settings: Settings, workers: Callable[[], Set[int]], now: float) -> str:
        self._outcomes.update(dict.fromkeys(YIELD_KEYS, Outcome(as_desired=True)))
        if not settings.yield_to_other_work:
            self._yield = YieldWatch()
            return ""
        threshold_percent = optional(settings, "yield_utilization_percent")
        quiet_s = optional(settings, "yield_quiet_time_s")
        try:
            # Workers are asked for after the list, so that one that has just started is no stranger.
            sighting = Sighting(
                self.card.occupancy(), workers(), self._trusts_list, self._utilization(threshold_percent)
            )
        except CardLost:
            raise
        except CardError as error:
            refusal = f"other work cannot be seen on this device: {error}"
            self._outcomes.update(dict.fromkeys(YIELD_KEYS, Outcome(refusal=refusal)))
            self._warnings.append(refusal)
            return ""
        reason = self._yield.step(
            sighting, threshold_percent, DEFAULT_QUIET_S if quiet_s is None else quiet_s, now
        )
        if not sighting.trusted:
            self._outcomes["yield_to_other_work"] = Outcome("true (the process list cannot be trusted)")
            self._warnings.append(UNTRUSTED)
        if self._yield.went_by_presence:
            refusal = "the driver gives no usable utilisation by process, so any other process counts"
            self._outcomes["yield_utilization_percent"] = Outcome(refusal=refusal)
        return reason

    def _utilization(self, threshold_percent: float | None) -> dict[int, float] | None:
        with suppress(CardError):
            return None if threshold_percent is None else self.card.utilization_percent()
        return None

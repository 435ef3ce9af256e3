"""One poll of a card: read it, apply its settings, and decide whether it may mine."""

import math
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.hardware.card import NO_SUCH_SETTING, Card, CardError, CardLost
from hashfleet_agent.hardware.cooling import FanLoop, HeatGuard, HeatLimit, resolve_limits
from hashfleet_agent.hardware.keys import (
    DUTY_CYCLE,
    SENSORS,
    TEMPERATURE_TARGET,
    YIELD_KEYS,
    Key,
    SettingResult,
    card_settings,
    describe,
    optional,
    present,
    setting_statuses,
)
from hashfleet_agent.hardware.meter import EnergyMeter
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.report import CardReport, Permit
from hashfleet_agent.hardware.tuner import Tuner
from hashfleet_agent.hardware.yielding import UNTRUSTED, ProcessSnapshot, YieldRules, YieldWatch
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings

FELL_OFF_THE_BUS = 79
# A card counts as lost for this long after Xid 79, because the driver may go on answering for it.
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
# The inode number that the kernel gives to the host's PID namespace.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


def in_host_pid_namespace() -> bool:
    with suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE
    return False


class CardMonitor:
    """Watches and tunes one card. Its calls block, and must come from one thread at a time."""

    def __init__(self, card: Card, tuner: Tuner, options: TuningOptions) -> None:
        self.card, self.tuner, self._options = card, tuner, options
        self._slowdown_c: dict[str, float] = {}
        self._energy = EnergyMeter()
        self._heat = HeatGuard()
        self._fan: FanLoop | None = None
        self._yield = YieldWatch()
        self._trusts_list = in_host_pid_namespace()
        self._process_names: dict[int, list[str]] = {}
        self._distrust_until = -math.inf
        self._was_lost = False
        self._sensors_seen: set[str] = set()
        # What the current poll has found so far.
        self._report = CardReport()
        self._results: dict[str, SettingResult] = {}
        self._warnings: list[str] = []

    def step(self, settings: Settings | None, workers: Callable[[], Set[int]], now: float) -> CardReport:
        self._report, self._results, self._warnings = CardReport(settings), {}, []
        report, settings = self._report, settings or Settings()
        try:
            self._note_xids(now)
            report.permit = self._poll(settings, workers, now)
            self._was_lost = False
            report.statuses = setting_statuses(settings, self._results)
        except CardLost as error:
            self._was_lost = True
            # Do not meter the time while a card is lost, since its power draw is unknown.
            self._energy = EnergyMeter()
            report.permit = Permit.lost(str(error))
            report.statuses = setting_statuses(settings, {}, default_refusal=str(error))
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

    def _poll(self, settings: Settings, workers: Callable[[], Set[int]], now: float) -> Permit:
        telemetry = self._report.telemetry = self.card.telemetry()
        restarted = self._energy.note(self.card.energy_j(), optional(telemetry, "power_w"), now)
        readings = present(telemetry, SENSORS)
        if readings.keys() - self._sensors_seen:
            # A card that was suspended or resetting gives its thresholds only once its sensors work.
            self._slowdown_c |= self.card.slowdown_temperatures()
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
        limit = self._results.get(Key.POWER_LIMIT, SettingResult(refusal="none was given"))
        if settings.power_limit_required and limit.refusal:
            reason = f"its watt budget needs a power limit, which is not in force: {limit.refusal}"
            return Permit(device_pb2.DEVICE_STATE_PAUSED, reason)
        return Permit(reason="; ".join(self._warnings), duty_cycle_percent=duty_cycle_percent)

    def _tune(self, settings: Settings, telemetry: Telemetry, was_reset: bool, now: float) -> None:
        wanted: dict[Key, float | None] = dict(card_settings(settings).items())
        target_c = optional(settings, TEMPERATURE_TARGET)
        # A watt budget gives a card a power limit only after the card has reported that it has the control.
        self.tuner.look_for([*wanted, Key.POWER_LIMIT, *([] if target_c is None else [Key.FAN])], now)
        blind = self._steer_fan(wanted, target_c, telemetry, now)
        if wiped := self.tuner.keep(wanted, now, was_reset):
            message = f"put back {', '.join(wiped)}, which a driver reset or another program had changed"
            self._announce(DeviceEvent.KIND_SETTINGS_REAPPLIED, message)
        for key in wanted:
            self._results[key] = SettingResult(self.tuner.applied(key), self.tuner.refusal(key))
        if blind and not self.tuner.refusal(Key.FAN):
            reason = "the fan is on automatic, because the card gives no core temperature"
            self._results[Key.FAN] = replace(self._results[Key.FAN], refusal=reason)
            self._warnings.append(reason)
        if target_c is not None and self._options.allowed and (trouble := self._fan_trouble()):
            self._warnings.append(f"the fan cannot hold the temperature target: {trouble}")
        self._warnings += [
            f"{key} could not be put back: {why}" for key, why in self.tuner.not_put_back().items()
        ]

    def _fan_trouble(self) -> str:
        """Return why the fan cannot be set. The reason is empty if it can, or if there is no fan."""
        if Key.FAN in self.tuner.controls:
            return self.tuner.refusal(Key.FAN)
        reason = self.card.why_missing(Key.FAN)
        return "" if reason == NO_SUCH_SETTING else reason

    def _steer_fan(
        self, wanted: dict[Key, float | None], target_c: float | None, telemetry: Telemetry, now: float
    ) -> bool:
        """Put the fan's speed into `wanted`. Returns True if a missing reading leaves it on automatic."""
        control, core_c = self.tuner.controls.get(Key.FAN), optional(telemetry, "temperature_c")
        loop, self._fan = self._fan, None
        if control is None or not self._options.allowed or (target_c is None and Key.FAN not in wanted):
            return False
        if core_c is None:
            wanted[Key.FAN] = None
        elif self._heat.needs_full_fan:
            # While we control the fan, the card cannot speed it up, even when a game or a bench is heating
            # the card.
            wanted[Key.FAN] = control.highest
        elif target_c is not None and Key.FAN not in wanted:
            current_percent = optional(telemetry, "fan_percent")
            self._fan = loop or FanLoop(control.lowest, control.highest, current_percent, now)
            wanted[Key.FAN] = self._fan.step(core_c, target_c, now)
        return core_c is None

    def _hold_heat(self, settings: Settings, readings: dict[str, float], now: float) -> None:
        limits, refusals = resolve_limits(settings, self._slowdown_c, self._options)
        target_c = optional(settings, TEMPERATURE_TARGET)
        by_fan = self._fan is not None and not self.tuner.refusal(Key.FAN)
        fan_has_room = by_fan and self._fan is not None and not self._fan.is_at_full_speed
        was_cooling = bool(self._heat.pause_reason)
        self._heat.step(readings, limits, None if fan_has_room else target_c, now)
        if self._heat.pause_reason and not was_cooling:
            self._announce(DeviceEvent.KIND_OVERHEATED, self._heat.pause_reason)
        if self._heat.cut_percent:
            self._warnings.append("the duty cycle is lowered to hold its temperature")
        for sensor, limit in limits.items():
            self._note_limit(sensor, limit, refusals, sensor in readings)
        self._results[TEMPERATURE_TARGET] = (
            SettingResult(f"{describe(target_c)} (by {'fan' if by_fan else 'duty cycle'})")
            if "temperature_c" in readings
            else SettingResult(refusal="this device gives no core temperature")
        )

    def _note_limit(self, sensor: str, limit: HeatLimit, refusals: dict[str, str], is_read: bool) -> None:
        if not is_read and sensor in self._sensors_seen:
            self._warnings.append(f"the {SENSORS[sensor]} temperature can no longer be read")
        for key, celsius in ((f"pause_{sensor}", limit.pause_c), (f"resume_{sensor}", limit.resume_c)):
            self._results[key] = (
                SettingResult(describe(celsius), refusals.get(key, ""))
                if is_read
                else SettingResult(refusal=f"this device gives no {SENSORS[sensor]} temperature")
            )

    def _duty_cycle_percent(self, settings: Settings) -> float:
        percent, refusal = optional(settings, DUTY_CYCLE), ""
        if percent is not None and not 0 < percent <= 100:
            percent, refusal = None, "it must be above 0 and at most 100"
        self._results[DUTY_CYCLE] = SettingResult(describe(percent or 100), refusal)
        return (percent or 100) * (100 - self._heat.cut_percent) / 100

    def _other_work(self, settings: Settings, workers: Callable[[], Set[int]], now: float) -> str:
        self._results.update(dict.fromkeys(YIELD_KEYS, SettingResult(as_desired=True)))
        if not settings.yield_to_other_work:
            self._yield = YieldWatch()
            return ""
        rules = YieldRules.of(settings)
        try:
            snapshot = self._list_processes(workers, rules)
        except CardLost:
            raise
        except CardError as error:
            refusal = f"other work cannot be seen on this device: {error}"
            self._results.update(dict.fromkeys(YIELD_KEYS, SettingResult(refusal=refusal)))
            self._warnings.append(refusal)
            return ""
        reason = self._yield.step(snapshot, rules, now)
        if not snapshot.trusted:
            self._results["yield_to_other_work"] = SettingResult("true (the process list cannot be trusted)")
            self._warnings.append(UNTRUSTED)
        if self._yield.threshold_unusable:
            refusal = "the driver gives no usable utilisation by process, so any compute job counts"
            self._results["yield_utilization_percent"] = SettingResult(refusal=refusal)
        return reason

    def _list_processes(self, workers: Callable[[], Set[int]], rules: YieldRules) -> ProcessSnapshot:
        occupancy = self.card.occupancy()
        # List our own workers after the card's processes, so that a new worker is not mistaken for another
        # program.
        ours = workers()
        self._process_names = {
            process.pid: self._process_names.get(process.pid) or self._names_of(process.pid)
            for process in occupancy.processes
            if process.pid not in ours
        }
        loads: dict[int, float] | None = {}
        if self._process_names or rules.threshold_percent is not None:
            try:
                loads = self.card.utilization_percent()
            except CardError:
                loads = None
        return ProcessSnapshot(occupancy, ours, self._trusts_list, loads, self._process_names)

    def _names_of(self, pid: int) -> list[str]:
        return list(dict.fromkeys(filter(None, self.card.process_names(pid))))

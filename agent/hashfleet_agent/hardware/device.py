"""The event loop's non-blocking interface to one device's hardware."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from hashfleet_agent.hardware.keys import TEMPERATURE_TARGET, Key
from hashfleet_agent.hardware.monitor import CardMonitor
from hashfleet_agent.hardware.polling import Poller
from hashfleet_agent.hardware.report import CardReport, Permit
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_PAUSED, DEVICE_STATE_STARTING, Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus

log = logging.getLogger(__name__)

_HELD = Permit(DEVICE_STATE_PAUSED, "held by `hashfleet hold` or `hashfleet bench`", end_worker=True)
_UNCONFIGURED = Permit(DEVICE_STATE_STARTING, "waiting for its settings")
_QUEUED = Permit(DEVICE_STATE_STARTING, "waiting its turn to start")
_MOST_EVENTS = 100
# Cards start this far apart. Starting together can trip a power supply before their limits react.
START_GAP_S = 0.5


@dataclass(slots=True)
class SharedHostState:
    """The state that all of a host's devices share."""

    on_change: Callable[[str], None]
    poll_s: float
    hung_after_s: float
    held: bool = False
    # Why a user of this host has paused its devices. Empty if none has.
    pause_reason: str = ""
    last_start_at: float = -math.inf

    def refusal(self) -> Permit | None:
        """Return the permit of every device while a user of this host has taken the cards."""
        if self.pause_reason:
            return Permit(DEVICE_STATE_PAUSED, self.pause_reason, end_worker=True)
        return _HELD if self.held else None

    def take_turn_to_start(self, now: float) -> bool:
        if now - self.last_start_at < START_GAP_S:
            return False
        self.last_start_at = now
        return True


def _without_tuning(settings: Settings) -> Settings:
    """Remove the settings that would slow a game, such as a memory lock.

    A watt budget's limit stays, since it protects a circuit.
    """
    stock = Settings()
    stock.CopyFrom(settings)
    for key in (*Key, TEMPERATURE_TARGET):
        if not (key is Key.POWER_LIMIT and settings.power_limit_required):
            stock.ClearField(key)  # type: ignore[arg-type]
    return stock


class DeviceHardware:
    """Passes settings to a card's thread, and holds that thread's latest report."""

    def __init__(self, monitor: CardMonitor, host: SharedHostState) -> None:
        self.address = monitor.card.info.address
        self.permit = host.refusal() or _UNCONFIGURED
        self.last_xid: int | None = None
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._report = CardReport()
        self._energy_j: float | None = None
        self._events: deque[DeviceEvent] = deque(maxlen=_MOST_EVENTS)
        self._has_work = True
        self._has_turn = False
        self.poller = Poller(monitor, host.poll_s, self._deliver)
        self.poller.thread.start()

    def configure(self, settings: Settings) -> None:
        if self._host.pause_reason:
            settings = _without_tuning(settings)
        if settings != self.poller.settings:
            copy = Settings()
            copy.CopyFrom(settings)
            self.poller.settings = copy
            self.poller.wake()

    def set_workers(self, pids: Iterable[int]) -> None:
        self.poller.workers = frozenset(pids)

    def set_has_work(self, has_work: bool) -> None:
        if has_work != self._has_work:
            self._has_work = has_work
            self.review()

    @property
    def settled(self) -> bool:
        """Whether the newest Settings have been applied, so that `statuses` describes them."""
        return self.poller.settings is not None and self._report.settings is self.poller.settings

    @property
    def is_queued(self) -> bool:
        return self.permit is _QUEUED

    @property
    def statuses(self) -> list[SettingStatus]:
        return self._report.statuses

    @property
    def telemetry(self) -> Telemetry:
        return Telemetry() if self._is_hung() else self._report.telemetry

    def take_energy_j(self) -> float | None:
        """Return the energy since the previous call: 0 if there was no new reading, None with no meter."""
        joules, self._energy_j = self._energy_j, None if self._report.energy_j is None else 0.0
        return joules

    def take_events(self) -> list[DeviceEvent]:
        events = list(self._events)
        self._events.clear()
        return events

    def review(self, has_news: bool = False) -> None:
        """Recompute the permit, and tell the agent if anything has changed."""
        earlier, self.permit = self.permit, self._in_turn(self._decide())
        if self.permit.card_lost and not earlier.card_lost:
            kind = DeviceEvent.KIND_DEVICE_MISSING
            self._record(DeviceEvent(address=self.address, kind=kind, message=self.permit.reason))
        if has_news or self.permit != earlier:
            # Deferred, because the agent may be the caller and must not be re-entered.
            self._loop.call_soon(self._host.on_change, self.address)

    def _is_hung(self) -> bool:
        busy_since = self.poller.busy_since
        return busy_since is not None and time.monotonic() - busy_since > self._host.hung_after_s

    def _decide(self) -> Permit:
        if self._is_hung():
            return Permit.lost(f"its driver has not answered for {self._host.hung_after_s:g} s")
        if self._report.permit.card_lost:
            return self._report.permit
        if refusal := self._host.refusal():
            return refusal
        return _UNCONFIGURED if self._report.settings is None else self._report.permit

    def _in_turn(self, permit: Permit) -> Permit:
        if not (permit.may_mine and self._has_work):
            self._has_turn = False
            return permit
        self._has_turn = self._has_turn or self._host.take_turn_to_start(time.monotonic())
        return permit if self._has_turn else _QUEUED

    def _record(self, event: DeviceEvent) -> None:
        log.warning("%s: %s", self.address, event.message)
        self._events.append(event)

    def _deliver(self, report: CardReport) -> None:
        """Pass a report to the event loop. This runs on the card's thread, which may outlive the loop."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._receive, report)

    def _receive(self, report: CardReport) -> None:
        earlier, self._report = self._report, report
        if report.energy_j is not None:
            self._energy_j = (self._energy_j or 0) + report.energy_j
        if report.xids:
            self.last_xid = report.xids[-1]
        for event in report.events:
            self._record(event)
        self.review(
            bool(report.events)
            or report.settings is not earlier.settings
            or report.statuses != earlier.statuses
        )

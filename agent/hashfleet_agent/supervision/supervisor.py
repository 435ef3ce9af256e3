"""Brings one device's worker and hardware in line with its assignment."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.hardware.device import DeviceHardware
from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.options import AgentOptions
from hashfleet_agent.supervision.fallbacks import KernelRequest
from hashfleet_agent.supervision.intent import Halt, Intent, decide
from hashfleet_agent.supervision.jobs import Dispatch
from hashfleet_agent.supervision.slot import WorkerSlot
from hashfleet_agent.supervision.status import StatusWriter
from hashfleet_agent.worker.messages import Orders
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import Assignment, DeviceEvent
from hashfleet_proto.v1.settings_pb2 import Settings

log = logging.getLogger(__name__)

_MISSING = Halt(
    device_pb2.DEVICE_STATE_MISSING, "no driver lists it any more; check its power, riser and driver"
)
_STOPPING = Halt(device_pb2.DEVICE_STATE_WAITING, "the agent is stopping")
# A mining worker and its card report each change at once, so this only picks up the worker's log.
_MINING_REVIEW_S = 2.0


class DeviceSupervisor:
    def __init__(
        self,
        device: DiscoveredDevice,
        hardware: DeviceHardware,
        options: AgentOptions,
        dispatch: Dispatch,
        outbox: Outbox,
        on_failure: Callable[[], None],
    ) -> None:
        self.address = device.address
        self.hardware = hardware
        self.slot = WorkerSlot(device, options, outbox, self.reconcile, on_failure)
        self.status = StatusWriter(self.slot, hardware, outbox)
        # The profile's settings. They outlast the stream that brought them.
        self.settings: Settings | None = None
        self.is_missing = False
        self._dispatch = dispatch
        self._outbox = outbox
        self._assignment: Assignment | None = None
        # This outlasts the stream, so that a `restart` given while the agent was reconnecting is carried out.
        self._restart_count: int | None = None
        self._algorithm: Algorithm | None = None
        self._is_stopping = False
        self._reconciled_at = 0.0
        self._measuring: Halt | None = None
        self._trial = Settings()
        self._measuring_pids: tuple[int, ...] = ()

    def assign(self, assignment: Assignment | None) -> None:
        """Store the coordinator's assignment. It takes effect at the next `reconcile`."""
        self._assignment = assignment
        if assignment is None:
            return
        self.settings = assignment.settings
        earlier, self._restart_count = self._restart_count, assignment.restart_count
        if earlier is not None and assignment.restart_count > earlier:
            log.info("%s: restarting its worker, as asked", self.address)
            self.slot.restart()

    def rediscover(self, device: DiscoveredDevice | None) -> None:
        """Take in what a new survey found at this address."""
        # While a worker runs, its device can gain backends but not lose any, whatever the driver now lists.
        if self.slot.ready and not (device and set(device.backends) > set(self.slot.device.backends)):
            return
        was_missing, self.is_missing = self.is_missing, not (device and device.backends)
        if device and device.backends:
            self.slot.device = device
        if self.is_missing and not was_missing:
            log.warning("%s: %s", self.address, _MISSING.reason)
            if not self.hardware.permit.card_lost:
                self._outbox.add_event(self.address, DeviceEvent.KIND_DEVICE_MISSING, _MISSING.reason)
        elif was_missing and not self.is_missing:
            log.info("%s: it is back", self.address)
            self.slot.restart()
        self.reconcile()

    async def stop(self) -> None:
        self._is_stopping = True
        self.reconcile()
        await self.slot.emptied()

    @asynccontextmanager
    async def measuring(self, reason: str) -> AsyncIterator[None]:
        """Stop the device's worker for the length of the block, so that the device can be measured."""
        self._measuring = Halt(device_pb2.DEVICE_STATE_MEASURING, reason)
        try:
            self.reconcile()
            await self.slot.emptied()
            yield
        finally:
            self._measuring = None
            self.set_trial(Settings())

    def set_trial(self, settings: Settings, pids: Iterable[int] = ()) -> None:
        """During `measuring`, apply `settings` over the profile's, and count `pids` as our own processes."""
        self._trial, self._measuring_pids = settings, tuple(pids)
        self.reconcile()

    def watch(self, elapsed_s: float) -> None:
        """Check the worker for a hang, and act on whatever has become due with time."""
        self.slot.watch(elapsed_s)
        is_steady = self.slot.ready and self.status.is_mining
        if not is_steady or time.monotonic() - self._reconciled_at >= _MINING_REVIEW_S:
            self.reconcile()

    def reconcile(self) -> None:
        """Bring the worker, hardware and status up to date. It must be quick, as each new job passes here."""
        self._reconciled_at = now = time.monotonic()
        settings = Settings()
        if self.settings is not None:
            settings.MergeFrom(self.settings)
            settings.MergeFrom(self._trial)
            # Check the limit again, because a watt budget can shrink during a trial.
            if settings.power_limit_required and settings.power_limit_w > self.settings.power_limit_w > 0:
                settings.power_limit_w = self.settings.power_limit_w
            self.hardware.configure(settings)
        self.hardware.set_has_work(bool(self._measuring or self._decide(None, now).algorithm))
        intent = self._decide(self._halt(), now)
        self._steer(intent, settings, now)
        self.hardware.set_workers({*self._measuring_pids, *self.slot.pids})
        for event in self.hardware.take_events():
            self._outbox.add_event(self.address, event.kind, event.message)
        self.status.update(intent, self._assignment, self._dispatch.revision, now)

    def _decide(self, halt: Halt | None, now: float) -> Intent:
        job = self._dispatch.newest(self._assignment.connection) if self._assignment else None
        return decide(halt, self._dispatch.link_trouble, self._assignment, job, now)

    def _halt(self) -> Halt | None:
        permit = self.hardware.permit
        if self._is_stopping:
            return _STOPPING
        if self.is_missing:
            return _MISSING
        if self._measuring and not permit.end_worker:
            return self._measuring
        return None if permit.may_mine else Halt(permit.state, permit.reason, permit.end_worker)

    def _steer(self, intent: Intent, settings: Settings, now: float) -> None:
        slot = self.slot
        self._algorithm = intent.algorithm or self._algorithm
        if self._algorithm:
            request = KernelRequest(
                self._algorithm, settings.backend, dict(settings.knobs), slot.device.backends
            )
            slot.ask_for(request, now)
        if intent.frees_memory:
            slot.dismiss()
        elif intent.algorithm:
            slot.fill(now)
        elif slot.racing.task:
            # Work that comes back may be a failover's, so the race does not start again at once.
            slot.racing.postpone(now)
        launch_ms = settings.launch_ms or None
        slot.order(
            Orders(self._outbox.stream, intent.targeted, launch_ms, self.hardware.permit.duty_cycle_percent)
        )

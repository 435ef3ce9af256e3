"""Builds the status that the agent reports for a device."""

from hashfleet_agent.hardware.device import DeviceHardware
from hashfleet_agent.link.outbox import Outbox, clipped
from hashfleet_agent.supervision.intent import Intent, State
from hashfleet_agent.supervision.slot import WorkerSlot
from hashfleet_agent.worker.messages import Progress
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import Assignment
from hashfleet_proto.v1.device_pb2 import DeviceDetail, DeviceStatus
from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus


class StatusWriter:
    """Keeps a device's status, and knows whether it has changed since it was last sent."""

    def __init__(self, slot: WorkerSlot, hardware: DeviceHardware, outbox: Outbox) -> None:
        self._slot = slot
        self._hardware = hardware
        self._outbox = outbox
        # The fields whose change is reported at once.
        self._urgent_part = DeviceStatus()
        self._sent = DeviceStatus()
        self._reason = ""

    @property
    def has_news(self) -> bool:
        return self._urgent_part != self._sent

    @property
    def is_mining(self) -> bool:
        return self._urgent_part.state == device_pb2.DEVICE_STATE_MINING

    def start_stream(self) -> None:
        self._sent = DeviceStatus()

    def update(self, intent: Intent, assignment: Assignment | None, revision: int, now: float) -> None:
        worker, progress = self._slot.worker, self._progress()
        state, self._reason = self._state(intent, assignment.idle_reason if assignment else "", now)
        detail = self._detail(assignment.settings if assignment else Settings())
        if assignment:
            is_settled = self._hardware.settled and state != device_pb2.DEVICE_STATE_STARTING
            detail.applied_revision = revision if is_settled else self._urgent_part.detail.applied_revision
        self._urgent_part = DeviceStatus(
            address=self._slot.device.address,
            state=state,
            worker_id=worker.process.id if worker else 0,
            algorithm=worker.process.config.algorithm if worker and worker.ready else "",
            backend=self._slot.fallbacks.current.backend
            if self._slot.fallbacks
            else self._slot.device.backends[0],
            finished_lease=progress.finished_lease if progress else 0,
            detail=detail,
        )
        if self.has_news:
            self._outbox.is_urgent.set()

    def peek(self) -> DeviceStatus:
        """Return the device's state, reason and algorithm, and leave its counts for `take`."""
        latest = self._urgent_part
        return DeviceStatus(state=latest.state, reason=clipped(self._reason), algorithm=latest.algorithm)

    def take(self) -> DeviceStatus:
        """Return the status to send now, and start its counts again from zero."""
        slot = self._slot
        status = DeviceStatus(
            reason=clipped(self._reason),
            telemetry=self._hardware.telemetry,
            tallies=slot.tallies.take(self._outbox.take_losses(slot.device.address)),
            energy_j=self._hardware.take_energy_j(),
            restarts=slot.restarts,
        )
        status.MergeFrom(self._urgent_part)
        if slot.worker and slot.worker.speed:
            status.rate, status.host_share = slot.worker.speed.rate, slot.worker.speed.host_share
        if self._sent.HasField("detail") and self._sent.detail == status.detail:
            status.ClearField("detail")
        self._sent, slot.restarts = self._urgent_part, 0
        return status

    def _progress(self) -> Progress | None:
        progress = self._slot.worker.progress if self._slot.worker else None
        return progress if progress and progress.stream == self._outbox.stream else None

    def _state(self, intent: Intent, idle_reason: str, now: float) -> tuple[State, str]:
        slot, progress = self._slot, self._progress()
        if not intent.frees_memory and slot.restart_policy.is_waiting(now):
            if slot.restart_policy.is_quarantined:
                return device_pb2.DEVICE_STATE_QUARANTINED, slot.last_error
            return device_pb2.DEVICE_STATE_FAILED, slot.last_error
        if intent.algorithm and slot.racing.task:
            reason = f"finding this model's fastest form of {intent.algorithm.name}, which takes up to 20 s"
            return device_pb2.DEVICE_STATE_STARTING, reason
        if intent.algorithm and not slot.ready:
            return device_pb2.DEVICE_STATE_STARTING, f"loading and testing {intent.algorithm.name}"
        if not intent.targeted:
            return intent.state, intent.reason
        if progress and progress.is_mining:
            alone = "mining alone until a coordinator is back" if self._outbox.is_for_standby else ""
            return device_pb2.DEVICE_STATE_MINING, self._hardware.permit.reason or alone
        return device_pb2.DEVICE_STATE_WAITING, idle_reason or "waiting for a lease"

    def _detail(self, settings: Settings) -> DeviceDetail:
        slot = self._slot
        statuses = list(self._hardware.statuses)
        backend_reasons = [slot.device.backend_reason]
        if settings.HasField("launch_ms"):
            launch_ms = f"{settings.launch_ms:g}"
            statuses.append(SettingStatus(key="launch_ms", desired=launch_ms, applied=launch_ms))
        if slot.fallbacks:
            statuses += slot.fallbacks.statuses(slot.ready.knobs if slot.ready else None, slot.load_error)
            backend_reasons.append(slot.fallbacks.backend_reason)
        detail = DeviceDetail(
            settings=statuses,
            backend_reason=clipped("; ".join(filter(None, backend_reasons))),
            last_error=clipped(slot.last_error),
            last_xid=self._hardware.last_xid,
            worker_log=slot.log,
        )
        if slot.worker and slot.ready:
            detail.knobs.update(slot.ready.knobs)
            detail.launch_ms = settings.launch_ms or slot.ready.default_launch_ms
            if slot.worker.race.entries:
                detail.race.CopyFrom(slot.worker.race)
        for status in detail.settings:
            status.refusal = clipped(status.refusal)
        return detail

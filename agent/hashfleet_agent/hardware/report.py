"""What a card's thread tells the agent after each poll: its readings, and whether the card may mine."""

from dataclasses import dataclass, field
from typing import Self

from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DEVICE_STATE_MISSING, DeviceState, Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings, SettingStatus


@dataclass(frozen=True, slots=True)
class Permit:
    """Whether a device may mine, and how hard."""

    # MINING, or else STARTING, PAUSED, YIELDING, COOLING or MISSING.
    state: DeviceState.ValueType = DEVICE_STATE_MINING
    # Why the device idles, or a warning if it mines.
    reason: str = ""
    # Always above 0. It is ignored while the device idles.
    duty_cycle_percent: float = 100
    # The worker must end, to free the card's memory, and no new worker may start.
    end_worker: bool = False

    @classmethod
    def lost(cls, reason: str) -> Self:
        return cls(DEVICE_STATE_MISSING, reason, end_worker=True)

    @property
    def may_mine(self) -> bool:
        return self.state == DEVICE_STATE_MINING

    @property
    def card_lost(self) -> bool:
        return self.state == DEVICE_STATE_MISSING


@dataclass(slots=True)
class CardReport:
    """The result of one poll."""

    # The Settings object that this poll applied. Callers compare it by identity.
    settings: Settings | None = None
    permit: Permit = field(default_factory=Permit)
    telemetry: Telemetry = field(default_factory=Telemetry)
    statuses: list[SettingStatus] = field(default_factory=list)
    # The energy, Xid errors and events since the previous report.
    energy_j: float | None = None
    xids: list[int] = field(default_factory=list)
    events: list[DeviceEvent] = field(default_factory=list)

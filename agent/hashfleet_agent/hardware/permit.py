"""Whether a device may mine."""

from dataclasses import dataclass

from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DEVICE_STATE_MISSING, DeviceState


@dataclass(frozen=True, slots=True)
class Permit:
    # MINING, or why not: STARTING, PAUSED, YIELDING, COOLING or MISSING.
    state: DeviceState.ValueType = DEVICE_STATE_MINING
    # Why the device idles, or a warning if it mines.
    reason: str = ""
    # Above 0. It has no meaning while the device idles.
    duty_cycle_percent: float = 100
    # The worker must end, so that the card's memory is free, and none may start.
    end_worker: bool = False

    @property
    def may_mine(self) -> bool:
        return self.state == DEVICE_STATE_MINING

    @property
    def card_lost(self) -> bool:
        return self.state == DEVICE_STATE_MISSING

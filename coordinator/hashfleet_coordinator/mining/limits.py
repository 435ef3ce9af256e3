"""The stated limits on what an agent sends. Each is far above what a working agent needs."""

from math import isfinite

from hashfleet_coordinator.errors import OverLimit
from hashfleet_coordinator.mining.allowance import Allowance
from hashfleet_proto import protocol
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from hashfleet_proto.v1.device_pb2 import DeviceStatus

MESSAGES_PER_DEVICE_S = 50
SHARES_PER_DEVICE_S = 50
# Room for a backlog that an agent resends after an outage.
BURST = 20_000
BAD_SHARES = 20
BAD_SHARES_PER_S = 1 / 60
EVENTS_PER_DEVICE_S = 1
EVENT_BURST = 2000
CUT_OFF_S = 60

_MAX_HELLO_BYTES = 256 * 1024
_MAX_STATUS_BYTES = 256 * 1024
_MAX_ADDRESS_LENGTH = 32
_MAX_RATE = 1e18


class AgentLimits:
    """Kept across an agent's streams, so that reconnecting wins it nothing."""

    __slots__ = ("_bad_shares", "_events", "_messages", "_shares", "refusal", "refused_until")

    def __init__(self) -> None:
        self._messages = Allowance(BURST, MESSAGES_PER_DEVICE_S)
        self._shares = Allowance(BURST, SHARES_PER_DEVICE_S)
        self._events = Allowance(EVENT_BURST, EVENTS_PER_DEVICE_S)
        self._bad_shares = Allowance(BAD_SHARES, BAD_SHARES_PER_S)
        self.refused_until = float("-inf")
        self.refusal = ""

    def check_message(self, message: ConnectRequest, devices: int, now: float) -> None:
        if len(message.shares) > protocol.MAX_SHARES_PER_MESSAGE:
            raise OverLimit(f"it sent more than {protocol.MAX_SHARES_PER_MESSAGE} shares in one message")
        if len(message.statuses) > 4 * protocol.MAX_DEVICES_PER_AGENT:
            raise OverLimit("it sent too many statuses in one message")
        # A new hello costs a database write, so it is rationed as events are.
        events = len(message.events) + 100 * message.HasField("hello")
        for what, allowance, amount in (
            ("messages", self._messages, 1),
            ("shares", self._shares, len(message.shares)),
            ("events", self._events, events),
        ):
            if amount and not allowance.spend(amount / max(devices, 1), now):
                raise OverLimit(f"it sent more than {allowance.per_s:g} {what} a second for each device")

    def tolerates_bad_share(self, now: float) -> bool:
        return self._bad_shares.spend(1, now)


def check_hello(hello: Hello) -> None:
    if len(hello.devices) > protocol.MAX_DEVICES_PER_AGENT:
        raise OverLimit(
            f"it has more than {protocol.MAX_DEVICES_PER_AGENT} devices; split them with --devices"
        )
    if len(hello.labels) > protocol.MAX_LABELS:
        raise OverLimit(f"it has more than {protocol.MAX_LABELS} labels")
    texts = (
        hello.version,
        *hello.labels,
        *hello.labels.values(),
        *(
            text
            for device in hello.devices
            for text in (device.model, device.vendor, device.driver, device.uuid)
        ),
    )
    if hello.ByteSize() > _MAX_HELLO_BYTES or any(len(text) > protocol.MAX_TEXT_LENGTH for text in texts):
        raise OverLimit(f"it describes itself with text longer than {protocol.MAX_TEXT_LENGTH} characters")
    for device in hello.devices:
        if not 0 < len(device.address) <= _MAX_ADDRESS_LENGTH or device.address.strip("0123456789abcdef:.pu"):
            raise OverLimit('it has a device whose address is neither a PCI address nor "cpu"')


def check_status(status: DeviceStatus) -> None:
    if status.ByteSize() > _MAX_STATUS_BYTES or len(status.backend) > _MAX_ADDRESS_LENGTH:
        raise OverLimit(f"it sent a status of more than {_MAX_STATUS_BYTES} bytes")
    amounts = (status.rate, status.energy_j, status.host_share, *(tally.mining_s for tally in status.tallies))
    if not all(isfinite(amount) and 0 <= amount < _MAX_RATE for amount in amounts):
        raise OverLimit("it reported an impossible rate, energy or time")

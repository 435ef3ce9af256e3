"""Limits on what an agent may send. Each is far above what a healthy agent needs."""

import re

from hashfleet_coordinator.errors import OverLimit
from hashfleet_proto import protocol
from hashfleet_proto.pacing import TokenBucket
from hashfleet_proto.readings import MAX_POWER_W, drop_implausible, repair_info
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from hashfleet_proto.v1.device_pb2 import DeviceStatus

MESSAGES_PER_DEVICE_S = 50
SHARES_PER_DEVICE_S = 50
# The burst leaves room for the backlog that an agent resends after an outage.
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
_MAX_DURATION_S = 1e9
# A PCI address, "cpu", or what a 0.1.0 agent calls a card whose driver gives no address.
_ADDRESS = re.compile(r"[0-9a-f:.pu]+|(?:cuda|opencl)[0-9]+")
# A status can carry energy from before the previous one arrived, as after an outage or a stall.
_ENERGY_BACKLOG_S = 3600


class AgentLimits:
    """One agent's rate limits. They outlast its streams, so that reconnecting does not reset them."""

    __slots__ = ("_bad_shares", "_events", "_messages", "_shares", "refusal", "refused_until")

    def __init__(self) -> None:
        self._messages = TokenBucket(BURST, MESSAGES_PER_DEVICE_S)
        self._shares = TokenBucket(BURST, SHARES_PER_DEVICE_S)
        self._events = TokenBucket(EVENT_BURST, EVENTS_PER_DEVICE_S)
        self._bad_shares = TokenBucket(BAD_SHARES, BAD_SHARES_PER_S)
        self.refused_until = float("-inf")
        self.refusal = ""

    def check_message(self, message: ConnectRequest, devices: int, now: float) -> None:
        if len(message.shares) > protocol.MAX_SHARES_PER_MESSAGE:
            raise OverLimit(f"it sent more than {protocol.MAX_SHARES_PER_MESSAGE} shares in one message")
        if len(message.statuses) > 4 * protocol.MAX_DEVICES_PER_AGENT:
            raise OverLimit("it sent too many statuses in one message")
        # A hello causes a database write, so it counts as 100 events.
        events = len(message.events) + 100 * message.HasField("hello")
        for what, bucket, amount in (
            ("messages", self._messages, 1),
            ("shares", self._shares, len(message.shares)),
            ("events", self._events, events),
        ):
            if amount and not bucket.spend(amount / max(devices, 1), now):
                raise OverLimit(f"it sent more than {bucket.per_s:g} {what} a second for each device")

    def expect_answers(self) -> None:
        """Raise the agent's allowance for the replies to a message that is being sent to it.

        Each device may reply twice: when it takes the order, and when its worker has carried it out.
        """
        self._messages.refund(2)

    def tolerates_bad_share(self, now: float) -> bool:
        return self._bad_shares.spend(1, now)


def vet_hello(hello: Hello) -> None:
    """Repair odd card descriptions in place, and raise OverLimit for what no working agent sends."""
    if len(hello.devices) > protocol.MAX_DEVICES_PER_AGENT:
        raise OverLimit(
            f"it has more than {protocol.MAX_DEVICES_PER_AGENT} devices; split them with --devices"
        )
    if len(hello.labels) > protocol.MAX_LABELS:
        raise OverLimit(f"it has more than {protocol.MAX_LABELS} labels")
    for device in hello.devices:
        if len(device.address) > _MAX_ADDRESS_LENGTH or not _ADDRESS.fullmatch(device.address):
            raise OverLimit('it has a device whose address is neither a PCI address nor "cpu"')
        repair_info(device)
    texts = (
        hello.version,
        hello.build.commit,
        hello.build.upgrade_failure,
        *hello.labels,
        *hello.labels.values(),
    )
    if hello.ByteSize() > _MAX_HELLO_BYTES or any(len(text) > protocol.MAX_TEXT_LENGTH for text in texts):
        raise OverLimit(f"it describes itself with text longer than {protocol.MAX_TEXT_LENGTH} characters")


def vet_status(status: DeviceStatus, elapsed_s: float) -> None:
    """Drop a card's implausible figures in place, and raise OverLimit for what no working agent sends.

    `elapsed_s` is the time since the device's previous status.
    """
    if status.ByteSize() > _MAX_STATUS_BYTES or len(status.backend) > _MAX_ADDRESS_LENGTH:
        raise OverLimit(f"it sent a status of more than {_MAX_STATUS_BYTES} bytes")
    if not 0 <= status.rate < _MAX_RATE:
        # Leases are sized by the rate, so the card gets no new lease until it reports a plausible rate.
        status.reason = f"it reports an impossible speed, {status.rate:g}; try `coordinatorctl restart`"
        status.rate = 0
    if not 0 <= status.host_share < _MAX_RATE:
        status.host_share = 0
    for tally in status.tallies:
        if not _is_a_duration(tally.mining_s):
            tally.mining_s = 0
        if not all(map(_is_a_duration, tally.job_switch_s)):
            tally.job_switch_s[:] = list(filter(_is_a_duration, tally.job_switch_s))
    if not 0 <= status.energy_j <= MAX_POWER_W * (elapsed_s + _ENERGY_BACKLOG_S):
        status.ClearField("energy_j")
    drop_implausible(status.telemetry)


def _is_a_duration(seconds: float) -> bool:
    return 0 <= seconds < _MAX_DURATION_S

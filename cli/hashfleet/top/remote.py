"""The gRPC calls that `top` makes. They block, so the app runs them in threads."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hashfleet.ctl.connection import Connection
from hashfleet.ctl.fleet import fetch_snapshot
from hashfleet.failures import CommandError
from hashfleet.top.devices import LiveFleet
from hashfleet_proto.tokens import TokenError
from hashfleet_proto.v1 import profiles_pb2
from hashfleet_proto.v1.history_pb2 import EventView, HistoryFilter, ListEventsRequest
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub
from hashfleet_proto.v1.profiles_pb2 import DeviceExplanation, SettingExplanation
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

# The timeout is short, so that old figures are soon marked as out of date.
_CONTACT_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class Dial:
    """A setting that a key press steps up or down."""

    key: str
    words: str
    unit: str
    step: int


DIALS = {
    "power": Dial("power_limit_w", "power limit", "W", 10),
    "core": Dial("core_offset_mhz", "core offset", "MHz", 15),
    "memory": Dial("memory_offset_mts", "memory offset", "MT/s", 100),
}


def stepped(dial: Dial, steps: int, explanation: DeviceExplanation) -> float:
    """Return the new value, within the device's range. Raises CommandError when it cannot move that way."""
    device = explanation.device
    if dial.key not in device.info.tunable:
        cause = "the card does not offer it" if device.info.tunable else "its agent needs --allow-tuning"
        raise CommandError(f"cannot set the {dial.words}: {cause}")
    allowed = device.info.tunable[dial.key]
    setting = next((each for each in explanation.settings if each.key == dial.key), SettingExplanation())
    if setting.source.startswith("budgets."):
        raise CommandError(f"the {dial.words} comes from {setting.source}; change the budget instead")
    present = float(setting.desired or allowed.baseline)
    # The agent refuses an out-of-range value, so the card is running at its original setting.
    if not allowed.min <= present <= allowed.max:
        present = allowed.baseline
    wanted = min(max(present + steps * dial.step, allowed.min), allowed.max)
    if (wanted - present) * steps <= 0:
        limits = f"{allowed.min:g} to {allowed.max:g} {dial.unit}"
        raise CommandError(f"the {dial.words} is at the end of its range, {limits}")
    return wanted


class Remote:
    """The coordinator's interface for `top`.

    Methods raise CommandError on failure, and a change returns a description of itself.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._in_use: list[Connection] = []

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        self._in_use.append(connection := self._connection)
        try:
            yield connection
        except TokenError as error:
            raise CommandError(str(error)) from None
        finally:
            self._in_use.remove(connection)

    def close(self) -> None:
        """Cancel the calls in flight, so that quitting never waits for a silent coordinator."""
        for connection in [self._connection, *self._in_use]:
            if "channel" in vars(connection):
                connection.channel.close()

    def fleet(self, earlier: LiveFleet | None) -> LiveFleet:
        try:
            with self._connected() as connection:
                return LiveFleet.of(fetch_snapshot(connection, _CONTACT_TIMEOUT_S), earlier)
        except CommandError:
            # A new Connection reads the address and the token again, and connects without a back-off delay.
            self._connection = replace(self._connection)
            raise

    def events(self, limit: int) -> list[EventView]:
        with self._connected() as connection:
            request = ListEventsRequest(filter=HistoryFilter(limit=limit))
            pages = connection.stream(HistoryServiceStub(connection.channel).ListEvents, request)
            return [event for page in pages for event in page.events]

    def pause(self, device: str) -> str:
        with self._connected() as connection:
            request = profiles_pb2.PauseRequest(selector=glob.escape(device))
            connection.call(ProfileServiceStub(connection.channel).Pause, request)
        return "paused"

    def resume(self, device: str) -> str:
        with self._connected() as connection:
            request = profiles_pb2.ResumeRequest(selector=glob.escape(device))
            connection.call(ProfileServiceStub(connection.channel).Resume, request)
        return "resumed"

    def step(self, device: str, dial: Dial, steps: int) -> str:
        # Step from the value in the live revision, since the table may be one refresh behind.
        with self._connected() as connection:
            request = profiles_pb2.ExplainRequest(selector=glob.escape(device))
            explained = connection.call(ProfileServiceStub(connection.channel).Explain, request).devices
        value = f"{stepped(dial, steps, explained[0]):g}"
        outcome = self._set(device, {dial.key: value})
        return f"{dial.words} {value} {dial.unit} in revision {outcome.revision}"

    def clear_steps(self, device: str) -> str:
        outcome = self._set(device, {dial.key: "" for dial in DIALS.values()})
        if not outcome.changes:
            return "has no limit or offset of its own"
        return f"own limit and offsets removed in revision {outcome.revision}"

    def _set(self, device: str, keys: dict[str, str]) -> profiles_pb2.RevisionOutcome:
        with self._connected() as connection:
            request = profiles_pb2.SetDeviceKeysRequest(device=glob.escape(device), keys=keys)
            return connection.call(ProfileServiceStub(connection.channel).SetDeviceKeys, request).outcome

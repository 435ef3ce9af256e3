"""Devices as a live view keeps them: each with its recent rates and what is wrong with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from google.protobuf.message import Message

from hashfleet.fleet_rows import state_name
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.fleet_pb2 import DeviceView

TREND_SAMPLES = 10
_BARS = "▁▂▃▄▅▆▇"
_UNTROUBLED = (
    device_pb2.DEVICE_STATE_STARTING,
    device_pb2.DEVICE_STATE_MINING,
    device_pb2.DEVICE_STATE_PAUSED,
    device_pb2.DEVICE_STATE_YIELDING,
    device_pb2.DEVICE_STATE_MEASURING,
)


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    view: DeviceView
    state: str
    # Meant to mine, but not mining.
    is_down: bool
    # Why it needs attention. Empty when it does not.
    concern: str
    algorithm: str
    # Oldest first, and all of `algorithm`.
    rates: tuple[float, ...]
    # What a filter looks in.
    words: str

    @property
    def note(self) -> str:
        return self.concern or self.view.reason

    @property
    def sparkline(self) -> str:
        """Scaled from 0, so that noise looks flat. Only a stop gets the lowest bar."""
        highest, steps = max(self.rates), len(_BARS) - 1
        return "".join(_BARS[max(1, round(steps * rate / highest)) if rate > 0 else 0] for rate in self.rates)

    def reading(self, sensor: str) -> float | None:
        telemetry: Message = self.view.telemetry
        return getattr(telemetry, sensor) if telemetry.HasField(sensor) else None


def _concerns(view: DeviceView, state: str) -> Iterator[str]:
    """The gravest first, since a narrow terminal cuts off the rest."""
    if view.state not in _UNTROUBLED:
        yield view.reason or state
    if view.wrong_results:
        yield f"wrong results: {view.wrong_results}"
    for setting in view.detail.settings:
        if setting.refusal:
            yield f"{setting.key} refused: {setting.refusal}"
    if view.state != device_pb2.DEVICE_STATE_MINING:
        return
    throttling = view.telemetry.throttling
    if view.reason:
        yield view.reason
    if throttling.thermal or throttling.hardware:
        yield "throttled by heat" if throttling.thermal else "throttled by its hardware"
    if view.on_backup_pool:
        yield f"on backup pool {view.pool}"
    if view.detail.backend_reason:
        yield f"on {view.backend}: {view.detail.backend_reason}"


def _device(view: DeviceView, earlier: dict[str, Device]) -> Device:
    name, state = f"{view.agent}/{view.info.address}", state_name(view.state)
    before = earlier.get(name)
    # An idle device may name no algorithm; it keeps the one that its trend counts.
    algorithm = view.algorithm or (before.algorithm if before else "")
    rates = (*(before.rates if before and before.algorithm == algorithm else ()), view.claimed_rate)[
        -TREND_SAMPLES:
    ]
    concern = "; ".join(_concerns(view, state))
    labels = (f"{key}={view.labels[key]}" for key in view.labels)
    words = (name, view.info.model, state, view.pool, view.algorithm, view.backend, *labels)
    searchable = " ".join((*words, f"! {concern}" if concern else view.reason)).casefold()
    return Device(name, view, state, view.state not in _UNTROUBLED, concern, algorithm, rates, searchable)


def follow_devices(views: Iterable[DeviceView], earlier: Iterable[Device]) -> list[Device]:
    """The devices in `views`, each carrying on the trend that it had in `earlier`."""
    by_name = {device.name: device for device in earlier}
    return [_device(view, by_name) for view in views]


def matching(devices: Iterable[Device], text: str) -> list[Device]:
    """Those in which every word of `text` occurs."""
    found = list(devices)
    for word in text.casefold().split():
        found = [device for device in found if word in device.words]
    return found

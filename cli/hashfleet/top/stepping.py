"""Where a key press takes a device's power limit or offset."""

from dataclasses import dataclass

from hashfleet.failures import CommandError
from hashfleet_proto.v1.profiles_pb2 import DeviceExplanation, SettingExplanation


@dataclass(frozen=True, slots=True)
class Dial:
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
    """The new value, within the device's range. Raises CommandError when it cannot move that way."""
    device = explanation.device
    if dial.key not in device.info.tunable:
        cause = "the card does not offer it" if device.info.tunable else "its agent needs --allow-tuning"
        raise CommandError(f"cannot set the {dial.words}: {cause}")
    allowed = device.info.tunable[dial.key]
    setting = next((each for each in explanation.settings if each.key == dial.key), SettingExplanation())
    if setting.source.startswith("budgets."):
        raise CommandError(f"the {dial.words} comes from {setting.source}; change the budget instead")
    present = float(setting.desired or allowed.baseline)
    # The agent refuses a value outside the range, and the card then runs as it was found.
    if not allowed.min <= present <= allowed.max:
        present = allowed.baseline
    wanted = min(max(present + steps * dial.step, allowed.min), allowed.max)
    if (wanted - present) * steps <= 0:
        limits = f"{allowed.min:g} to {allowed.max:g} {dial.unit}"
        raise CommandError(f"the {dial.words} is at the end of its range, {limits}")
    return wanted

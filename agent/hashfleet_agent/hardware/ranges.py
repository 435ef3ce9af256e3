"""Which values may be written: those inside both the card's range and the agent's ceilings."""

from collections.abc import Mapping
from contextlib import suppress

from hashfleet_agent.hardware.card import CardError, Control
from hashfleet_agent.hardware.control.fan import FLOOR_PERCENT
from hashfleet_agent.hardware.keys import Key
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_proto.v1.device_pb2 import TunableRange

_FLOORS = {Key.FAN: FLOOR_PERCENT}


def _lowest(key: Key, control: Control) -> float:
    return max(control.lowest, _FLOORS.get(key, control.lowest))


def objection(key: Key, value: float, controls: Mapping[str, Control], options: TuningOptions) -> str:
    """Why the value may not be written, or "" if it may."""
    if not options.allowed:
        return "the agent was started without --allow-tuning"
    if (control := controls.get(key)) is None:
        return "this device has no such setting"
    if not _lowest(key, control) <= value <= control.highest:
        return f"outside this card's range, {_lowest(key, control):g} to {control.highest:g}"
    if value > options.ceiling(key):
        return f"above this agent's ceiling of {options.ceiling(key):g}"
    return ""


def allowed_ranges(controls: Mapping[str, Control], options: TuningOptions) -> dict[str, TunableRange]:
    ranges = {}
    for key in Key:
        control = controls.get(key)
        if control is None or objection(key, _lowest(key, control), controls, options):
            continue
        found = None
        with suppress(CardError):
            found = control.read() if control.read else None
        ranges[key.value] = TunableRange(
            min=_lowest(key, control), max=min(control.highest, options.ceiling(key)), baseline=found
        )
    return ranges

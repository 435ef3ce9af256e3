"""Which values an agent may write to its cards: --allow-tuning, --ceiling, and each card's own range."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.card import CardError, Control
from hashfleet_agent.hardware.keys import FAN_FLOOR_PERCENT, SENSORS, Key
from hashfleet_proto.v1.device_pb2 import TunableRange

CEILING_KEYS = (*(key.value for key in Key if key is not Key.FAN), *(f"pause_{each}" for each in SENSORS))
_UNITS = {"w": "w", "mhz": "mhz", "mts": "mt/s", "mv": "mv", "c": "c"}


@dataclass(frozen=True, slots=True)
class TuningOptions:
    """What the host's owner lets profiles do to its cards."""

    # Whether --allow-tuning was given. Without it, the agent never changes a card.
    allowed: bool = False
    # The most that a profile may ask for, by key.
    ceilings: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_flags(cls, allow_tuning: bool, ceilings: Iterable[str] | None) -> Self:
        """Parse ceilings such as KEY=VALUE,KEY=VALUE. If a key is given twice, the lower value holds."""
        pairs = [_parse_ceiling(each) for text in ceilings or () for each in text.split(",") if each.strip()]
        return cls(allow_tuning, dict(sorted(pairs, reverse=True)))

    def ceiling(self, key: str) -> float:
        return self.ceilings.get(key, math.inf)


def _parse_ceiling(text: str) -> tuple[str, float]:
    key, _, number = (part.strip() for part in text.lower().partition("="))
    key = key.replace("-", "_")
    if key not in CEILING_KEYS:
        raise BadUsage(f"--ceiling {text}: write KEY=VALUE, where KEY is one of {', '.join(CEILING_KEYS)}")
    try:
        value = float(number.removesuffix(_UNITS[key.rpartition("_")[2]]).removesuffix("°"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadUsage(f"--ceiling {text}: the value is not a number; write it as in power_limit_w=400")
    if value <= 0 and "offset" not in key:
        raise BadUsage(f"--ceiling {text}: the value must be above 0")
    return key, value


def _lowest(key: Key, control: Control) -> float:
    return max(control.lowest, FAN_FLOOR_PERCENT) if key is Key.FAN else control.lowest


def range_refusal(key: Key, value: float, control: Control, options: TuningOptions) -> str:
    """Return why a value is out of bounds, or "" if it may be written."""
    if not _lowest(key, control) <= value <= control.highest:
        return f"outside this card's range, {_lowest(key, control):g} to {control.highest:g}"
    if value > options.ceiling(key):
        return f"above this agent's ceiling of {options.ceiling(key):g}"
    return ""


def allowed_ranges(controls: Mapping[str, Control], options: TuningOptions) -> dict[str, TunableRange]:
    """Return the range that profiles may use for each control, with the control's present value."""
    ranges = {}
    for key in Key if options.allowed else ():
        control = controls.get(key)
        if control is None or range_refusal(key, _lowest(key, control), control, options):
            continue
        found = None
        with suppress(CardError):
            found = control.read() if control.read else None
        ranges[key.value] = TunableRange(
            min=_lowest(key, control), max=min(control.highest, options.ceiling(key)), baseline=found
        )
    return ranges

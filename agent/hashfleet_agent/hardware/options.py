"""What the operator of a host lets profiles do to its cards."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.keys import SENSORS, Key

CEILING_KEYS = (*(key.value for key in Key if key is not Key.FAN), *(f"pause_{each}" for each in SENSORS))
_UNITS = {"w": "w", "mhz": "mhz", "mts": "mt/s", "mv": "mv", "c": "c"}


@dataclass(frozen=True, slots=True)
class TuningOptions:
    # Without this, nothing is ever written to a card.
    allowed: bool = False
    # The most that a profile may ask for, by key.
    ceilings: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_flags(cls, allow_tuning: bool, ceilings: Iterable[str] | None) -> Self:
        """Each ceiling is KEY=VALUE, or several with commas. Of two for one key, the lower holds."""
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

"""The fleet file's kinds of value. Each reads what people type, and also what it stored earlier."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from hashfleet_coordinator.config.fleetfile.problems import Problem, nearest, shown
from hashfleet_coordinator.durations import parse_duration
from hashfleet_kernels.registry import ALGORITHMS, Choice, UnknownAlgorithm, choose

WATTS = {"W": 1, "watt": 1, "watts": 1, "kW": 1000}
MEGAHERTZ = {"MHz": 1, "GHz": 1000}
CELSIUS = {"C": 1, "°C": 1, "°": 1}
PERCENT = {"%": 1}

_NUMBER = re.compile(r"([+-]?(?:\d{1,15}(?:_\d{3})*(?:\.\d{0,20})?|\.\d{1,20})(?:e[+-]?\d\d?)?)\s*(\D*)")
_SWITCHES = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_LONGEST_TEXT = 256


class Entry(BaseModel):
    """A mapping with known keys."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if given is None or isinstance(given, cls):
            return given or {}
        if not isinstance(given, dict):
            raise Problem(f"this must be indented `key: value` lines; {nearest('', cls.model_fields)}")
        for key, value in given.items():
            if key not in cls.model_fields:
                # A key with no value may be the tail of a password that held a comma.
                name = "this" if value is None else shown(key)
                raise UnknownKey(f"{name} is not a key here; {nearest(key, cls.known_keys())}", key)
            if value is None and cls.model_fields[key].default_factory is None:
                raise Problem("this has no value; give one, in quotes if it starts with # or &", key)
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def known_keys(cls) -> list[str]:
        return list(cls.model_fields)

    def stated(self) -> dict[str, Any]:
        """The keys that were given, in the form that is stored and read back."""
        return self.model_dump(mode="json", exclude_defaults=True)


class UnknownKey(Problem):
    """Its path ends with the key, which only the message may repeat."""


def text(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("this must be one value; put it in quotes if it starts with [ or {")
    return str(value)


def word(value: object) -> str:
    """A name or a pattern."""
    cleaned = text(value).strip()
    if not cleaned or not cleaned.isprintable() or len(cleaned) > _LONGEST_TEXT:
        raise ValueError(f"this must be one line of 1 to {_LONGEST_TEXT} characters")
    return cleaned


def words(value: object) -> tuple[str, ...]:
    """A list, or one item by itself."""
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("the list is empty; name something, or remove the key")
    return tuple(map(word, items))


def comma_separated(value: object) -> tuple[str, ...]:
    return tuple(word(part) for item in words(value) for part in item.split(","))


def switch(value: object) -> bool:
    try:
        return _SWITCHES[text(value).strip().lower()]
    except KeyError:
        raise ValueError(f"{shown(value)} is neither true nor false") from None


def read_number(value: object, units: Mapping[str, float]) -> float:
    typed = text(value).strip().replace("\N{MINUS SIGN}", "-")
    if re.search(r"\d,\d", typed):
        raise ValueError(f"the comma in {shown(value)} is ambiguous; write 1500 or 1.5")
    factors = {"": 1.0} | {unit.lower(): factor for unit, factor in units.items()}
    found = _NUMBER.fullmatch(typed.lower())
    if not found or found[2].replace(" ", "") not in factors:
        raise ValueError(f"{shown(value)} is not a number" + (f" of {next(iter(units))}" if units else ""))
    return round(float(found[1]) * factors[found[2].replace(" ", "")], 9)


def number(
    lowest: float, highest: float, units: Mapping[str, float] | None = None, *, whole: bool = False
) -> BeforeValidator:
    """The first of `units` is the one that a bare number has."""

    def read(value: object) -> float:
        amount = read_number(value, units or {})
        if not lowest <= amount <= highest:
            unit = f" {next(iter(units))}" if units else ""
            raise ValueError(f"{amount:.12g} is out of range; give {lowest:.12g} to {highest:.12g}{unit}")
        if whole and not amount.is_integer():
            raise ValueError(f"{amount:.12g} must be a whole number")
        return amount

    return BeforeValidator(read)


def _seconds(value: object) -> float:
    try:
        return parse_duration(text(value))
    except ValueError:
        raise ValueError(f"{shown(value)} is not a length of time; write it like 30s, 15m or 1h30m") from None


def algorithm_choice(name: str) -> Choice:
    try:
        return choose(name)
    except UnknownAlgorithm:
        if shown(name) == "this":
            raise ValueError(f"this is not an algorithm; {nearest('', ALGORITHMS)}") from None
        raise


Text = Annotated[str, BeforeValidator(text)]
Word = Annotated[str, BeforeValidator(word)]
Words = Annotated[tuple[str, ...], BeforeValidator(words)]
Switch = Annotated[bool, BeforeValidator(switch)]
Seconds = Annotated[float, BeforeValidator(_seconds)]
Priority = Annotated[int, number(-1e9, 1e9, whole=True)]

"""The fleet file's types of value. Each type reads what people write, and also its own stored form."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from hashfleet_coordinator.config.fleetfile.errors import BadKey, FieldError, closest, nearest, shown
from hashfleet_coordinator.config.fleetfile.other_miners import meaning_of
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
    """The base class of fleet-file entries. It refuses unknown keys."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, given: Any, check_values: ModelWrapValidatorHandler[Self]) -> Self:
        """Report every wrong key and every wrong value together, so that one edit can fix them all."""
        if given is None or isinstance(given, cls):
            return check_values(given or {})
        if not isinstance(given, dict):
            raise FieldError(f"this must be indented `key: value` lines; {nearest('', cls.model_fields)}")
        wrong_keys = dict(cls._wrong_keys(given))
        errors: list[Any] = [
            {"type": "value_error", "loc": (), "input": None, "ctx": {"error": error}} for error in wrong_keys
        ]
        try:
            entry = check_values({k: v for k, v in given.items() if k in cls.model_fields and v is not None})
        except ValidationError as error:
            # A required key that was misspelt has been reported once already.
            reported = [("missing", (key,)) for key in wrong_keys.values()]
            errors += [each for each in error.errors() if (each["type"], each["loc"]) not in reported]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return entry

    @classmethod
    def _wrong_keys(cls, given: Mapping[str, object]) -> Iterator[tuple[FieldError, str | None]]:
        """Yield an error for each key that is unknown or has no value, with the key that was likely meant."""
        for key, value in given.items():
            if key not in cls.model_fields:
                meant, advice = _advice_on_key(key, tuple(cls.known_keys()))
                # A key with no value may be the end of a password that held a comma.
                if value is None and key.isdigit():
                    advice = "a comma ends a value, so write numbers like 0.55, and put text in quotes"
                name = "this" if value is None else shown(key)
                yield BadKey(f"{name} is not a key here; {advice}", key), meant
            elif value is None and cls.model_fields[key].default_factory is None:
                yield FieldError("this has no value; give one, in quotes if it starts with # or &", key), key

    @classmethod
    def known_keys(cls) -> list[str]:
        return list(cls.model_fields)

    def objections(self) -> Iterator[FieldError]:
        """Yield the errors that refuse new input, but are only warnings in a stored revision.

        A check that an earlier release lacked belongs here, so that what that release stored still loads.
        """
        yield from ()

    def stated(self) -> dict[str, Any]:
        """Return the keys that were given, in the form that is stored and read back."""
        return self.model_dump(mode="json", exclude_defaults=True)


@lru_cache(maxsize=256)
def _advice_on_key(key: str, valid: tuple[str, ...]) -> tuple[str | None, str]:
    return meaning_of(key, valid) or (closest(key, valid), nearest(key, valid))


def text(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("this must be one value; put it in quotes if it starts with [ or {")
    return str(value)


def word(value: object) -> str:
    """Read a name or a pattern."""
    cleaned = text(value).strip()
    if not cleaned or not cleaned.isprintable() or len(cleaned) > _LONGEST_TEXT:
        raise ValueError(f"this must be one line of 1 to {_LONGEST_TEXT} characters")
    return cleaned


def words(value: object) -> tuple[str, ...]:
    """Read a list of words, or one word by itself."""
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
    """Return a validator for a number in a range. A bare number has the first of `units`."""

    def read(value: object) -> float:
        amount = read_number(value, units or {})
        if not lowest <= amount <= highest:
            unit = f" {next(iter(units))}" if units else ""
            raise ValueError(f"{amount:.12g} is out of range; give {lowest:.12g} to {highest:.12g}{unit}")
        if whole and not amount.is_integer():
            raise ValueError(f"{amount:.12g} must be a whole number")
        return amount

    return BeforeValidator(read)


def _without_currency(value: object) -> object:
    return re.sub("[$€£¥]", "", value).strip() if isinstance(value, str) else value


def one_of(*choices: str) -> AfterValidator:
    """Return a validator for one of a few words, in any letter case."""

    def read(typed: str) -> str:
        if typed.lower() not in choices:
            raise ValueError(f"{shown(typed)} is not a choice here; {nearest(typed, choices)}")
        return typed.lower()

    return AfterValidator(read)


# Put this after a number's own validator, so that it runs first.
ANY_CURRENCY = BeforeValidator(_without_currency)


def _seconds(value: object) -> float:
    try:
        return parse_duration(text(value))
    except ValueError:
        raise ValueError(f"{shown(value)} is not a length of time; write it like 30s, 15m or 1h30m") from None


def _personalization(value: object) -> str | None:
    """Treat `auto` as unset. Both mean that the personalization comes from the pool's jobs."""
    return None if word(value).lower() == "auto" else word(value)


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
Personalization = Annotated[str | None, BeforeValidator(_personalization)]
Priority = Annotated[int, number(-1e9, 1e9, whole=True)]

"""Typed kernel parameters. A knob is only ever an integer, so a profile cannot inject code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

KnobValues = Mapping[str, int]


class KnobError(ValueError):
    """A knob's name or value is not one that the algorithm offers."""


@dataclass(frozen=True, slots=True)
class Knob:
    """One parameter of an algorithm's kernels. Left unset, the launch plan picks a value for the card."""

    name: str
    values: range | tuple[int, ...]
    help: str
    # The values that `coordinatorctl tune` tries; empty for a knob that is not about speed.
    candidates: tuple[int, ...] = ()

    def describe_values(self) -> str:
        if isinstance(self.values, range):
            steps = f" in steps of {self.values.step}" if self.values.step > 1 else ""
            return f"{self.values[0]} to {self.values[-1]}{steps}"
        return ", ".join(map(str, self.values))


def check_knobs(offered: Iterable[Knob], values: KnobValues) -> None:
    """Raise KnobError unless every entry of `values` names an offered knob and is in its range."""
    by_name = {knob.name: knob for knob in offered}
    for name, value in values.items():
        if name not in by_name:
            near = get_close_matches(name, by_name, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the knobs are {', '.join(by_name)}"
            raise KnobError(f'there is no knob "{name}"; {hint}')
        if value not in by_name[name].values:
            raise KnobError(f"knob {name} cannot be {value}; it takes {by_name[name].describe_values()}")

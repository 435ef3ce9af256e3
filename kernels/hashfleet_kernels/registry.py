"""Every algorithm, by name."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from hashfleet_kernels import decred, equihash, quantus
from hashfleet_kernels.algorithm import Algorithm

ALGORITHMS: dict[str, Algorithm] = {
    algorithm.name: algorithm
    for algorithm in (
        *quantus.ALGORITHMS,
        *decred.ALGORITHMS,
        *equihash.ALGORITHMS,
    )
}


class UnknownAlgorithm(ValueError):
    """A name is neither an algorithm's nor a coin's."""


class Choice(NamedTuple):
    """What an operator's word selects."""

    algorithm: Algorithm
    personalization: bytes


def _folded(name: str) -> str:
    return re.sub(r"[-_,\s]", "", name).lower()


_CHOICES = {
    name: Choice(each, personalization)
    for each in ALGORITHMS.values()
    for name, personalization in {each.name: each.default_personalization, **each.coins}.items()
}
_NAMES = {_folded(name): name for name in _CHOICES}


def choose(name: str) -> Choice:
    """Look up an algorithm or a coin, whatever its letter case and separators."""
    if known := _NAMES.get(_folded(name)):
        return _CHOICES[known]
    near = get_close_matches(_folded(name), _NAMES, n=1)
    hint = f"did you mean {_NAMES[near[0]]}?" if near else f"choose one of {', '.join(_CHOICES)}"
    raise UnknownAlgorithm(f'unknown algorithm "{name}"; {hint}')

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
    """The algorithm and personalisation that a name selects."""

    algorithm: Algorithm
    personalization: bytes


# What pools and other miners call the algorithms and coins that Hashfleet mines.
_OTHER_NAMES = {
    "quantus": "quan qtc qpow qpow-poseidon2 poseidon2",
    "decred": "dcr blake3-decred blake3-dcr decred-blake3",
    "zcash": "zec",
    "zclassic": "zcl",
    "ycash": "yec",
    "zero": "zer",
    "bitcoin-gold": "btg bgold equihash-btg",
    "bitcoinz": "btcz",
    "equihash-200-9": "equihash",
    "equihash-144-5": "zhash",
}
# Well-known algorithms and coins that Hashfleet does not mine. These are never taken for misspellings.
_NOT_MINED = re.compile(
    r"et[ch]|etc?hash|ethereum(classic)?|bitcoin(cash)?|bch|btc|[be]cash|dash|zano|zel(hash|cash)?|flux"
    r"|beam.*|blake2.*|blake3|.*aleph.*|.*ironfish|qubitcoin|zeroclassic|qhash|(equi|equihash)?\d+"
)


def _folded(name: str) -> str:
    return re.sub(r"[-_,./()\s]", "", name).lower()


def _spellings(name: str) -> list[str]:
    """Return every accepted spelling of a name. Miners write equihash-192-7 as EQUI192_7, 192,7 and so on."""
    spellings = [name, *_OTHER_NAMES.get(name, "").split()]
    if numbered := re.fullmatch(r"([a-z]+)-(\d+)-(\d+)", name):
        family, n, k = numbered.groups()
        spellings += [family[:4] + n + k, n + k, family + n]
    return spellings


_CHOICES = {
    name: Choice(each, personalization)
    for each in ALGORITHMS.values()
    for name, personalization in {each.name: each.default_personalization, **each.coins}.items()
}
_NAMES = {_folded(spelling): name for name in _CHOICES for spelling in _spellings(name)}


def canonical_name(name: str) -> str:
    """Return Hashfleet's own name for an algorithm or a coin, such as "zcash" for "ZEC"."""
    folded = _folded(name)
    if known := _NAMES.get(folded):
        return known
    # Short names, such as tickers, differ by one letter without being related.
    may_be_misspelt = len(folded) > 3 and not _NOT_MINED.fullmatch(folded)
    if may_be_misspelt and (near := get_close_matches(folded, map(_folded, _CHOICES), n=1, cutoff=0.75)):
        raise UnknownAlgorithm(f'unknown algorithm "{name}"; did you mean {_NAMES[near[0]]}?')
    raise UnknownAlgorithm(
        f'unknown algorithm "{name}"; Hashfleet does not mine it, so choose one of {", ".join(_CHOICES)}'
    )


def choose(name: str) -> Choice:
    """Look up an algorithm or a coin by any of its names, whatever the letter case and separators."""
    return _CHOICES[canonical_name(name)]

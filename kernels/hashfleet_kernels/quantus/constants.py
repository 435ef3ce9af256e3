"""The field, the shape of the permutation, and its constants, generated from their seeds."""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from typing import NamedTuple

P = 2**64 - 2**32 + 1
WIDTH = 12
RATE = 8
# Full rounds before the partial ones, and again after them.
HALF_FULL_ROUNDS = 4
PARTIAL_ROUNDS = 22

_ROUND_CONSTANT_SEED = 0x3141592653589793
_DIAGONAL_FIRST_WORD = 214
_WORD = 2**32 - 1
_CHACHA_QUARTERS = (
    *((0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15)),
    *((0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14)),
)

Row = tuple[int, ...]


class Constants(NamedTuple):
    initial: tuple[Row, ...]
    terminal: tuple[Row, ...]
    internal: Row
    diagonal: Row


@cache
def constants() -> Constants:
    """Generated on first use, which keeps importing the registry cheap."""
    elements = (word for word in _chacha20_words(_pcg32_key(_ROUND_CONSTANT_SEED)) if word < P)
    initial = tuple(tuple(islice(elements, WIDTH)) for _ in range(HALF_FULL_ROUNDS))
    terminal = tuple(tuple(islice(elements, WIDTH)) for _ in range(HALF_FULL_ROUNDS))
    internal = tuple(islice(elements, PARTIAL_ROUNDS))
    diagonal = islice(_grain_words(), _DIAGONAL_FIRST_WORD, _DIAGONAL_FIRST_WORD + WIDTH)
    return Constants(initial, terminal, internal, tuple(word - 1 for word in diagonal))


def _rotate_left(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _WORD


def _pcg32_key(state: int) -> list[int]:
    """Eight key words from a 64-bit seed, as Rust's `seed_from_u64` makes them."""
    key = []
    for _ in range(8):
        state = (state * 6364136223846793005 + 11634580027462260723) % 2**64
        key.append(_rotate_left(((state >> 18) ^ state) >> 27 & _WORD, 32 - (state >> 59)))
    return key


def _chacha20_words(key: list[int]) -> Iterator[int]:
    """The ChaCha20 stream under an all-zero nonce, as little-endian 64-bit words."""
    for counter in count():
        start = [*struct.unpack("<4I", b"expand 32-byte k"), *key, counter, 0, 0, 0]
        mixed = list(start)
        for a, b, c, d in _CHACHA_QUARTERS * 10:
            for total, addend, rotated, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
                mixed[total] = (mixed[total] + mixed[addend]) & _WORD
                mixed[rotated] = _rotate_left(mixed[rotated] ^ mixed[total], bits)
        block = struct.pack("<16I", *((old + new) & _WORD for old, new in zip(start, mixed, strict=True)))
        yield from struct.unpack("<8Q", block)


def _grain_steps() -> Iterator[int]:
    """Poseidon's Grain shift register, seeded with a description of this permutation."""
    seed = f"{1:02b}{0:04b}{64:012b}{WIDTH:012b}{2 * HALF_FULL_ROUNDS:010b}{PARTIAL_ROUNDS:010b}" + "1" * 30
    # The oldest bit is the lowest.
    register = int(seed[::-1], 2)
    taps = sum(1 << tap for tap in (0, 13, 23, 38, 51, 62))
    while True:
        bit = (register & taps).bit_count() & 1
        register = register >> 1 | bit << 79
        yield bit


def _grain_words() -> Iterator[int]:
    steps = islice(_grain_steps(), 160, None)
    bits = (bit for keep, bit in zip(steps, steps, strict=True) if keep)
    while True:
        yield sum(next(bits) << place for place in reversed(range(64)))

"""BLAKE3's state part of the way through a message's first chunk, which the blake3 package does not give."""

import struct
from collections.abc import Sequence

from hashfleet_kernels.decred.rounds import BLOCK_BYTES, IV, mix_round

_ROUNDS = 7
_PERMUTATION = (2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8)
_CHUNK_START, _CHUNK_END, _ROOT = 1, 2, 8


def _first_state(chain: Sequence[int], block_bytes: int, flags: int) -> list[int]:
    return [*chain, *IV[:4], 0, 0, block_bytes, flags]


def midstate(blocks: bytes) -> tuple[int, ...]:
    """The chaining value after whole blocks that begin, and do not end, a message."""
    chain: tuple[int, ...] = IV
    for number, words in enumerate(struct.iter_unpack("<16I", blocks)):
        state = _first_state(chain, BLOCK_BYTES, 0 if number else _CHUNK_START)
        for _ in range(_ROUNDS):
            mix_round(state, words)
            words = tuple(words[index] for index in _PERMUTATION)
        chain = tuple(state[i] ^ state[i + 8] for i in range(8))
    return chain


def root_state(chain: Sequence[int], block_bytes: int) -> list[int]:
    """The state that the first round of a message's last block starts from."""
    return _first_state(chain, block_bytes, _CHUNK_END | _ROOT)

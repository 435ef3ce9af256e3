"""BLAKE3's chaining value part of the way through a message, which the blake3 package does not give."""

import struct

from hashfleet_kernels.decred.rounds import BLOCK_BYTES, IV, mix_round

_ROUNDS = 7
_PERMUTATION = (2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8)
_CHUNK_START = 1


def schedule() -> list[list[int]]:
    """For each round, which message word each of its 16 inputs is."""
    orders = [list(range(16))]
    while len(orders) < _ROUNDS:
        orders.append([orders[-1][index] for index in _PERMUTATION])
    return orders


def midstate(blocks: bytes) -> tuple[int, ...]:
    """The chaining value after whole blocks that begin, and do not end, a message's first chunk."""
    chain: tuple[int, ...] = IV
    for index, words in enumerate(struct.iter_unpack("<16I", blocks)):
        state = [*chain, *IV[:4], 0, 0, BLOCK_BYTES, 0 if index else _CHUNK_START]
        for order in schedule():
            mix_round(state, [words[word] for word in order])
        chain = tuple(state[i] ^ state[i + 8] for i in range(8))
    return chain

"""BLAKE-256 with 14 rounds and no salt. It is not BLAKE2s, and no maintained package offers it."""

import struct
from collections.abc import Sequence

import numpy as np

from hashfleet_kernels.decred.rounds import BLOCK_BYTES, IV, Word, mix_round

# The first 512 bits of the fraction of pi.
CONSTANTS = (
    *(0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0, 0x082EFA98, 0xEC4E6C89),
    *(0x452821E6, 0x38D01377, 0xBE5466CF, 0x34E90C6C, 0xC0AC29B7, 0xC97C50DD, 0x3F84D5B5, 0xB5470917),
)
# Round r takes the message words in the order SIGMA[r % 10].
SIGMA = tuple(
    tuple(int(digit, 16) for digit in order)
    for order in (
        *("0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8", "905724afe1bc683d"),
        *("2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a", "6fe9b308c2d714a5", "a2847615fb9e3cd0"),
    )
)
_ROUNDS = 14


def padded(message: bytes) -> bytes:
    padding = bytearray(b"\x80" + bytes((55 - len(message)) % BLOCK_BYTES))
    padding[-1] |= 1
    return message + padding + (8 * len(message)).to_bytes(8)


def first_state(chain: Sequence[Word], bits_so_far: int) -> list[Word]:
    """The state that a block's first round starts from."""
    high, low = divmod(bits_so_far, 1 << 32)
    counters = (0, 0, 0, 0, low, low, high, high)
    return [*chain, *(CONSTANTS[i] ^ counter for i, counter in enumerate(counters))]


def _compress(chain: Sequence[Word], words: Sequence[Word], bits_so_far: int) -> tuple[Word, ...]:
    state = first_state(chain, bits_so_far)
    for number in range(_ROUNDS):
        order = SIGMA[number % len(SIGMA)]
        mix_round(state, [words[order[i]] ^ CONSTANTS[order[i ^ 1]] for i in range(16)])
    return tuple(chain[i] ^ state[i] ^ state[i + 8] for i in range(8))


def _absorb(words: Sequence[Word], message_bytes: int) -> tuple[Word, ...]:
    chain: tuple[Word, ...] = IV
    for start in range(0, len(words), 16):
        # The counter leaves padding out, and is 0 for a block of padding alone.
        bits = 8 * min(4 * start + BLOCK_BYTES, message_bytes) if 4 * start < message_bytes else 0
        chain = _compress(chain, words[start : start + 16], bits)
    return chain


def _words(blocks: bytes) -> tuple[int, ...]:
    return struct.unpack(f">{len(blocks) // 4}I", blocks)


def midstate(blocks: bytes) -> tuple[int, ...]:
    """The chaining value after the whole blocks that begin a message."""
    return _absorb(_words(blocks), len(blocks))


def digest(message: bytes) -> bytes:
    return struct.pack(">8I", *_absorb(_words(padded(message)), len(message)))


def digests(messages: Sequence[bytes]) -> list[bytes]:
    """`digest` of one or more messages of equal length, all at once."""
    rows = np.frombuffer(b"".join(map(padded, messages)), ">u4").reshape(len(messages), -1)
    columns = list(np.ascontiguousarray(rows.T, np.uint32))
    chains = np.stack(_absorb(columns, len(messages[0])), axis=1)
    return [chain.tobytes() for chain in chains.astype(">u4")]

"""The Quantus hash in plain integers: a Poseidon2 sponge over the Goldilocks field."""

import struct
from collections.abc import Sequence
from functools import lru_cache

from hashfleet_kernels.quantus.constants import RATE, WIDTH, P, Row, constants

State = Sequence[int]

BLOCK_BYTES = 4 * RATE
# The mining hash and the nonce's first half, which a search holds still.
PREFIX_BYTES = 2 * BLOCK_BYTES
MESSAGE_BYTES = 3 * BLOCK_BYTES
# What padding makes of the block that follows a message of whole blocks.
PADDING_BLOCK = (1, 1, 0, 0, 0, 0, 0, 0)


def external_layer(state: State) -> list[int]:
    mixed: list[int] = []
    for group in range(0, WIDTH, 4):
        a, b, c, d = state[group : group + 4]
        total = a + b + c + d
        mixed += (total + a + 2 * b, total + b + 2 * c, total + c + 2 * d, total + d + 2 * a)
    columns = [mixed[k] + mixed[k + 4] + mixed[k + 8] for k in range(4)]
    return [(value + column) % P for value, column in zip(mixed, columns * 3, strict=True)]


def internal_layer(state: State) -> list[int]:
    total = sum(state)
    return [(total + factor * value) % P for factor, value in zip(constants().diagonal, state, strict=True)]


def sbox(value: int) -> int:
    return value**7 % P


def full_round(state: State, round_constants: Row) -> list[int]:
    return external_layer([sbox(value + added) for value, added in zip(state, round_constants, strict=True)])


def permute(state: State) -> list[int]:
    state = external_layer(state)
    for row in constants().initial:
        state = full_round(state, row)
    for added in constants().internal:
        state[0] = sbox(state[0] + added)
        state = internal_layer(state)
    for row in constants().terminal:
        state = full_round(state, row)
    return state


def add_block(state: State, block: Sequence[int]) -> list[int]:
    return [*((value + word) % P for value, word in zip(state[:RATE], block, strict=True)), *state[RATE:]]


def absorb(state: State, words: Sequence[int]) -> State:
    for start in range(0, len(words), RATE):
        state = permute(add_block(state, words[start : start + RATE]))
    return state


def words_of(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 4}I", data)


def squeeze(state: State) -> bytes:
    return struct.pack("<4Q", *state[:4])


def hash_bytes(message: bytes) -> bytes:
    """The sponge's first 32 bytes for a message of any length."""
    words = [*words_of(message + b"\x01" + bytes(-(len(message) + 1) % 4)), 1]
    return squeeze(absorb([0] * WIDTH, words + [0] * (-len(words) % RATE)))


@lru_cache(maxsize=8)
def after_mining_hash(block: bytes) -> State:
    """The state after a message's first block, which every extranonce of a job shares."""
    return tuple(absorb([0] * WIDTH, words_of(block)))


@lru_cache(maxsize=256)
def midstate(prefix: bytes) -> State:
    """The state after a message's first 64 bytes. Hits come in runs that share them."""
    return tuple(absorb(after_mining_hash(prefix[:BLOCK_BYTES]), words_of(prefix[BLOCK_BYTES:])))


def pow_digest(message: bytes) -> bytes:
    """The 64-byte proof-of-work hash of a mining hash followed by a nonce."""
    state = absorb(midstate(message[:PREFIX_BYTES]), words_of(message[PREFIX_BYTES:]) + PADDING_BLOCK)
    return squeeze(state) + squeeze(permute(state))

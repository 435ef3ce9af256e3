"""A header's last block as each hash's kernel takes it: all that does not depend on the nonce."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.decred import blake3_midstate, blake256
from hashfleet_kernels.decred.algorithms import BLAKE3, BLAKE256
from hashfleet_kernels.decred.header import HEADER_BYTES, MIDSTATE_BYTES, NONCE, SOLO_NONCE
from hashfleet_kernels.decred.rounds import mix_round
from hashfleet_kernels.work import Span

# One midstate serves every extranonce and time of a job, and costs more than the rest of a launch's set-up.
_blake3_midstate = lru_cache(maxsize=8)(blake3_midstate.midstate)
_blake256_midstate = lru_cache(maxsize=8)(blake256.midstate)

_SIGMA = np.array(blake256.SIGMA)
_ROUND_CONSTANTS = np.array(blake256.CONSTANTS, np.uint32)[_SIGMA[:, np.arange(16) ^ 1]]


@dataclass(frozen=True, slots=True)
class DeviceHash:
    """The host's side of one file in device/."""

    file: str
    # How the hash reads a word from bytes, and writes one to its digest.
    byte_order: Literal["little", "big"]
    # The file's `Block`, from a header and the place of its nonce, which is 0.
    block: Callable[[bytes, Span], bytes]
    defines: Mapping[str, int]


def word_number(field: Span) -> int:
    return (field.offset - MIDSTATE_BYTES) // 4


def _unreached_by(nonce: Span) -> list[int]:
    """Return the first round's Gs that no nonce changes. Each column's G feeds every diagonal's."""
    entered = word_number(nonce) // 2
    return [g for g in range(4 if entered < 4 else 8) if g != entered]


def _blake3_block(header: bytes, nonce: Span) -> bytes:
    chain = _blake3_midstate(header[:MIDSTATE_BYTES])
    state = blake3_midstate.root_state(chain, HEADER_BYTES - MIDSTATE_BYTES)
    message = struct.unpack("<13I", header[MIDSTATE_BYTES:])
    mix_round(state, (*message, 0, 0, 0), _unreached_by(nonce))
    return struct.pack("=29I", *state, *message)


def _blake256_block(header: bytes, nonce: Span) -> bytes:
    chain = _blake256_midstate(header[:MIDSTATE_BYTES])
    state = blake256.first_state(chain, 8 * HEADER_BYTES)
    message = np.frombuffer(blake256.padded(header), ">u4", offset=MIDSTATE_BYTES)
    inputs = (message[_SIGMA] ^ _ROUND_CONSTANTS).ravel().tolist()
    mix_round(state, inputs, _unreached_by(nonce))
    return struct.pack("=184I", *state, *inputs, *chain)


def _inputs_holding(field: Span) -> int:
    """Hex digit r, from the lowest, says which input of BLAKE-256's round r holds `field`."""
    return sum(order.index(word_number(field)) << 4 * r for r, order in enumerate(blake256.SIGMA))


DEVICE_HASHES: Mapping[Algorithm, DeviceHash] = {
    BLAKE3: DeviceHash("blake3.h", "little", _blake3_block, {}),
    BLAKE256: DeviceHash(
        "blake256.h",
        "big",
        _blake256_block,
        {"POOL_NONCE_INPUTS": _inputs_holding(NONCE), "SOLO_NONCE_INPUTS": _inputs_holding(SOLO_NONCE)},
    ),
}

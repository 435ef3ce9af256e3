"""The proof-of-work hash of many messages at once, in NumPy.

A state is a (12, messages) array. Its elements are any 64-bit values, and are reduced below p only when they
are squeezed. No carry is dropped, so the result is always the reference's.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.quantus.constants import RATE, WIDTH, P, constants
from hashfleet_kernels.quantus.reference import BLOCK_BYTES, PADDING_BLOCK, after_mining_hash

Elements = NDArray[np.uint64]

_HALF_BITS = np.uint64(32)
# Both the low half's mask and 2^64 mod p.
_EPSILON = np.uint64(2**32 - 1)
# NumPy's fixed cost is that of hashing about this many messages one by one.
SMALLEST_BATCH = 24


def _add(any_value: Elements, below_p: Elements) -> Elements:
    # After a wrap the sum is below p - 1, so the correction cannot wrap again.
    total = any_value + below_p
    total += (total < below_p) * _EPSILON
    return total


def _reduce(low: Elements, high: Elements) -> Elements:
    """low + 2^64 high, by 2^64 = 2^32 - 1 and 2^96 = -1."""
    top = high >> _HALF_BITS
    difference = low - top
    # Fewer than one value in 2^32 borrows, so checking for one is quicker than always correcting.
    if (borrows := low < top).any():
        difference -= borrows * _EPSILON
    return _add(difference, (high & _EPSILON) * _EPSILON)


def multiply(a: Elements, b: Elements) -> Elements:
    a_low, a_high, b_low, b_high = a & _EPSILON, a >> _HALF_BITS, b & _EPSILON, b >> _HALF_BITS
    # A product of two halves has room for two more halves.
    inner = a_high * b_low + (a_low * b_low >> _HALF_BITS)
    outer = a_low * b_high + (inner & _EPSILON)
    return _reduce(a * b, a_high * b_high + (inner >> _HALF_BITS) + (outer >> _HALF_BITS))


def _sbox(x: Elements) -> Elements:
    square = multiply(x, x)
    return multiply(multiply(square, x), multiply(square, square))


def _join(low: Elements, high: Elements) -> Elements:
    """low + 2^32 high, for sums of halves that are below 2^62."""
    return _add(high << _HALF_BITS, low + (high >> _HALF_BITS) * _EPSILON)


def _mix(halves: Elements) -> Elements:
    groups = halves.reshape(3, 4, -1)
    mixed = groups.sum(axis=1, keepdims=True) + groups + 2 * groups[:, [1, 2, 3, 0]]
    state: Elements = (mixed + mixed.sum(axis=0)).reshape(WIDTH, -1)
    return state


def _external_layer(state: Elements) -> Elements:
    return _join(_mix(state & _EPSILON), _mix(state >> _HALF_BITS))


def _internal_layer(state: Elements, diagonal: Elements) -> Elements:
    total = _join((state & _EPSILON).sum(axis=0), (state >> _HALF_BITS).sum(axis=0))
    return _add(multiply(state, diagonal), total % np.uint64(P))


def permute(state: Elements) -> Elements:
    initial, terminal, internal, diagonal = (np.array(table, np.uint64)[..., None] for table in constants())
    state = _external_layer(state)
    for row in initial:
        state = _external_layer(_sbox(_add(state, row)))
    for added in internal:
        state[0] = _sbox(_add(state[0], added))
        state = _internal_layer(state, diagonal)
    for row in terminal:
        state = _external_layer(_sbox(_add(state, row)))
    return state


def _after_mining_hashes(messages: Sequence[bytes]) -> Elements:
    """The state after each message's first block. All the proofs of a job share it, so it is made once."""
    columns: dict[bytes, int] = {}
    column_of = [columns.setdefault(message[:BLOCK_BYTES], len(columns)) for message in messages]
    if len(columns) < SMALLEST_BATCH:
        states = np.array([after_mining_hash(block) for block in columns], np.uint64).T
    else:
        states = np.zeros((WIDTH, len(columns)), np.uint64)
        states[:RATE] = np.frombuffer(b"".join(columns), "<u4").reshape(-1, RATE).T
        states = permute(states)
    return states.take(column_of, axis=1)


def pow_digests(messages: Sequence[bytes]) -> list[bytes]:
    """`reference.pow_digest` of each 96-byte message."""
    words = np.frombuffer(b"".join(messages), "<u4").reshape(len(messages), -1, RATE)
    nonce_blocks = words[:, 1:].transpose(1, 2, 0).astype(np.uint64, order="C")
    state = _after_mining_hashes(messages)
    for block in (*nonce_blocks, np.array(PADDING_BLOCK, np.uint64)[:, None]):
        state[:RATE] = _add(state[:RATE], block)
        state = permute(state)
    squeezed = np.concatenate([state[:4], permute(state)[:4]]) % np.uint64(P)
    return [digest.tobytes() for digest in squeezed.T.astype("<u8")]

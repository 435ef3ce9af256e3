"""The nonces that a search tries, chosen so that most of its first round is the same for all of them.

Try number t has the words `start + t * DIRECTION` as its last block. The external layer maps DIRECTION to
SLOPE at element 0, -SLOPE at element 4 and zero elsewhere, so only two of the first S-boxes depend on t.
"""

import struct

DIRECTION = (-4, 17, -11, 3, 4, -17, 11, -3)
SLOPE = 35
# Falling words start at the top. They never reach zero, so no nonce on the line is the all-zero one.
START = tuple(0 if step > 0 else 2**32 - 1 for step in DIRECTION)
# A round number of tries for which every word stays within 32 bits.
LINE_LENGTH = 15 << 24


def nonce_at(index: int) -> bytes:
    """The nonce's last 32 bytes for one try."""
    return struct.pack("<8I", *(start + index * step for start, step in zip(START, DIRECTION, strict=True)))

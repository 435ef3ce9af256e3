"""What BLAKE3 and BLAKE-256 share: the initial value and the round."""

from collections.abc import Iterable, Sequence
from typing import Any

IV = (0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19)
BLOCK_BYTES = 64

# A 32-bit int, or a NumPy array of uint32 that holds one for each of many messages.
Word = Any

_MASK = 0xFFFFFFFF
_COLUMNS = ((0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15))
_DIAGONALS = ((0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14))
_COLUMNS_AND_DIAGONALS = _COLUMNS + _DIAGONALS


def _rotated(word: Word, bits: int) -> Word:
    return (word >> bits | word << 32 - bits) & _MASK


def mix_round(state: list[Word], inputs: Sequence[Word], only: Iterable[int] = range(8)) -> None:
    """Apply G to each column and then each diagonal of `state`. Each G takes two of the 16 `inputs`."""
    for g in only:
        i, j, k, m = _COLUMNS_AND_DIAGONALS[g]
        a, b, c, d = state[i], state[j], state[k], state[m]
        for word, d_bits, b_bits in ((inputs[2 * g], 16, 12), (inputs[2 * g + 1], 8, 7)):
            a = (word + a + b) & _MASK
            d = _rotated(d ^ a, d_bits)
            c = (c + d) & _MASK
            b = _rotated(b ^ c, b_bits)
        state[i], state[j], state[k], state[m] = a, b, c, d

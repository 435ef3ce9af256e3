"""Solutions as bytes: the minimal encoding and its length prefix."""

import numpy as np
from numpy.typing import ArrayLike

from hashfleet_kernels.equihash.parameters import Parameters

_LONGEST_ONE_BYTE_LENGTH = 252


def length_prefix(solution_bytes: int) -> bytes:
    """Bitcoin's compactSize, which precedes a solution in a block and in `mining.submit`."""
    if solution_bytes <= _LONGEST_ONE_BYTE_LENGTH:
        return bytes([solution_bytes])
    return b"\xfd" + solution_bytes.to_bytes(2, "little")


def encode_indices(parameters: Parameters, indices: ArrayLike) -> bytes:
    bits = np.unpackbits(np.array(indices, dtype=">u4").view(np.uint8)).reshape(-1, 32)
    return np.packbits(bits[:, -parameters.index_bits :]).tobytes()


def decode_indices(parameters: Parameters, solution: bytes) -> list[int]:
    """`solution` must have the length that `parameters` gives."""
    bits = np.zeros((parameters.solution_indices, 32), dtype=np.uint8)
    packed = np.frombuffer(solution, dtype=np.uint8)
    bits[:, -parameters.index_bits :] = np.unpackbits(packed).reshape(-1, parameters.index_bits)
    indices: list[int] = np.packbits(bits).view(">u4").tolist()
    return indices

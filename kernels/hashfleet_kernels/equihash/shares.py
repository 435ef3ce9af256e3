"""Choosing, on the device, the solutions that meet a target. shares.cl is the other half."""

from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import DeviceError, Source
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.equihash.encoding import encode_indices, length_prefix
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.equihash.reference import AION_HEADER_BYTES, share_hash
from hashfleet_kernels.equihash.results import Word, record_words
from hashfleet_kernels.search.plan import Hit
from hashfleet_kernels.work import Work

SHARE_GROUP_SIZE = 32
_FOLDER = Path(__file__).with_name("device")
# The solver reads a header as 64-bit words.
_HEADER_ALIGNMENT = 8
_HASH_TOP_WORDS = 2
_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))]
# FIPS 180-4: the first 32 bits of the fractional parts of the cube roots of the first 64 primes.
_SHA256_CONSTANTS = [int(prime ** (1 / 3) % 1 * 2**32) for prime in _PRIMES]


def header_stride(header_bytes: int) -> int:
    """The bytes from the start of one header to the next, in device memory."""
    return ceil(header_bytes / _HEADER_ALIGNMENT) * _HEADER_ALIGNMENT


def hit_words(parameters: Parameters, hits: int) -> int:
    """The size of the kernel's `hits` when it holds this many."""
    return 1 + hits * (_HASH_TOP_WORDS + record_words(parameters))


def shares_source(parameters: Parameters, header_bytes: int) -> Source:
    is_aion = header_bytes == AION_HEADER_BYTES
    prefix = b"" if is_aion else length_prefix(parameters.solution_bytes)
    defines = {
        "ROUNDS": parameters.k,
        "INDEX_BITS": parameters.index_bits,
        "HEADER_BYTES": header_bytes,
        "HEADER_STRIDE": header_stride(header_bytes),
        "PREFIX_BYTES": len(prefix),
        "PREFIX": int.from_bytes(prefix, "little"),
        "SHARE_HASH_IS_BLAKE2B": int(is_aion),
        "SHARE_GROUP_SIZE": SHARE_GROUP_SIZE,
        **{f"{word.name}_WORD": word.value for word in Word},
    }
    files = [_FOLDER / name for name in ("launch.h", "blake2b.h", "shares.cl")]
    source = packaged_source(f"equihash-{parameters.n}-{parameters.k}-shares", files, defines)
    constants = f"#define SHA256_CONSTANT_VALUES {', '.join(map(hex, _SHA256_CONSTANTS))}\n"
    return replace(source, text=constants + source.text)


def read_hits(
    parameters: Parameters, words: NDArray[np.uint32], work: Work, positions: range, target: int
) -> list[Hit]:
    """Decode the hits in `words`, which is the kernel's `hits` without its count.

    Raises DeviceError if the device got a share hash wrong, since it would then be losing shares unseen.
    """
    hits = []
    for row in words.reshape(-1, _HASH_TOP_WORDS + record_words(parameters)):
        high, low, nonce = row[:3].tolist()
        position = positions[nonce % len(positions)]
        solution = encode_indices(parameters, row[3:])
        whole_hash = share_hash(work.header_for(position), solution)
        if whole_hash >> 192 != high << 32 | low:
            raise DeviceError(
                "the device got a share's hash wrong; take back any overclock, then try another driver"
            )
        if whole_hash <= target:
            hits.append(Hit(position, b"", solution))
    return sorted(hits, key=lambda hit: (hit.position, hit.solution))

"""Equihash in plain Python: leaves, validity and the share hash."""

from collections.abc import Iterable
from hashlib import blake2b, sha256

from hashfleet_kernels.equihash.encoding import decode_indices, length_prefix
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.work import Proof

PERSONALIZATION_BYTES = 8
NONCE_BYTES = 32
HEADER_BYTES = 140
AION_HEADER_BYTES = 64


def leaves(
    parameters: Parameters, header: bytes, personalization: bytes, indices: Iterable[int]
) -> list[int]:
    """The leaf at each index, as an n-bit integer."""
    after_header = blake2b(
        header, digest_size=parameters.digest_bytes, person=parameters.blake2b_person(personalization)
    )
    size, per_digest = parameters.leaf_bytes, parameters.leaves_per_digest
    spare_bits = 8 * size - parameters.n
    values = []
    for index in indices:
        digest_number, place = divmod(index, per_digest)
        state = after_header.copy()
        state.update(digest_number.to_bytes(4, "little"))
        values.append(int.from_bytes(state.digest()[place * size : (place + 1) * size]) >> spare_bits)
    return values


def is_valid(parameters: Parameters, proof: Proof) -> bool:
    if (
        len(proof.solution) != parameters.solution_bytes
        or len(proof.personalization) != PERSONALIZATION_BYTES
    ):
        return False
    first_indices = decode_indices(parameters, proof.solution)
    if len(set(first_indices)) != len(first_indices):
        return False
    sums = leaves(parameters, proof.header, proof.personalization, first_indices)
    for level in range(1, parameters.k + 1):
        if any(left > right for left, right in zip(first_indices[::2], first_indices[1::2], strict=True)):
            return False
        first_indices = first_indices[::2]
        sums = [left ^ right for left, right in zip(sums[::2], sums[1::2], strict=True)]
        if max(sums) >> (parameters.n - level * parameters.digit_bits):
            return False
    return sums == [0]


def share_hash(header: bytes, solution: bytes) -> int:
    """The number compared with a target. It says nothing of whether the solution is valid."""
    if len(header) == AION_HEADER_BYTES:
        return int.from_bytes(blake2b(header + solution, digest_size=32).digest())
    block_header = header + length_prefix(len(solution)) + solution
    return int.from_bytes(sha256(sha256(block_header).digest()).digest(), "little")

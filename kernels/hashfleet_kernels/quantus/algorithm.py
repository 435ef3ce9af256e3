"""Quantus as the rest of the system sees it: its work, its targets and its verifier."""

from collections.abc import Sequence
from random import Random

from hashfleet_kernels.algorithm import Algorithm, Unit
from hashfleet_kernels.knobs import Knob
from hashfleet_kernels.quantus.batch import SMALLEST_BATCH, pow_digests
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH
from hashfleet_kernels.quantus.reference import BLOCK_BYTES, MESSAGE_BYTES, PREFIX_BYTES, pow_digest
from hashfleet_kernels.work import Proof, Span, Work

HASH_BITS = 512
MINING_HASH = Span(0, BLOCK_BYTES)
# What nodes and pools call the nonce. Leases divide its first half, and kernels fill the second.
WHOLE_NONCE = Span(BLOCK_BYTES, 2 * BLOCK_BYTES)

# The arrays of a batch this large still fit a core's cache.
_LARGEST_BATCH = 1024


def quantus_work(mining_hash: bytes, pool_extranonce: bytes = b"") -> Work:
    """A job's work. Raises ValueError, with the reason, for fields of the wrong size."""
    if len(mining_hash) != MINING_HASH.size:
        raise ValueError(f"the mining hash has {len(mining_hash)} bytes, not {MINING_HASH.size}")
    if len(pool_extranonce) >= BLOCK_BYTES:
        raise ValueError(f"the extranonce has {len(pool_extranonce)} bytes; the most is {BLOCK_BYTES - 1}")
    return Work(
        header=(mining_hash + pool_extranonce).ljust(MESSAGE_BYTES, b"\0"),
        extranonce=Span(WHOLE_NONCE.offset + len(pool_extranonce), BLOCK_BYTES - len(pool_extranonce)),
        nonce=Span(PREFIX_BYTES, BLOCK_BYTES),
    )


def target_for_difficulty(difficulty: int) -> int:
    """The highest valid hash. That is one less than the chain's target, which a hash must be below."""
    if not 1 <= difficulty < 1 << HASH_BITS:
        raise ValueError(f"a difficulty must be from 1 to 2^{HASH_BITS} - 1")
    return ((1 << HASH_BITS) - 1) // difficulty - 1


def _is_well_formed(proof: Proof) -> bool:
    return len(proof.header) == MESSAGE_BYTES and any(WHOLE_NONCE.read(proof.header)) and not proof.solution


class Quantus(Algorithm):
    name = "quantus"
    unit = Unit.HASHES
    hash_bits = HASH_BITS
    nonces_per_extranonce = LINE_LENGTH
    knobs = (
        Knob(
            "group_size",
            (32, 64, 128, 192, 256),
            "Threads in a group. Not used with tensor_cores=2.",
            candidates=(64, 128, 192, 256),
        ),
        Knob(
            "tensor_cores",
            (0, 1, 2),
            "0 for none, 1 for mma (NVIDIA sm_80 on), 2 for wgmma (CUDA on sm_90). Unset, the fastest.",
            candidates=(0, 1, 2),
        ),
    )
    plan_module = "hashfleet_kernels.quantus.plan"

    def pow_hash(self, proof: Proof) -> int | None:
        return int.from_bytes(pow_digest(proof.header)) if _is_well_formed(proof) else None

    def pow_hashes(self, proofs: Sequence[Proof]) -> list[int | None]:
        messages = [proof.header for proof in proofs if _is_well_formed(proof)]
        if len(messages) < SMALLEST_BATCH:
            return super().pow_hashes(proofs)
        digests = (
            digest
            for start in range(0, len(messages), _LARGEST_BATCH)
            for digest in pow_digests(messages[start : start + _LARGEST_BATCH])
        )
        return [int.from_bytes(next(digests)) if _is_well_formed(proof) else None for proof in proofs]

    def sample_work(self, rng: Random, *, solo: bool = False) -> Work:
        return quantus_work(rng.randbytes(MINING_HASH.size), b"" if solo else rng.randbytes(4))

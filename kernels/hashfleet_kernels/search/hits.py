"""Checking a device's hits on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.search.plan import Hit, Searcher, top_64_bits
from hashfleet_kernels.work import Proof, Work


class Outcome(StrEnum):
    GOOD = "good"
    # Above the target, but only below the 64 bits that a device compares. No fault.
    NEAR_MISS = "near miss"
    MISMATCH = "mismatch"


@dataclass(frozen=True, slots=True)
class CheckedHit:
    hit: Hit
    extranonce: int
    proof: Proof
    # None when the proof is invalid at any target.
    pow_hash: int | None
    outcome: Outcome


def check_hits(algorithm: Algorithm, work: Work, target: int, hits: Sequence[Hit]) -> list[CheckedHit]:
    if not hits:
        return []
    extranonces = [hit.position // algorithm.nonces_per_extranonce for hit in hits]
    proofs = [
        work.proof(extranonce, hit.nonce, hit.solution)
        for hit, extranonce in zip(hits, extranonces, strict=True)
    ]
    hashes = algorithm.pow_hashes(proofs)
    return [
        CheckedHit(hit, extranonce, proof, pow_hash, _outcome(algorithm, pow_hash, target))
        for hit, extranonce, proof, pow_hash in zip(hits, extranonces, proofs, hashes, strict=True)
    ]


def _outcome(algorithm: Algorithm, pow_hash: int | None, target: int) -> Outcome:
    if pow_hash is None or top_64_bits(algorithm, pow_hash) > top_64_bits(algorithm, target):
        return Outcome.MISMATCH
    return Outcome.GOOD if pow_hash <= target else Outcome.NEAR_MISS


def repeats_on_device(searcher: Searcher, work: Work, target: int, hit: Hit) -> bool:
    """Search the hit's position again, with no other launch in flight.

    A fast kernel's dropped carry gives the same hit every time. A card that is too hot or too fast does not.
    """
    return hit in searcher.submit(work, hit.position, 1, target).wait().hits

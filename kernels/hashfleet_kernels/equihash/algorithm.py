"""Equihash's facts and verifier, for any (n, k)."""

from collections.abc import Mapping
from random import Random
from types import MappingProxyType

from hashfleet_kernels.algorithm import Algorithm, Unit
from hashfleet_kernels.equihash.knobs import knobs_for
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.equihash.reference import (
    HEADER_BYTES,
    NONCE_BYTES,
    PERSONALIZATION_BYTES,
    is_valid,
    share_hash,
)
from hashfleet_kernels.work import Proof, Span, Work

_SAMPLE_NONCE1_BYTES = 4


def pool_work(header_prefix: bytes, nonce1: bytes, personalization: bytes) -> Work:
    """Work whose extranonce is nonce2: what `nonce1` leaves of the nonce that follows `header_prefix`."""
    if len(nonce1) >= NONCE_BYTES:
        raise ValueError(f"a nonce1 of {len(nonce1)} bytes leaves nothing of the {NONCE_BYTES}-byte nonce")
    if len(personalization) != PERSONALIZATION_BYTES:
        raise ValueError(f"a personalisation has {PERSONALIZATION_BYTES} bytes, not {len(personalization)}")
    fixed = header_prefix + nonce1
    nonce2 = Span(len(fixed), NONCE_BYTES - len(nonce1))
    return Work(fixed + bytes(nonce2.size), extranonce=nonce2, personalization=personalization)


class Equihash(Algorithm):
    """One position is one whole nonce, which has about two solutions."""

    unit = Unit.SOLUTIONS
    hash_bits = 256
    nonces_per_extranonce = 1
    plan_module = "hashfleet_kernels.equihash.plan"

    def __init__(
        self,
        n: int,
        k: int,
        coins: Mapping[str, bytes] = MappingProxyType({}),
        default_personalization: bytes = b"ZcashPoW",
        header_bytes: int = HEADER_BYTES,
    ) -> None:
        self.name = f"equihash-{n}-{k}"
        self.parameters = Parameters(n, k)
        self.work_per_position = self.parameters.mean_solutions
        self.knobs = knobs_for(self.parameters)
        self.coins = coins
        self.default_personalization = default_personalization
        # Of this set's coins. The verifier and the solver take a header of any length.
        self.header_bytes = header_bytes

    def pow_hash(self, proof: Proof) -> int | None:
        return share_hash(proof.header, proof.solution) if is_valid(self.parameters, proof) else None

    def sample_work(self, rng: Random, *, solo: bool = False) -> Work:
        prefix = rng.randbytes(self.header_bytes - NONCE_BYTES)
        nonce1 = b"" if solo else rng.randbytes(_SAMPLE_NONCE1_BYTES)
        return pool_work(prefix, nonce1, self.default_personalization)

"""The part of an algorithm that needs no device: its facts and its verifier."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import StrEnum
from random import Random
from types import MappingProxyType

from hashfleet_kernels.knobs import Knob
from hashfleet_kernels.work import Proof, Work


class Unit(StrEnum):
    """What an algorithm's work is counted in. Each one is a separate chance to meet a target."""

    HASHES = "hashes"
    SOLUTIONS = "solutions"


class Algorithm(ABC):
    """A proof of work.

    Hashes and targets are integers, and a hash meets a target when it is at or below it. A protocol whose
    rule is "strictly below" subtracts 1 where it reads its target.
    """

    name: str
    unit: Unit
    hash_bits: int
    # Position p of a search is try number p % nonces_per_extranonce of extranonce p // nonces_per_extranonce.
    nonces_per_extranonce: int
    # The units of work that one position yields on average: 1 hash, or about 2 Equihash solutions.
    work_per_position: float = 1.0
    knobs: tuple[Knob, ...]
    # The module whose `plan_for(algorithm)` gives the launch plan. It is named, not imported, so that a
    # coordinator never loads device code.
    plan_module: str
    # Empty for an algorithm that takes no personalisation.
    default_personalization: bytes = b""
    # Coin names that select this algorithm, each with its personalisation.
    coins: Mapping[str, bytes] = MappingProxyType({})

    @abstractmethod
    def pow_hash(self, proof: Proof) -> int | None:
        """The number that is compared with a target, or None when the proof is invalid at any target."""

    def pow_hashes(self, proofs: Sequence[Proof]) -> list[int | None]:
        """`pow_hash` of each proof. An algorithm overrides this where a batch is cheaper."""
        return [self.pow_hash(proof) for proof in proofs]

    @abstractmethod
    def sample_work(self, rng: Random, *, solo: bool = False) -> Work:
        """Made-up work, laid out as a pool's is or, with `solo`, as a node's is."""

    def target_for(self, work: float) -> int:
        """The target that one in `work` hashes or solutions meets."""
        numerator, denominator = max(work, 1.0).as_integer_ratio()
        return max((denominator << self.hash_bits) // numerator - 1, 0)

    def work_at(self, target: int) -> float:
        """The hashes or solutions that one hit at `target` stands for."""
        return (1 << self.hash_bits) / (target + 1)

    def to_bytes(self, hash_or_target: int) -> bytes:
        """Big-endian, as the wire and the history carry it."""
        return hash_or_target.to_bytes(self.hash_bits // 8)

"""The sizes that follow from an (n, k) pair."""

from dataclasses import dataclass
from math import prod


@dataclass(frozen=True, slots=True)
class Parameters:
    """A solution is 2^k leaves of n bits whose XOR is zero."""

    n: int
    k: int

    @property
    def digit_bits(self) -> int:
        return self.n // (self.k + 1)

    @property
    def index_bits(self) -> int:
        return self.digit_bits + 1

    @property
    def leaf_count(self) -> int:
        return 1 << self.index_bits

    @property
    def leaf_bytes(self) -> int:
        return (self.n + 7) // 8

    @property
    def leaves_per_digest(self) -> int:
        return 512 // self.n

    @property
    def digest_bytes(self) -> int:
        return self.leaves_per_digest * self.leaf_bytes

    @property
    def solution_indices(self) -> int:
        return 1 << self.k

    @property
    def solution_bytes(self) -> int:
        return self.solution_indices * self.index_bits // 8

    @property
    def mean_solutions(self) -> float:
        """For one nonce: two trees, times the chance that a tree's leaves all differ."""
        return 2 * prod(1 - taken / self.leaf_count for taken in range(self.solution_indices))

    def blake2b_person(self, personalization: bytes) -> bytes:
        return personalization + self.n.to_bytes(4, "little") + self.k.to_bytes(4, "little")

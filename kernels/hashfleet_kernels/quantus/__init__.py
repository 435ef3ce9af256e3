"""Quantus: a Poseidon2 sponge over the Goldilocks field."""

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.quantus.algorithm import (
    MINING_HASH,
    WHOLE_NONCE,
    Quantus,
    quantus_work,
    target_for_difficulty,
)

__all__ = ["ALGORITHMS", "MINING_HASH", "QUANTUS", "WHOLE_NONCE", "quantus_work", "target_for_difficulty"]

QUANTUS = Quantus()
ALGORITHMS: tuple[Algorithm, ...] = (QUANTUS,)

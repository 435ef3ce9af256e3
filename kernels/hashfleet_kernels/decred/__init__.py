"""Decred: BLAKE3, which the chain uses today, and BLAKE-256, which it began with."""

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.decred.algorithms import BLAKE3, BLAKE256

ALGORITHMS: tuple[Algorithm, ...] = (BLAKE3, BLAKE256)

"""Compact bits, each network's limit, and stratum difficulty."""

import math
from fractions import Fraction

# The easiest target that each network allows, which is also stratum's difficulty 1.
NETWORK_LIMITS = {
    "mainnet": 2**224 - 1,
    "testnet3": 2**232 - 1,
    "simnet": 2**255 - 1,
    "regnet": 2**255 - 1,
}
_EASIEST_TARGET = 2**256 - 1
_SIGN_BIT = 0x800000


def target_from_bits(bits: int) -> int:
    """Raises ValueError for bits that give no target: zero, negative or wider than a hash."""
    target = (bits & (_SIGN_BIT - 1)) << 8 * (bits >> 24) >> 24
    if bits & _SIGN_BIT or not 0 < target <= _EASIEST_TARGET:
        raise ValueError(f"bits {bits:08x} do not give a target")
    return target


def bits_from_target(target: int) -> int:
    """Rounds down to the three bytes that the compact form holds."""
    # One bit more than the target's own keeps the sign bit clear.
    size = target.bit_length() // 8 + 1
    return size << 24 | target << 24 >> 8 * size


def share_target(network: str, difficulty: float) -> int:
    if not 0 < difficulty < math.inf:
        raise ValueError(f"a difficulty must be a positive number, not {difficulty}")
    return min(NETWORK_LIMITS[network] // Fraction(difficulty), _EASIEST_TARGET)

"""Equihash, in the six parameter sets that Hashfleet mines."""

from hashfleet_kernels.equihash.algorithm import Equihash, pool_work
from hashfleet_kernels.equihash.encoding import length_prefix
from hashfleet_kernels.equihash.reference import AION_HEADER_BYTES, share_hash

__all__ = ["ALGORITHMS", "Equihash", "length_prefix", "pool_work", "share_hash"]

ALGORITHMS: tuple[Equihash, ...] = (
    Equihash(192, 7, {"zclassic": b"ZcashPoW", "ycash": b"ZcashPoW", "zero": b"ZERO_PoW"}),
    Equihash(200, 9, {"zcash": b"ZcashPoW"}),
    Equihash(210, 9, {"aion": b"AION0PoW"}, b"AION0PoW", AION_HEADER_BYTES),
    Equihash(144, 5, {"bitcoin-gold": b"BgoldPoW", "bitcoinz": b"BitcoinZ"}, b"BgoldPoW"),
    Equihash(96, 5),
    Equihash(48, 5),
)

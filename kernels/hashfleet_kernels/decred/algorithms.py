"""Decred's two proofs of work. Each reads a header's digest as a little-endian number."""

from abc import abstractmethod
from collections.abc import Sequence
from random import Random

from blake3 import blake3

from hashfleet_kernels.algorithm import Algorithm, Unit
from hashfleet_kernels.decred import blake256
from hashfleet_kernels.decred.header import HEADER_BYTES, TIME, pool_work, solo_work
from hashfleet_kernels.knobs import Knob
from hashfleet_kernels.work import Proof, Span, Work

# Where dcrpool leaves room for a miner's extranonce.
_SAMPLE_EXTRANONCE = Span(148, 4)
# NumPy's cost for one batch is that of about this many BLAKE-256 hashes in plain Python.
_SMALLEST_BATCH = 24


class Decred(Algorithm):
    unit = Unit.HASHES
    hash_bits = 256
    nonces_per_extranonce = 1 << 32
    plan_module = "hashfleet_kernels.decred.plan"
    knobs = (
        Knob("group_size", range(32, 1025, 32), "Threads in a group.", (128, 256, 512)),
        Knob("nonces_per_thread", range(1, 4097), "Nonces that a thread tries in a launch.", (32, 64, 256)),
        Knob("multiplier_adds", (0, 1), "1 moves additions to the multiplier.", (0, 1)),
        Knob(
            "multiplier_rotations",
            range(9),
            "How many of a round's eight 16-bit rotations move to the multiplier, on NVIDIA's cards.",
            (0, 3, 5),
        ),
    )

    @abstractmethod
    def digest(self, header: bytes) -> bytes: ...

    def pow_hash(self, proof: Proof) -> int | None:
        return int.from_bytes(self.digest(proof.header), "little") if _is_well_formed(proof) else None

    def sample_work(self, rng: Random, *, solo: bool = False) -> Work:
        # A time below 2^31 leaves room to roll.
        header = TIME.write(rng.randbytes(HEADER_BYTES), rng.getrandbits(31).to_bytes(TIME.size, "little"))
        return solo_work(header) if solo else pool_work(header, _SAMPLE_EXTRANONCE)


def _is_well_formed(proof: Proof) -> bool:
    return len(proof.header) == HEADER_BYTES and not proof.solution


class DecredBlake3(Decred):
    name = "decred"

    def digest(self, header: bytes) -> bytes:
        return blake3(header).digest()


class DecredBlake256(Decred):
    name = "decred-blake256"

    def digest(self, header: bytes) -> bytes:
        return blake256.digest(header)

    def pow_hashes(self, proofs: Sequence[Proof]) -> list[int | None]:
        if len(proofs) < _SMALLEST_BATCH or not all(map(_is_well_formed, proofs)):
            return super().pow_hashes(proofs)
        digests = blake256.digests([proof.header for proof in proofs])
        return [int.from_bytes(digest, "little") for digest in digests]


BLAKE3 = DecredBlake3()
BLAKE256 = DecredBlake256()

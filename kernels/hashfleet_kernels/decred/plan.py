"""How Decred's hashes run on devices."""

import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, DeviceInfo, Kernel, Source
from hashfleet_kernels.decred.header import NONCE, SOLO_NONCE
from hashfleet_kernels.decred.last_block import DEVICE_HASHES, word_number
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.search.plan import KnownAnswer, Plan, Searcher
from hashfleet_kernels.search.scanning import KernelCall, Scan, ScanningSearcher, scanning_source
from hashfleet_kernels.work import Work

_DEVICE_FOLDER = Path(__file__).with_name("device")
_KERNEL_NAMES = {NONCE: "search_pool", SOLO_NONCE: "search_solo"}
# rounds.h's `Factors`.
_FACTORS = (1, 1, 1 << 16)

# The self-test's nonces fill more than one default group, and are no multiple of a group or vector size.
_KNOWN_NONCES = 17_001
_KNOWN_HITS = 24


def plan_for(algorithm: Algorithm) -> Plan:
    return _Plan(algorithm)


def _default_knobs(compute_capability: int, *, is_cpu: bool = False) -> KnobValues:
    return {
        "group_size": 32 if is_cpu else 256,
        "nonces_per_thread": 128 if is_cpu else 64,
        # Before Volta a 32-bit multiply takes three instructions.
        "multiplier_adds": int(compute_capability >= 70),
        # This was measured on Hopper alone. On other cards the race decides.
        "multiplier_rotations": 5 if compute_capability == 90 else 0,
    }


def _source(algorithm: Algorithm, knobs: KnobValues) -> Source:
    device_hash = DEVICE_HASHES[algorithm]
    files = [_DEVICE_FOLDER / name for name in ("rounds.h", device_hash.file, "search.h")]
    defines = {
        "GROUP_SIZE": knobs["group_size"],
        "MULTIPLIER_ADDS": knobs["multiplier_adds"],
        "MULTIPLIER_ROTATIONS": knobs["multiplier_rotations"],
        "POOL_NONCE_WORD": word_number(NONCE),
        "SOLO_NONCE_WORD": word_number(SOLO_NONCE),
    }
    return scanning_source(algorithm.name, files, {**defines, **device_hash.defines})


class _Plan(Plan):
    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm

    def open(self, device: ComputeDevice, knobs: KnobValues, *, profile: bool = False) -> Searcher:
        return _Searcher(self._algorithm, device, knobs, profile)

    def race_candidates(self, info: DeviceInfo) -> Sequence[KnobValues]:
        defaults = _default_knobs(info.compute_capability)
        if not defaults["multiplier_adds"]:
            return [{}, {"multiplier_adds": 1}, {"group_size": 64}, {"group_size": 128}]
        # How much work the multiplier can take over differs from one generation of NVIDIA's to the next.
        rotations = [each for each in (0, 3, 5) if each != defaults["multiplier_rotations"]]
        return [
            {},
            *({"multiplier_rotations": each} for each in rotations),
            {"multiplier_adds": 0, "multiplier_rotations": 0},
        ]

    def known_answers(self) -> Sequence[KnownAnswer]:
        return [_known_answer(self._algorithm, solo=solo) for solo in (False, True)]

    def cuda_sources(self, compute_capability: int) -> Sequence[Source]:
        return [_source(self._algorithm, _default_knobs(compute_capability))]


@cache
def _known_answer(algorithm: Algorithm, *, solo: bool) -> KnownAnswer:
    """Return a search of an extranonce's last nonces, at a target that one hash meets exactly."""
    work = algorithm.sample_work(Random(0), solo=solo)
    extranonce, end = 0x01020304, algorithm.nonces_per_extranonce
    byte_order = DEVICE_HASHES[algorithm].byte_order
    nonces = range(end - _KNOWN_NONCES, end)
    hashes = algorithm.pow_hashes([work.proof(extranonce, n.to_bytes(4, byte_order)) for n in nonces])
    lowest = sorted(filter(None, hashes))[:_KNOWN_HITS]
    return KnownAnswer(work, extranonce * end + nonces[0], len(nonces), lowest[-1], frozenset(lowest))


class _Searcher(ScanningSearcher):
    def __init__(self, algorithm: Algorithm, device: ComputeDevice, knobs: KnobValues, profile: bool) -> None:
        info = device.info
        self.knobs = {**_default_knobs(info.compute_capability, is_cpu=info.is_cpu), **knobs}
        self._group_size = self.knobs["group_size"]
        if self._group_size > info.max_group_size:
            raise DeviceError(
                f"knob group_size is {self._group_size}, and {info.model} allows {info.max_group_size}"
            )
        self._group_nonces = self._group_size * self.knobs["nonces_per_thread"]
        self.granularity = info.compute_units * self._group_nonces
        self._hash = DEVICE_HASHES[algorithm]
        program = device.compile(_source(algorithm, self.knobs))
        self._kernels = {field: program.kernel(name) for field, name in _KERNEL_NAMES.items()}
        # Successive launches mostly share their work, extranonce and target.
        self._prepared: tuple[tuple[Work, int, int], Kernel, NDArray[np.void]] | None = None
        super().__init__(algorithm, device, profile=profile, program=program)

    def kernel_call(self, scan: Scan) -> KernelCall:
        key = (scan.work, scan.extranonce, scan.target_top)
        if not self._prepared or self._prepared[0] != key:
            self._prepared = (key, self._kernel_for(scan.work), self._job(*key))
        _, kernel, job = self._prepared
        groups = -(-scan.nonces // self._group_nonces)
        return KernelCall(
            kernel, groups, self._group_size, [job, np.uint32(scan.first_nonce), np.uint32(scan.nonces)]
        )

    def nonce_bytes(self, work: Work, nonce: int) -> bytes:
        return nonce.to_bytes(4, self._hash.byte_order)

    def _kernel_for(self, work: Work) -> Kernel:
        if work.nonce not in self._kernels:
            raise DeviceError(f"no Decred kernel has its nonce at header byte {work.nonce.offset}")
        return self._kernels[work.nonce]

    def _job(self, work: Work, extranonce: int, target_top: int) -> NDArray[np.void]:
        """Return the bytes of search.h's `Job`."""
        high, low = divmod(target_top, 1 << 32)
        leading_zeros = (1 << 32) - (1 << high.bit_length())
        zero_bits = int.from_bytes(leading_zeros.to_bytes(4, "little"), self._hash.byte_order)
        block = self._hash.block(work.proof(extranonce, bytes(4)).header, work.nonce)
        job = block + struct.pack("=6I", high, low, zero_bits, *_FACTORS)
        return np.frombuffer(job, f"V{len(job)}")

"""How Quantus runs on devices."""

from collections.abc import Sequence
from functools import cache
from random import Random

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, Source
from hashfleet_kernels.knobs import KnobValues, check_knobs
from hashfleet_kernels.quantus.choice import fastest_form
from hashfleet_kernels.quantus.forms import Form
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, nonce_at
from hashfleet_kernels.quantus.searcher import QuantusSearcher
from hashfleet_kernels.search.plan import KnownAnswer, Plan, Searcher

_GPU_GROUP_SIZE = 128
_CPU_GROUP_SIZE = 32
# The first cards with the m16n8k32 byte product.
_TENSOR_CAPABILITY = 80


def _forms(compute_capability: int, group_size: int, *, is_cpu: bool = False) -> list[Form]:
    """The forms that a device can run."""
    scalar = Form(group_size, vectors=is_cpu)
    return (
        [scalar, Form(group_size, tensor_cores=True)]
        if compute_capability >= _TENSOR_CAPABILITY
        else [scalar]
    )


class QuantusPlan(Plan):
    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm

    def open(self, device: ComputeDevice, knobs: KnobValues, *, profile: bool = False) -> Searcher:
        check_knobs(self._algorithm.knobs, knobs)
        info = device.info
        group_size = knobs.get("group_size", _CPU_GROUP_SIZE if info.is_cpu else _GPU_GROUP_SIZE)
        forms = _forms(info.compute_capability, group_size, is_cpu=info.is_cpu)
        if "tensor_cores" in knobs:
            forms = [form for form in forms if form.tensor_cores == knobs["tensor_cores"]]
        if not forms:
            raise DeviceError(
                f"tensor_cores=1 needs an NVIDIA card of compute capability 8.0 or later, which {info.model} "
                "is not; leave that knob unset"
            )
        form = fastest_form(self._algorithm, device, forms) if len(forms) > 1 else forms[0]
        return QuantusSearcher(self._algorithm, device, form, profile=profile)

    def known_answers(self) -> Sequence[KnownAnswer]:
        return [_known_answer(self._algorithm)]

    def cuda_sources(self, compute_capability: int) -> Sequence[Source]:
        return [form.source() for form in _forms(compute_capability, _GPU_GROUP_SIZE)]


@cache
def _known_answer(algorithm: Algorithm) -> KnownAnswer:
    """From the end of one line into the next, with more than a group of threads on the first."""
    work, target = algorithm.sample_work(Random(0)), algorithm.target_for(8)
    positions = range(LINE_LENGTH - 149, LINE_LENGTH + 42)
    proofs = [work.proof(position // LINE_LENGTH, nonce_at(position % LINE_LENGTH)) for position in positions]
    hashes = frozenset(found for found in algorithm.pow_hashes(proofs) if found and found <= target)
    return KnownAnswer(work, positions.start, len(positions), target, hashes)


def plan_for(algorithm: Algorithm) -> Plan:
    return QuantusPlan(algorithm)

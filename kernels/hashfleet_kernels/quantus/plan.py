"""How Quantus runs on devices."""

from collections.abc import Sequence
from functools import cache
from random import Random

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, DeviceInfo, Language, Source
from hashfleet_kernels.knobs import KnobValues, check_knobs
from hashfleet_kernels.quantus.forms import Arithmetic, Form, TensorCores
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, nonce_at
from hashfleet_kernels.quantus.searcher import QuantusSearcher
from hashfleet_kernels.search.plan import KnownAnswer, Plan, Searcher

_GPU_GROUP_SIZE = 128
# The tiles of this many threads fill all 48 KB that a group may declare. An OpenCL driver is allowed to need
# some of those bytes itself, so this is the default only for CUDA. On an H100, 256 is 2 to 3% faster than
# 128, probably because the warps of a group stay in step and share their instruction fetches.
_CUDA_WARP_GROUP_SIZE = 256
_CPU_GROUP_SIZE = 32
# The first cards with the m16n8k32 byte product.
_WARP_CAPABILITY = 80
# Only Hopper has `wgmma`, and its FP64 units are fast. Four warpgroups fit without spilling.
_HOPPER_CAPABILITY = 90
_HOPPER_FORM = Form(512, Arithmetic.DOUBLES, TensorCores.WARPGROUP)


def _gpu_forms(language: Language, compute_capability: int, group_size: int | None = None) -> list[Form]:
    forms = [Form(group_size or _GPU_GROUP_SIZE)]
    is_cuda = language is Language.CUDA
    if compute_capability >= _WARP_CAPABILITY:
        default_size = _CUDA_WARP_GROUP_SIZE if is_cuda else _GPU_GROUP_SIZE
        forms.append(Form(group_size or default_size, tensor_cores=TensorCores.WARP))
    if compute_capability == _HOPPER_CAPABILITY and is_cuda:
        forms.append(_HOPPER_FORM)
    return forms


def _allowed_forms(info: DeviceInfo, knobs: KnobValues) -> list[Form]:
    if info.is_cpu:
        forms = [Form(knobs.get("group_size", _CPU_GROUP_SIZE), Arithmetic.VECTORS)]
    else:
        forms = _gpu_forms(info.language, info.compute_capability, knobs.get("group_size"))
    if allowed := [form for form in forms if knobs.get("tensor_cores") in (None, form.tensor_cores)]:
        return allowed
    offered = " or ".join(f"{form.tensor_cores:d}" for form in forms)
    raise DeviceError(
        f"{info.model} cannot run tensor_cores={knobs['tensor_cores']} through {info.language}; "
        f"set that knob to {offered}, or leave it unset"
    )


class QuantusPlan(Plan):
    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm

    def open(self, device: ComputeDevice, knobs: KnobValues, *, profile: bool = False) -> Searcher:
        check_knobs(self._algorithm.knobs, knobs)
        # The forms are listed oldest first, and the newest that a card can run is usually its fastest.
        form = _allowed_forms(device.info, knobs)[-1]
        return QuantusSearcher(self._algorithm, device, form, profile=profile)

    def race_candidates(self, info: DeviceInfo) -> Sequence[KnobValues]:
        forms = _allowed_forms(info, {})[::-1]
        resizable = next(form for form in forms if not form.stays_resident)
        sizes = [resizable.group_size // 2]
        if resizable.tensor_cores and resizable.group_size < _CUDA_WARP_GROUP_SIZE:
            sizes.insert(0, _CUDA_WARP_GROUP_SIZE)
        return [
            *({"tensor_cores": int(form.tensor_cores)} for form in forms),
            *({"tensor_cores": int(resizable.tensor_cores), "group_size": size} for size in sizes),
        ]

    def known_answers(self) -> Sequence[KnownAnswer]:
        return [_known_answer(self._algorithm)]

    def cuda_sources(self, compute_capability: int) -> Sequence[Source]:
        return [form.source() for form in _gpu_forms(Language.CUDA, compute_capability)]


@cache
def _known_answer(algorithm: Algorithm) -> KnownAnswer:
    """From the end of one line into the next, with more than the largest group of threads on the first."""
    work, target = algorithm.sample_work(Random(0)), algorithm.target_for(8)
    positions = range(LINE_LENGTH - 533, LINE_LENGTH + 42)
    proofs = [work.proof(position // LINE_LENGTH, nonce_at(position % LINE_LENGTH)) for position in positions]
    hashes = frozenset(found for found in algorithm.pow_hashes(proofs) if found and found <= target)
    return KnownAnswer(work, positions.start, len(positions), target, hashes)


def plan_for(algorithm: Algorithm) -> Plan:
    return QuantusPlan(algorithm)

"""The launch plan for Equihash."""

from collections.abc import Sequence
from dataclasses import dataclass

from hashfleet_kernels.backends.base import ComputeDevice, DeviceInfo, Language, Source
from hashfleet_kernels.equihash.algorithm import Equihash
from hashfleet_kernels.equihash.fitting import fit_layout, race_knobs
from hashfleet_kernels.equihash.known_answers import known_answer
from hashfleet_kernels.equihash.layout import Layout
from hashfleet_kernels.equihash.searcher import EquihashSearcher
from hashfleet_kernels.equihash.shares import shares_source
from hashfleet_kernels.equihash.sources import leaves_source, rounds_source
from hashfleet_kernels.knobs import KnobValues, check_knobs
from hashfleet_kernels.search.plan import KnownAnswer, Plan, Searcher

# The shared memory that one group may opt in to, by compute capability.
_SHARED_KIB = {75: 64, 80: 163, 90: 227, 100: 227}
_GEFORCE_SHARED_KIB = 99


def typical_cuda_card(compute_capability: int, memory_bytes: int = 16 << 30) -> DeviceInfo:
    return DeviceInfo(
        language=Language.CUDA,
        index=0,
        model=f"an sm_{compute_capability} card",
        vendor="nvidia",
        is_cpu=False,
        pci_address=None,
        uuid=None,
        driver="",
        compute_units=64,
        max_group_size=1024,
        shared_memory_bytes=_SHARED_KIB.get(compute_capability, _GEFORCE_SHARED_KIB) << 10,
        memory_bytes=memory_bytes,
        max_allocation_bytes=memory_bytes,
        compute_capability=compute_capability,
    )


@dataclass(frozen=True)
class EquihashPlan(Plan):
    algorithm: Equihash

    def open(self, device: ComputeDevice, knobs: KnobValues, *, profile: bool = False) -> Searcher:
        check_knobs(self.algorithm.knobs, knobs)
        return EquihashSearcher(self.algorithm, device, knobs, profile=profile)

    def known_answers(self) -> Sequence[KnownAnswer]:
        return [known_answer(self.algorithm)]

    def race_candidates(self, info: DeviceInfo) -> Sequence[KnobValues]:
        return race_knobs(self.algorithm.parameters, info)

    def slow_sources(self, device: ComputeDevice, knobs: KnobValues) -> Sequence[Source]:
        layout = fit_layout(self.algorithm.parameters, device.info, device.free_memory_bytes(), knobs)
        return layout_sources(self.algorithm, layout)

    def cuda_sources(self, compute_capability: int) -> Sequence[Source]:
        card = typical_cuda_card(compute_capability)
        layout = fit_layout(self.algorithm.parameters, card, card.memory_bytes, {})
        return layout_sources(self.algorithm, layout)


def layout_sources(algorithm: Equihash, layout: Layout) -> list[Source]:
    """Every program that a searcher with this layout builds for the algorithm's usual header."""
    shares = shares_source(algorithm.parameters, algorithm.header_bytes)
    return [leaves_source(layout, algorithm.header_bytes), rounds_source(layout), shares]


def plan_for(algorithm: Equihash) -> Plan:
    return EquihashPlan(algorithm)

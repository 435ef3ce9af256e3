"""What an algorithm's device side offers, whichever backend runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceInfo, Source
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.work import Work

LAUNCHES_IN_FLIGHT = 2


def top_64_bits(algorithm: Algorithm, hash_or_target: int) -> int:
    """The part of a hash and of a target that a device compares."""
    return hash_or_target >> (algorithm.hash_bits - 64)


@dataclass(frozen=True, slots=True)
class Hit:
    """A device's claim that the top 64 bits of a hash are at or below the target's. Not yet verified."""

    position: int
    # The bytes for `Work.nonce`.
    nonce: bytes
    solution: bytes = b""


@dataclass(frozen=True, slots=True)
class LaunchResult:
    hits: Sequence[Hit]
    # Hashes or solutions. Less than a full launch's when it was stopped early.
    work_done: int
    # Positions searched to the end. They are the launch's first ones.
    positions_done: int
    # The time that the device spent on this launch, not counting its wait behind the one before.
    device_s: float
    # Hits that did not fit the result buffer.
    hits_lost: int = 0
    # Rows that a memory-hard solver had no room for.
    rows_dropped: int = 0
    # Seconds by kernel name; filled only by a searcher opened with `profile`.
    kernel_s: Mapping[str, float] = field(default_factory=dict)


class Launch(ABC):
    """Positions that a device is searching, or will search next."""

    # How many positions were taken: at least 1, and at most as many as were offered.
    count: int

    @abstractmethod
    def wait(self) -> LaunchResult:
        """Sleep until the launch ends. Launches are waited for once each, in the order of submission."""

    def abandon(self) -> None:  # noqa: B027
        """Stop early if that is worth doing. May be called from another thread during `wait`."""

    def cut_short(self) -> None:  # noqa: B027
        """Stop after the slice in progress, if this launch has slices. Any thread may call this."""


class Slicing(NamedTuple):
    """How a long launch is divided into slices, between which it can stop."""

    # About this many positions make a slice.
    positions: int
    # Whether the launch may end after a slice that found a hit, so that the hit is not kept waiting.
    ends_at_hit: bool = False


class Searcher(ABC):
    """An algorithm's kernels, compiled and given memory on one device. Two launches may be in flight."""

    # The knob values in force, those that the plan picked included.
    knobs: KnobValues
    # Launches fill the device best at a multiple of this many positions. Any count is searched exactly.
    granularity: int
    # The most hits that one launch can return. The pipeline shortens launches at targets that would fill it.
    hit_capacity: int = 256
    # Whether `submit_sliced` gives launches that can be cut short, and whether they can end at a hit.
    can_slice: bool = False
    can_end_at_hit: bool = False

    @abstractmethod
    def submit(self, work: Work, first: int, count: int, target: int) -> Launch:
        """Start on up to `count` positions from `first`, without waiting."""

    def submit_sliced(self, work: Work, first: int, count: int, target: int, slicing: Slicing) -> Launch:
        """Like `submit`, for a launch that is too long to wait out when the job changes."""
        return self.submit(work, first, count, target)

    @abstractmethod
    def close(self) -> None:
        """Give the device's memory back."""


@dataclass(frozen=True, slots=True)
class KnownAnswer:
    """A search whose hits are known without a device."""

    work: Work
    first: int
    count: int
    target: int
    # The hashes that a working device finds there, no more and no fewer. Never empty.
    hashes: frozenset[int]


class Plan(ABC):
    """How one algorithm runs on devices."""

    @abstractmethod
    def open(self, device: ComputeDevice, knobs: KnobValues, *, profile: bool = False) -> Searcher:
        """Raises DeviceError, with the reason, when this device cannot run these knobs."""

    @abstractmethod
    def known_answers(self) -> Sequence[KnownAnswer]:
        """Searches that between them run every kernel that a searcher may use."""

    @abstractmethod
    def cuda_sources(self, compute_capability: int) -> Sequence[Source]:
        """Each CUDA program that `open` may build by default for such a card (86 for sm_86)."""

    def race_candidates(self, info: DeviceInfo) -> Sequence[KnobValues]:
        """The few knob sets that may be the fastest on this GPU, the likeliest first.

        A race opens them in order until its time is up, so list at most about six. Each must find what the
        defaults find, and should fit the device; one that does not open simply loses. The empty set stands
        for what `open` picks by itself, which is what a device mines with until it has raced.
        """
        return [{}]

    def slow_sources(self, device: ComputeDevice, knobs: KnobValues) -> Sequence[Source]:
        """The programs of `open` that take seconds to compile. A race compiles them ahead, side by side."""
        return []


def load_plan(algorithm: Algorithm) -> Plan:
    plan: Plan = import_module(algorithm.plan_module).plan_for(algorithm)
    return plan

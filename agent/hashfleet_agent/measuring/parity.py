"""Parity: whether a device's hits agree with the CPU, and are as many as they should be."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial

from hashfleet_agent.children import die_with_parent
from hashfleet_agent.measuring.process_pool import process_pool
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.search.plan import Hit
from hashfleet_kernels.work import Work
from hashfleet_proto.v1.tasks_pb2 import Measurement

_BATCH = 500
# Checking a fast solver's window takes one core minutes, so past this many hits several cores share it.
_MOST_FOR_ONE_PROCESS = 4000
_MOST_PROCESSES = 16
# A device fails the check if it finds fewer hits than its claimed work should give. These two margins allow
# for the rows that a solver drops, and for chance.
_LOWEST_YIELD = 0.9
_DEVIATIONS = 5


def _mismatches(algorithm: str, work: Work, target: int, hits: Sequence[Hit]) -> list[Hit]:
    checked = check_hits(ALGORITHMS[algorithm], work, target, hits)
    return [each.hit for each in checked if each.outcome is Outcome.MISMATCH]


def mismatches_by_batch(algorithm: str, work: Work, target: int, hits: Sequence[Hit]) -> Iterator[list[Hit]]:
    """Hash `hits` again on the CPU, and yield the wrong ones of each batch."""
    check = partial(_mismatches, algorithm, work, target)
    batches = [hits[start : start + _BATCH] for start in range(0, len(hits), _BATCH)]
    if len(hits) <= _MOST_FOR_ONE_PROCESS:
        yield from map(check, batches)
        return
    processes = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    with process_pool(processes, die_with_parent) as pool:
        yield from pool.map(check, batches)


def parity_fault(measurement: Measurement) -> str:
    """Return why a measurement fails parity, or "" if it passes.

    Too few hits fail it too, since a kernel that skips nonces would otherwise look fast.
    """
    checked, expected = measurement.hits_checked, measurement.hits_expected
    if measurement.wrong_results:
        return f"{measurement.wrong_results} of {checked} hits were wrong"
    if not checked or checked < _LOWEST_YIELD * expected - _DEVIATIONS * math.sqrt(expected):
        return f"it found {checked} hits where about {expected:.0f} were due"
    return ""

"""Timing forms of the kernel against each other, for programs that use this package as a library.

The agent does not call this. It races `Plan.race_candidates`, as it does for every algorithm.
"""

import logging
from collections.abc import Sequence
from contextlib import closing
from math import inf
from random import Random

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError
from hashfleet_kernels.quantus.forms import Form
from hashfleet_kernels.quantus.searcher import QuantusSearcher
from hashfleet_kernels.search.plan import Plan
from hashfleet_kernels.search.selftest import self_test

log = logging.getLogger(__name__)

# A launch of this many hashes on each compute unit is whole groups of any form, and takes
# a few milliseconds on any recent card.
_HASHES_PER_UNIT = 60 * 640
# The best launch counts, so the first ones may find the card still raising its clock.
_LAUNCHES = 12


def fastest_form(algorithm: Algorithm, plan: Plan, device: ComputeDevice, forms: Sequence[Form]) -> Form:
    """Return the fastest of `forms` that passes its self-test on `device`, or the first if none does."""
    return min(forms, key=lambda form: _seconds_per_hash(algorithm, plan, device, form))


def _seconds_per_hash(algorithm: Algorithm, plan: Plan, device: ComputeDevice, form: Form) -> float:
    work = algorithm.sample_work(Random(0))
    count = device.info.compute_units * _HASHES_PER_UNIT
    try:
        with closing(QuantusSearcher(algorithm, device, form)) as searcher:
            self_test(algorithm, plan, searcher)
            return min(searcher.submit(work, 0, count, 0).wait().device_s for _ in range(_LAUNCHES)) / count
    except DeviceError as error:
        log.warning("%s cannot run %s: %s", device.info.model, form.source().name, error)
        return inf

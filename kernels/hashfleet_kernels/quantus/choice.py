"""Choosing between forms of the kernel by a short race, which is run once for each model and driver."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from hashlib import sha256
from math import inf
from random import Random

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError
from hashfleet_kernels.backends.cache import cache_folder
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
    info = device.info
    race = repr((info.language, info.model, info.driver, [form.source() for form in forms]))
    record = cache_folder() / f"quantus-form-{sha256(race.encode()).hexdigest()[:32]}"
    by_name = {repr(form).encode(): form for form in forms}
    # A record that is missing or damaged only costs another race.
    with suppress(OSError, KeyError):
        return by_name[record.read_bytes()]
    seconds = {form: _seconds_per_hash(algorithm, plan, device, form) for form in forms}
    winner = min(forms, key=seconds.__getitem__)
    # What kept a form out of the race may pass, so such a race is not remembered.
    if inf not in seconds.values():
        with suppress(OSError):
            record.write_bytes(repr(winner).encode())
    return winner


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

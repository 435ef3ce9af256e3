"""The solver on a real card, where there is one."""

from contextlib import closing, suppress
from random import Random

import pytest

from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory
from hashfleet_kernels.backends.loading import list_devices, open_device
from hashfleet_kernels.equihash import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from tests.support.equihash_vectors import assert_finds_listed_solutions


def first_card(language):
    with suppress(DeviceError):
        for info in list_devices(language):
            if not info.is_cpu:
                return open_device(info)
    return pytest.skip(f"{language} lists no card")


@pytest.mark.parametrize("language", Language)
def test_listed_solutions_of_every_set(language):
    card = first_card(language)
    for algorithm in ALGORITHMS:
        with closing(load_plan(algorithm).open(card, {})) as searcher:
            assert_finds_listed_solutions(algorithm, searcher)


@pytest.mark.parametrize("language", Language)
def test_every_layout_in_the_race_passes_the_self_test(language):
    card = first_card(language)
    algorithm = ALGORITHMS[0]
    plan = load_plan(algorithm)
    for knobs in plan.race_candidates(card.info):
        with suppress(OutOfDeviceMemory), closing(plan.open(card, knobs)) as searcher:
            self_test(algorithm, plan, searcher)


@pytest.mark.parametrize("language", Language)
def test_abandoning_overtakes_the_kernels(language):
    algorithm = ALGORITHMS[0]
    work = algorithm.sample_work(Random(1))
    with closing(load_plan(algorithm).open(first_card(language), {})) as searcher:
        launch = searcher.submit(work, 0, 32, algorithm.target_for(1))
        launch.abandon()
        assert launch.wait().positions_done < launch.count
        assert searcher.submit(work, 0, 2, 0).wait().positions_done == 2

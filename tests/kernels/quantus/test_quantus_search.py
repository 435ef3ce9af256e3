"""The kernels against the verifier: on the CPU, and on any card that this host has."""

from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from hashfleet_kernels.backends.base import DeviceError, Language
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.knobs import KnobError
from hashfleet_kernels.quantus import QUANTUS
from hashfleet_kernels.quantus.forms import Arithmetic, Form, TensorCores
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, nonce_at
from hashfleet_kernels.quantus.searcher import QuantusSearcher
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from tests.support.cards import require_cards
from tests.support.cpu_device import cpu_info

PLAN = load_plan(QUANTUS)
EASIEST = 2**512 - 1
WORK = QUANTUS.sample_work(Random(7))


@pytest.fixture(scope="module", params=["cpu", "cards"])
def searchers(request):
    on_cards = request.param == "cards"
    opened = [] if on_cards else [PLAN.open(open_device(cpu_info()), {})]
    for info in require_cards() if on_cards else ():
        is_hopper = (info.language, info.compute_capability) == (Language.CUDA, 90)
        choices = range(3 if is_hopper else 2 if info.compute_capability >= 80 else 1)
        opened += [PLAN.open(open_device(info), {"tensor_cores": choice}) for choice in choices]
    yield opened
    for searcher in opened:
        searcher.close()


def reference_hashes(work, first, count):
    proofs = [work.proof(at // LINE_LENGTH, nonce_at(at % LINE_LENGTH)) for at in range(first, first + count)]
    return dict(enumerate(QUANTUS.pow_hashes(proofs), first))


def positions(searcher, first, count, target):
    return [hit.position for hit in searcher.submit(WORK, first, count, target).wait().hits]


def test_self_test_passes(searchers):
    for searcher in searchers:
        self_test(QUANTUS, PLAN, searcher)


@pytest.mark.parametrize(("solo", "first"), [(False, 0), (True, 2**256 * LINE_LENGTH - 1001)])
def test_hits_are_exactly_the_references(searchers, solo, first):
    work, target = QUANTUS.sample_work(Random(1), solo=solo), EASIEST // 23
    expected = [(at, value) for at, value in reference_hashes(work, first, 1001).items() if value <= target]
    for searcher in searchers:
        hits = searcher.submit(work, first, 1001, target).wait().hits
        assert [
            (hit.hit.position, hit.pow_hash) for hit in check_hits(QUANTUS, work, target, hits)
        ] == expected


@pytest.mark.parametrize("count", [1, 7, 8, 9, 33, 255, 257, 1023])
def test_a_range_is_searched_once_and_no_further(searchers, count):
    for searcher in searchers:
        assert positions(searcher, 12345, count, EASIEST) == list(range(12345, 12345 + count))


def test_a_launch_ends_with_its_nonce_line(searchers):
    for searcher in searchers:
        assert positions(searcher, LINE_LENGTH - 3, 500, EASIEST) == list(range(LINE_LENGTH - 3, LINE_LENGTH))


def test_all_64_bits_are_compared(searchers):
    (value,) = reference_hashes(WORK, 99, 1).values()
    for searcher in searchers:
        assert positions(searcher, 99, 1, value) == [99]
        assert positions(searcher, 99, 1, value - 2**448) == []
        hits = searcher.submit(WORK, 99, 1, value - 1).wait().hits
        assert [hit.outcome for hit in check_hits(QUANTUS, WORK, value - 1, hits)] == [Outcome.NEAR_MISS]


def test_overflow_is_counted(searchers):
    for searcher in searchers:
        result = searcher.submit(WORK, 0, 3000, EASIEST).wait()
        assert len({hit.position for hit in result.hits}) == searcher.hit_capacity
        assert result.hits_lost == 3000 - searcher.hit_capacity


@pytest.mark.parametrize(
    "form", [Form(32), Form(64, Arithmetic.DOUBLES, TensorCores.WARP)], ids=["scalar", "tensor"]
)
def test_the_portable_twins_of_the_cards_forms_give_the_same_hashes(form):
    with closing(QuantusSearcher(QUANTUS, open_device(cpu_info()), form)) as searcher:
        self_test(QUANTUS, PLAN, searcher)


@pytest.mark.parametrize(
    ("capability", "choice", "offered"), [(75, 1, "0"), (89, 2, "0 or 1"), (90, 2, "0 or 1")]
)
def test_tensor_cores_that_a_card_lacks_through_opencl_are_refused(capability, choice, offered):
    device = open_device(cpu_info())
    device.info = replace(device.info, model="The card", is_cpu=False, compute_capability=capability)
    with pytest.raises(DeviceError, match=f"The card cannot run tensor_cores={choice} .* to {offered}, or"):
        PLAN.open(device, {"tensor_cores": choice})


@pytest.mark.parametrize(("language", "sizes"), [(Language.CUDA, [128]), (Language.OPENCL, [256, 64])])
def test_the_race_tries_other_groups_than_the_default_on_tensor_cores(language, sizes):
    card = replace(cpu_info(), is_cpu=False, compute_capability=86, language=language)
    resized = [knobs for knobs in PLAN.race_candidates(card) if "group_size" in knobs]
    assert resized == [{"tensor_cores": 1, "group_size": size} for size in sizes]


def test_a_group_size_that_is_not_offered_is_refused():
    with pytest.raises(KnobError, match="group_size cannot be 48"):
        PLAN.open(open_device(cpu_info()), {"group_size": 48})

"""Long launches that stop between slices, with real kernels on the CPU."""

from contextlib import closing
from random import Random

import pytest

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.equihash import shares
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import Slicing, load_plan
from hashfleet_kernels.work import Span, Work
from tests.support.cpu_device import cpu_info

DECRED, EQUIHASH = ALGORITHMS["decred"], ALGORITHMS["equihash-48-5"]


def opened(algorithm):
    return closing(load_plan(algorithm).open(open_device(cpu_info()), {}))


@pytest.fixture(scope="module")
def decred():
    with opened(DECRED) as searcher:
        yield searcher


@pytest.fixture(scope="module")
def equihash():
    with opened(EQUIHASH) as searcher:
        yield searcher


def hits_of_short_launches(searcher, work, first, count, target):
    hits, end = [], first + count
    while first < end:
        launch = searcher.submit(work, first, end - first, target)
        hits += launch.wait().hits
        first += launch.count
    return hits


def test_slices_find_what_short_launches_do_across_an_extranonce(decred):
    search = (DECRED.sample_work(Random(1)), 3 * 2**32 - 5000, 12_001, DECRED.target_for(500))
    result = decred.submit_sliced(*search, Slicing(700)).wait()
    assert result.positions_done == result.work_done == 12_001
    assert len(result.hits) > 10
    assert result.hits == hits_of_short_launches(decred, *search)


def test_a_launch_may_end_with_the_slice_of_its_first_hit(decred):
    search = (DECRED.sample_work(Random(1)), 0, 100_000, DECRED.target_for(20_000))
    first_hit, *later_hits = hits_of_short_launches(decred, *search)
    result = decred.submit_sliced(*search, Slicing(500, ends_at_hit=True)).wait()
    assert later_hits
    assert result.hits == [first_hit]
    assert result.positions_done == (first_hit.position // 500 + 1) * 500


@pytest.mark.parametrize(
    ("name", "algorithm", "count", "slice_count", "hit_work"),
    [("decred", DECRED, 2**24, 2**17, 2**17), ("equihash", EQUIHASH, 256, 16, 1)],
)
def test_a_launch_that_is_cut_short_has_searched_exactly_what_it_counts(
    request, name, algorithm, count, slice_count, hit_work
):
    searcher, slicing = request.getfixturevalue(name), Slicing(slice_count)
    work, target = algorithm.sample_work(Random(2)), algorithm.target_for(hit_work)
    for _ in range(100):
        kept = searcher.submit_sliced(work, 0, count, target, slicing)
        cut = searcher.submit_sliced(work, count, count, target, slicing)
        cut.cut_short()
        assert kept.wait().positions_done == count
        # On a busy host, both launches can end before the request is made.
        if (result := cut.wait()).positions_done < count:
            break
    assert result.positions_done < count
    assert result.hits == hits_of_short_launches(searcher, work, count, result.positions_done, target)

    # A request that comes too late must not stop the launch that has taken over its memory.
    launches = [searcher.submit_sliced(work, 0, 2 * slice_count, 0, slicing) for _ in range(2)]
    cut.cut_short()
    assert [launch.wait().positions_done for launch in launches] == [2 * slice_count] * 2


def test_the_device_picks_shares_by_aions_hash_too(equihash):
    work = Work(Random(5).randbytes(64), Span(60, 4), personalization=b"AION0PoW")
    every_hit = equihash.submit(work, 0, 30, EQUIHASH.target_for(1)).wait().hits
    by_hash = {EQUIHASH.pow_hash(work.proof(hit.position, b"", hit.solution)): hit for hit in every_hit}
    lowest = sorted(by_hash)[:3]
    assert set(equihash.submit(work, 0, 30, lowest[-1]).wait().hits) == {by_hash[each] for each in lowest}


def test_a_wrong_share_hash_on_the_device_is_a_fault(equihash, monkeypatch):
    monkeypatch.setattr(shares, "share_hash", lambda header, solution: 0)
    with pytest.raises(DeviceError, match="share's hash wrong"):
        equihash.submit(EQUIHASH.sample_work(Random(2)), 0, 30, EQUIHASH.target_for(1)).wait()

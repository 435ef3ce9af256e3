"""The OpenCL solver, on the CPU."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.equihash.knobs import MOST_NONCES_IN_LAUNCH
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from hashfleet_kernels.work import Span, Work
from tests.support.cpu_device import cpu_info
from tests.support.equihash_vectors import assert_finds_listed_solutions
from tests.support.requirements import require_program

TINY, SMALL, ZCASH = (ALGORITHMS[f"equihash-{name}"] for name in ("48-5", "96-5", "200-9"))
EASIEST = 2**256 - 1
WORK = TINY.sample_work(Random(3))


def opened(algorithm, *, profile=False, **knobs):
    return closing(load_plan(algorithm).open(open_device(cpu_info()), knobs, profile=profile))


@pytest.fixture(scope="module")
def tiny():
    with opened(TINY) as searcher:
        yield searcher


@pytest.fixture(scope="module")
def small():
    with opened(SMALL) as searcher:
        yield searcher


def hashes_of(algorithm, work, hits):
    return [algorithm.pow_hash(work.proof(hit.position, hit.nonce, hit.solution)) for hit in hits]


def test_listed_solutions_of_48_5(tiny):
    assert_finds_listed_solutions(TINY, tiny)
    self_test(TINY, load_plan(TINY), tiny)


def test_listed_solutions_of_96_5(small):
    assert_finds_listed_solutions(SMALL, small)


def test_the_known_answer_of_200_9():
    # Unlike the smaller sets, this one leaves bits unchecked and has origins of more than a word. The knobs
    # add wide rows, several windows and one atomic a row.
    with opened(ZCASH, wide_tables=1, shared_kib=32, packed_counters=0) as searcher:
        self_test(ZCASH, load_plan(ZCASH), searcher)


def test_a_launch_of_several_batches_finds_what_single_nonces_do(tiny):
    first, count = 2**100, 2 * tiny.granularity + 3
    together = tiny.submit(WORK, first, count, EASIEST).wait()
    singly = [
        hit for at in range(first, first + count) for hit in tiny.submit(WORK, at, 1, EASIEST).wait().hits
    ]
    assert together.hits == singly
    assert (together.positions_done, together.work_done) == (count, len(singly))
    assert len(singly) > count / 3
    assert None not in hashes_of(TINY, WORK, singly)


def test_a_launch_takes_no_more_than_it_has_room_for(tiny):
    launch = tiny.submit(WORK, 0, 10**9, 0)
    assert launch.count == launch.wait().positions_done == MOST_NONCES_IN_LAUNCH


def test_hits_meet_the_target_and_all_solutions_count_as_work(tiny):
    every_hash = hashes_of(TINY, WORK, tiny.submit(WORK, 0, 40, EASIEST).wait().hits)
    target = sorted(every_hash)[4]
    result = tiny.submit(WORK, 0, 40, target).wait()
    assert sorted(hashes_of(TINY, WORK, result.hits)) == sorted(every_hash)[:5]
    assert result.work_done == len(every_hash)


def test_two_launches_in_flight_keep_their_own_work(tiny):
    works = [WORK, replace(TINY.sample_work(Random(4)), personalization=b"ZERO_PoW")]
    launches = [tiny.submit(work, 0, 20, EASIEST) for work in works]
    for work, launch in zip(works, launches, strict=True):
        hashes = hashes_of(TINY, work, launch.wait().hits)
        assert hashes
        assert None not in hashes


def test_the_digest_number_may_straddle_two_blocks(tiny):
    work = Work(Random(5).randbytes(126), Span(0, 4), personalization=b"ZcashPoW")
    hashes = hashes_of(TINY, work, tiny.submit(work, 0, 20, EASIEST).wait().hits)
    assert hashes
    assert None not in hashes


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"header": bytes(257)}, "257 bytes; the solver takes up to 256"), ({"personalization": b""}, "not 0")],
)
def test_unusable_work_is_refused_and_costs_no_launch(tiny, fault, cause):
    for _ in range(3):
        with pytest.raises(DeviceError, match=cause):
            tiny.submit(replace(WORK, **fault), 0, 1, EASIEST)
    assert tiny.submit(WORK, 0, 1, EASIEST).wait().positions_done == 1


def test_abandoning_stops_that_launch_and_no_other(small):
    work = SMALL.sample_work(Random(6))
    expected = small.submit(work, 0, 4, EASIEST).wait().hits
    assert expected
    kept, dropped = small.submit(work, 0, 4, EASIEST), small.submit(work, 4, 64, EASIEST)
    dropped.abandon()
    assert kept.wait().hits == expected
    cut_short = dropped.wait()
    assert cut_short.positions_done < dropped.count
    assert None not in hashes_of(SMALL, work, cut_short.hits)

    again = [small.submit(work, 0, 2, EASIEST), small.submit(work, 2, 2, EASIEST)]
    kept.abandon()
    assert [hit for launch in again for hit in launch.wait().hits] == expected


def test_crowded_buckets_drop_rows_and_count_them_but_never_give_a_bad_solution(tiny):
    roomy = tiny.submit(WORK, 0, 64, EASIEST).wait()
    with opened(TINY, headroom=1) as searcher:
        crowded = searcher.submit(WORK, 0, 64, EASIEST).wait()
    assert crowded.rows_dropped > roomy.rows_dropped
    assert set() < set(crowded.hits) < set(roomy.hits)


def test_profiling_times_each_kernel(tiny):
    assert not tiny.submit(WORK, 0, 1, 0).wait().kernel_s
    with opened(TINY, profile=True) as searcher:
        result = searcher.submit(WORK, 0, 40, 0).wait()
    assert list(result.kernel_s) == ["leaves", *(f"round_{number}" for number in range(1, 6)), "solutions"]
    assert 0 < sum(result.kernel_s.values()) <= result.device_s


SELF_TEST_ON_OCLGRIND = """
from hashfleet_kernels.backends.loading import Language, list_devices, open_device
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test

(info,) = list_devices(Language.OPENCL)
assert "Oclgrind" in info.model, info
algorithm = ALGORITHMS["equihash-48-5"]
plan = load_plan(algorithm)
for packed_counters in (0, 1):
    knobs = {"packed_counters": packed_counters, "group_size": 64}
    searcher = plan.open(open_device(info), knobs)
    self_test(algorithm, plan, searcher)
    searcher.close()
"""


def test_oclgrind_sees_no_race_and_no_stray_access(tmp_path):
    log = tmp_path / "oclgrind.log"
    options = ["--data-races", "--uniform-writes", "--log", log]
    subprocess.run(
        [require_program("oclgrind"), *options, sys.executable, "-c", SELF_TEST_ON_OCLGRIND], check=True
    )
    # Oclgrind exits with 0 whatever it has seen.
    assert log.read_text() == ""

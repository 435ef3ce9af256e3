"""The OpenCL kernels against the verifiers, on the CPU."""

from dataclasses import replace
from random import Random

import pytest

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.decred import ALGORITHMS, BLAKE3, BLAKE256
from hashfleet_kernels.decred.header import BITS, pool_work, read_number, solo_work
from hashfleet_kernels.decred.targets import target_from_bits
from hashfleet_kernels.search.hits import Outcome, check_hits, repeats_on_device
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from hashfleet_kernels.work import Span
from tests.support.cpu_device import cpu_info
from tests.support.requirements import load_vectors

NONCES = 1 << 32
EASIEST = 2**256 - 1
BYTE_ORDERS = {BLAKE3: "little", BLAKE256: "big"}


@pytest.fixture(scope="module", params=ALGORITHMS, ids=lambda algorithm: algorithm.name)
def algorithm(request):
    return request.param


@pytest.fixture(scope="module")
def searcher(algorithm):
    opened = load_plan(algorithm).open(open_device(cpu_info()), {})
    yield opened
    opened.close()


@pytest.fixture(params=[False, True], ids=["pool", "solo"])
def work(algorithm, request):
    return algorithm.sample_work(Random(7), solo=request.param)


def reference_hashes(algorithm, work, first, count):
    places = (divmod(position, NONCES) for position in range(first, first + count))
    proofs = [work.proof(extra, nonce.to_bytes(4, BYTE_ORDERS[algorithm])) for extra, nonce in places]
    return dict(enumerate(algorithm.pow_hashes(proofs), first))


def positions(searcher, work, first, count, target):
    return [hit.position for hit in searcher.submit(work, first, count, target).wait().hits]


def test_self_test_passes(algorithm, searcher):
    self_test(algorithm, load_plan(algorithm), searcher)


@pytest.mark.parametrize("first", [0, 2**31 - 3000, 5 * NONCES - 9001])
def test_hits_are_exactly_the_references(algorithm, searcher, work, first):
    target = EASIEST // 37
    hashes = reference_hashes(algorithm, work, first, 9001)
    hits = searcher.submit(work, first, 9001, target).wait().hits
    found = {hit.hit.position: hit.pow_hash for hit in check_hits(algorithm, work, target, hits)}
    assert found == {position: value for position, value in hashes.items() if value <= target}
    assert len(hits) == len(found)


@pytest.mark.parametrize("count", [1, 7, 8, 9, 255, 256, 257, 1023])
def test_a_range_is_searched_once_and_no_further(searcher, work, count):
    assert positions(searcher, work, 12345, count, EASIEST) == list(range(12345, 12345 + count))


def test_a_launch_ends_with_its_extranonce(searcher, work):
    end = 256**work.extranonce.size * NONCES
    launch = searcher.submit(work, end - 5, 1000, EASIEST)
    assert launch.count == 5
    assert [hit.position for hit in launch.wait().hits] == list(range(end - 5, end))


def test_all_64_bits_are_compared(algorithm, searcher, work):
    (value,) = reference_hashes(algorithm, work, 99, 1).values()
    assert positions(searcher, work, 99, 1, value) == [99]
    assert positions(searcher, work, 99, 1, value - 2**192) == []
    # A larger top word wins over a second word of 0.
    assert positions(searcher, work, 99, 1, ((value >> 224) + 1) << 224) == [99]
    hits = searcher.submit(work, 99, 1, value - 1).wait().hits
    assert [hit.outcome for hit in check_hits(algorithm, work, value - 1, hits)] == [Outcome.NEAR_MISS]


def test_overflow_is_counted_and_leaves_later_launches_sound(searcher, work):
    result = searcher.submit(work, 0, 5000, EASIEST).wait()
    assert len({hit.position for hit in result.hits}) == searcher.hit_capacity
    assert result.hits_lost == 5000 - searcher.hit_capacity
    for target, expected in [(0, []), (0, []), (EASIEST, [3]), (EASIEST, [3]), (0, [])]:
        assert positions(searcher, work, 3, 1, target) == expected


def test_two_launches_in_flight_keep_their_own_hits(searcher, work):
    launches = [searcher.submit(work, first, 2, EASIEST) for first in (10, NONCES + 20)]
    found = [[hit.position for hit in launch.wait().hits] for launch in launches]
    assert found == [[10, 11], [NONCES + 20, NONCES + 21]]


def test_a_new_time_is_hashed_at_the_same_position(algorithm, searcher, work):
    target = EASIEST // 4
    for rolled in (work, work.rolled(1)):
        hashes = reference_hashes(algorithm, rolled, 0, 64)
        assert positions(searcher, rolled, 0, 64, target) == [at for at in hashes if hashes[at] <= target]


def test_only_a_true_claim_repeats(algorithm, searcher, work):
    (hit,) = searcher.submit(work, NONCES + 4, 1, EASIEST).wait().hits
    assert repeats_on_device(searcher, work, EASIEST, hit)
    assert not repeats_on_device(searcher, work, 1, hit)


@pytest.mark.parametrize("layout", [solo_work, lambda header: pool_work(header, Span(148, 4))])
def test_real_blocks_are_found_again(algorithm, searcher, layout):
    cases = [case for group in load_vectors("decred")["groups"] for case in group.get("cases", ())]
    label = "blake3" if algorithm is BLAKE3 else "blake256"
    blocks = [case for case in cases if case.get("meets_bits") and case["algo"] == label]
    assert blocks
    for header in (bytes.fromhex(block["header"]) for block in blocks):
        work, target = layout(header), target_from_bits(read_number(BITS, header))
        nonce = int.from_bytes(work.nonce.read(header), BYTE_ORDERS[algorithm])
        first = int.from_bytes(work.extranonce.read(header)) * NONCES + max(nonce - 100, 0)
        hits = searcher.submit(work, first, 200, target).wait().hits
        assert header in [hit.proof.header for hit in check_hits(algorithm, work, target, hits)]


def test_a_nonce_with_no_kernel_is_refused(searcher, work):
    with pytest.raises(DeviceError, match="byte 8"):
        searcher.submit(replace(work, nonce=Span(8, 4)), 0, 1, EASIEST)


def test_the_graphics_cards_form_of_the_kernels_passes_too(algorithm):
    plan = load_plan(algorithm)
    device = open_device(cpu_info())
    device.info = replace(device.info, is_cpu=False)
    searcher = plan.open(device, {"group_size": 64, "nonces_per_thread": 3, "multiplier_adds": 1})
    assert searcher.knobs["group_size"] == 64
    self_test(algorithm, plan, searcher)


def test_a_group_larger_than_the_device_allows_is_refused():
    device = open_device(cpu_info())
    device.info = replace(device.info, max_group_size=256)
    with pytest.raises(DeviceError, match=r"group_size is 512.*256"):
        load_plan(BLAKE3).open(device, {"group_size": 512})

"""Which layout each kind of card gets, and the self-test's answers."""

from dataclasses import replace

import pytest

from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory
from hashfleet_kernels.equihash import ALGORITHMS, share_hash
from hashfleet_kernels.equihash.fitting import fit_layout
from hashfleet_kernels.equihash.known_answers import known_answer
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.equihash.plan import typical_cuda_card
from tests.support.equihash_vectors import algorithm_of, cases_with

GIB = 1 << 30
# What a driver and a context take from a card.
DRIVER_BYTES = 400 << 20
ZCLASSIC, ZCASH = Parameters(192, 7), Parameters(200, 9)
GEFORCE = typical_cuda_card(86)
PORTABLE = replace(GEFORCE, language=Language.OPENCL, shared_memory_bytes=64 << 10, max_group_size=256)

each_set = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)


@each_set
def test_every_set_fits_its_smallest_card(algorithm):
    size = 6 * GIB if algorithm.parameters.digit_bits == 24 else 2 * GIB
    quartered = replace(PORTABLE, max_allocation_bytes=size // 4)
    for card, shared_kib in [(typical_cuda_card(75), 64), (GEFORCE, 99), (quartered, 32)]:
        layout = fit_layout(algorithm.parameters, card, size - DRIVER_BYTES, {})
        assert layout.memory_bytes + (256 << 20) <= size - DRIVER_BYTES
        assert max(layout.buffer_bytes) <= card.max_allocation_bytes
        assert layout.shared_bytes <= shared_kib << 10
        assert layout.group_size <= card.max_group_size


@each_set
def test_rows_hold_their_contents_and_no_live_table_is_overwritten(algorithm):
    for bucket_bits in next(knob for knob in algorithm.knobs if knob.name == "bucket_bits").values:
        layout = fit_layout(
            algorithm.parameters, typical_cuda_card(90), 80 * GIB, {"bucket_bits": bucket_bits}
        )
        for table, buffer in zip(layout.tables, layout.buffer_numbers, strict=True):
            assert table.hash_words + table.ids <= 8
            later = layout.buffer_numbers[table.number + 1 :]
            assert buffer not in (later if table.is_kept else later[:1])


def test_more_shared_memory_gives_larger_buckets():
    cards = [typical_cuda_card(90), GEFORCE, PORTABLE]
    assert [fit_layout(ZCLASSIC, card, 16 * GIB, {}).bucket_bits for card in cards] == [13, 15, 16]


def test_the_reserve_shrinks_the_batch():
    usual = fit_layout(ZCASH, GEFORCE, 4 * GIB, {})
    squeezed = fit_layout(ZCASH, GEFORCE, 4 * GIB, {"reserve_memory_mb": 3072})
    assert squeezed.batch < usual.batch
    assert squeezed.memory_bytes <= GIB


def test_knobs_force_a_layout():
    knobs = {"bucket_bits": 12, "headroom": 6, "batch": 3, "group_size": 64, "packed_counters": 1}
    layout = fit_layout(ZCASH, GEFORCE, 16 * GIB, knobs)
    assert {name: getattr(layout, name) for name in knobs} == knobs


def test_too_little_memory_gives_the_bytes_wanted_and_free():
    with pytest.raises(
        OutOfDeviceMemory, match=r"4,\d{3},\d{3},\d{3} bytes .* wanted and 4,294,967,296 are free"
    ):
        fit_layout(ZCLASSIC, GEFORCE, 4 * GIB, {})


def test_a_driver_that_allocates_only_small_pieces_is_named_as_the_cause():
    with pytest.raises(OutOfDeviceMemory, match="in one piece, and the driver gives at most 1,073,741,824"):
        fit_layout(ZCLASSIC, replace(PORTABLE, max_allocation_bytes=GIB), 16 * GIB, {})


@pytest.mark.parametrize(
    ("knobs", "advice"),
    [({"bucket_bits": 13}, "raise bucket_bits"), ({"group_size": 512}, "lower group_size")],
)
def test_knobs_that_the_card_cannot_run_are_refused(knobs, advice):
    with pytest.raises(DeviceError, match=advice):
        fit_layout(ZCLASSIC, PORTABLE, 16 * GIB, knobs)


@each_set
def test_the_known_answer_is_a_listed_solution_set(algorithm):
    answer = known_answer(algorithm)
    header = answer.work.header
    (case,) = [
        case
        for case in cases_with("solutions")
        if algorithm_of(case) is algorithm
        and (case["header"], case["personal"]) == (header.hex(), answer.work.personalization.decode())
    ]
    assert answer.hashes == {share_hash(header, bytes.fromhex(solution)) for solution in case["solutions"]}

"""Which layout each kind of card gets, and the self-test's answers."""

from dataclasses import replace

import pytest

from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory
from hashfleet_kernels.equihash import ALGORITHMS, share_hash
from hashfleet_kernels.equihash.fitting import fit_layout
from hashfleet_kernels.equihash.known_answers import known_answer
from hashfleet_kernels.equihash.parameters import Parameters
from hashfleet_kernels.equihash.plan import plan_for, typical_cuda_card
from hashfleet_kernels.knobs import check_knobs
from tests.support.equihash_vectors import algorithm_of, cases_with

GIB = 1 << 30
# What a driver and a context take from a card.
DRIVER_BYTES = 400 << 20
ZCLASSIC, ZCASH = Parameters(192, 7), Parameters(200, 9)
TURING, GEFORCE, H100 = map(typical_cuda_card, (75, 86, 90))
RADEON = replace(TURING, language=Language.OPENCL, max_group_size=256, compute_capability=0)
PORTABLE = replace(RADEON, shared_memory_bytes=32 << 10)

each_set = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)


@each_set
def test_every_set_fits_its_smallest_card(algorithm):
    size = {"equihash-192-7": 6, "equihash-144-5": 4}.get(algorithm.name, 2) * GIB
    quartered = replace(PORTABLE, max_allocation_bytes=size // 4)
    for card in (TURING, GEFORCE, quartered):
        layout = fit_layout(algorithm.parameters, card, size - DRIVER_BYTES, {})
        assert layout.memory_bytes + (256 << 20) <= size - DRIVER_BYTES
        assert max(layout.buffer_bytes) <= card.max_allocation_bytes
        assert layout.shared_bytes <= card.shared_memory_bytes
        assert max(each.group_size for each in layout.rounds) <= card.max_group_size


@each_set
def test_rows_hold_their_hash_and_origin_at_every_released_bucket_size(algorithm):
    parameters = algorithm.parameters
    for bucket_bits in next(knob for knob in algorithm.knobs if knob.name == "bucket_bits").values:
        knobs = {"bucket_bits": bucket_bits, "wide_tables": 0}
        first, *later = tables = fit_layout(parameters, H100, 80 * GIB, knobs).tables
        assert first.hash_bits + parameters.index_bits <= 32 * first.row_words <= 256
        for parents, table in zip(tables, later, strict=False):
            assert (
                table.hash_bits + parents.bucket_bits + 2 * parents.slot_bits <= 32 * table.row_words <= 256
            )
            assert parents.slot_bits < 16


def row_bytes(layout):
    return [4 * table.row_words for table in layout.tables]


def test_rows_are_narrow_unless_the_card_has_bandwidth_and_memory_to_spare():
    narrow = [24, 24, 20, 20, 16, 12, 8]
    for card in (GEFORCE, TURING, RADEON, PORTABLE):
        assert row_bytes(fit_layout(ZCLASSIC, card, 16 * GIB, {})) == narrow
    assert row_bytes(fit_layout(Parameters(144, 5), GEFORCE, 16 * GIB, {})) == [20, 20, 16, 12, 8]
    assert row_bytes(fit_layout(ZCLASSIC, H100, 16 * GIB, {})) == [32, 32, 32, 32, 16, 12, 8]
    assert row_bytes(fit_layout(ZCLASSIC, H100, 5 * GIB, {})) == narrow


def test_more_shared_memory_gives_larger_buckets():
    layouts = [fit_layout(ZCLASSIC, card, 16 * GIB, {}) for card in (GEFORCE, TURING, RADEON, PORTABLE)]
    assert [layout.bucket_bits for layout in layouts] == [13, 14, 14, 15]
    assert [layout.tables[-1].bucket_bits for layout in layouts] == [12, 13, 13, 14]
    assert fit_layout(ZCLASSIC, RADEON, 16 * GIB, {"shared_kib": 32}) == layouts[-1]


@pytest.mark.parametrize("card", [GEFORCE, RADEON], ids=["geforce", "radeon"])
def test_the_race_has_distinct_layouts_which_their_reported_knobs_rebuild(card):
    candidates = plan_for(ALGORITHMS[0]).race_candidates(card)
    assert candidates[0] == {}
    layouts = [fit_layout(ZCLASSIC, card, 8 * GIB, knobs) for knobs in candidates]
    assert 2 < len({layout.rounds for layout in layouts}) == len(layouts) <= 6
    for layout in layouts:
        check_knobs(ALGORITHMS[0].knobs, layout.knobs)
        assert fit_layout(ZCLASSIC, card, 8 * GIB, layout.knobs) == layout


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
    with pytest.raises(OutOfDeviceMemory, match="in one piece, and the driver gives at most 536,870,912"):
        fit_layout(ZCLASSIC, replace(PORTABLE, max_allocation_bytes=GIB // 2), 16 * GIB, {})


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

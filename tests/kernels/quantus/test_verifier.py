from itertools import chain, product
from random import Random

import numpy as np
import pytest

from hashfleet_kernels.quantus import QUANTUS, WHOLE_NONCE, batch, quantus_work, target_for_difficulty
from hashfleet_kernels.quantus import reference as ref
from hashfleet_kernels.quantus.constants import P, constants
from hashfleet_kernels.quantus.nonce_line import DIRECTION, LINE_LENGTH, nonce_at
from hashfleet_kernels.work import Proof
from tests.support.requirements import load_vectors

EDGES = [0, 1, 2**32 - 1, 2**32, 2**32 + 1, 2**63, P - 2, P - 1, P, P + 1, 2**64 - 2, 2**64 - 1]


def cases(kind):
    groups = load_vectors("quantus")["groups"].values()
    found = [case for group in groups if group["kind"] == kind for case in group["cases"]]
    assert found
    return found


def elements(texts):
    return [int(text, 16) for text in texts]


def proof_of(case):
    return Proof(bytes.fromhex(case["header"] + case["nonce"]))


def test_generated_constants_are_the_published_ones():
    generated = constants()._asdict()
    for name in ("initial", "terminal"):
        generated[name] = chain(*generated[name])
    published = {case["table"]: elements(case["values"]) for case in cases("constants")}
    assert {name: list(values) for name, values in generated.items()} == published


def test_published_states():
    steps = {
        "external_layer": ref.external_layer,
        "internal_layer": ref.internal_layer,
        "first_full_round": lambda state: ref.full_round(state, constants().initial[0]),
        "permutation": ref.permute,
    }
    for case in cases("state"):
        assert steps[case["step"]](elements(case["input"])) == elements(case["output"])


def test_published_hashes_of_any_length():
    for case in cases("hash_bytes"):
        assert ref.hash_bytes(bytes.fromhex(case["message"])).hex() == case["hash"]


def test_published_proofs_of_work():
    messages = [proof_of(case).header for case in cases("pow")]
    for case, message, batched in zip(cases("pow"), messages, batch.pow_digests(messages), strict=True):
        assert ref.pow_digest(message).hex() == batched.hex() == case["hash"]
        if "midstate" in case:
            assert list(ref.midstate(message[:64])) == elements(case["midstate"])


def test_a_real_seal_meets_difficulties_up_to_its_own():
    (seal,) = (case for case in cases("pow") if "difficulty" in case)
    found = QUANTUS.pow_hash(proof_of(seal))
    assert found <= target_for_difficulty(int(seal["difficulty"]))
    assert target_for_difficulty(1941218) < found <= target_for_difficulty(1941217)


def test_targets_are_inclusive():
    for case in cases("target"):
        assert target_for_difficulty(int(case["difficulty"])) == int(case["target"], 16) - 1
    assert target_for_difficulty(2**512 - 1) == 0


@pytest.mark.parametrize("difficulty", [0, -1, 2**512])
def test_impossible_difficulties_are_refused(difficulty):
    with pytest.raises(ValueError, match="difficulty must be"):
        target_for_difficulty(difficulty)


@pytest.mark.parametrize("size", [0, 3, 100, 1100])
def test_batches_agree_with_single_proofs_and_keep_invalid_ones_in_place(size):
    rng = Random(size)
    invalid = [Proof(rng.randbytes(32) + bytes(64)), Proof(rng.randbytes(95)), Proof(rng.randbytes(96), b"x")]
    distinct = [Proof(rng.randbytes(96)) for _ in range(20)] + invalid
    expected = {proof: QUANTUS.pow_hash(proof) for proof in distinct}
    assert [proof for proof in distinct if expected[proof] is None] == invalid
    proofs = rng.choices(distinct, k=size)
    assert QUANTUS.pow_hashes(proofs) == [expected[proof] for proof in proofs]


@pytest.mark.parametrize("jobs", [1, 3, 2 * batch.SMALLEST_BATCH])
def test_a_batch_is_right_however_many_jobs_its_proofs_belong_to(jobs):
    rng = Random(jobs)
    mining_hashes = [rng.randbytes(32) for _ in range(jobs)]
    messages = [rng.choice(mining_hashes) + rng.randbytes(64) for _ in range(60)]
    assert batch.pow_digests(messages) == [ref.pow_digest(message) for message in messages]


def test_batch_arithmetic_is_exact_at_the_edges_of_the_field():
    a, b = np.array(list(product(EDGES, repeat=2)), np.uint64).T
    assert [int(x) % P for x in batch.multiply(a, b)] == [x * y % P for x, y in product(EDGES, repeat=2)]
    states = [EDGES, *([edge] * 12 for edge in EDGES)]
    permuted = batch.permute(np.array(states, np.uint64).T).T % np.uint64(P)
    assert permuted.tolist() == [ref.permute(state) for state in states]


def test_the_nonce_starts_with_the_pools_extranonce():
    proof = quantus_work(b"h" * 32, b"pool").proof(7, nonce_at(5))
    assert proof.header[:32] == b"h" * 32
    assert WHOLE_NONCE.read(proof.header) == b"pool" + (7).to_bytes(28) + nonce_at(5)


@pytest.mark.parametrize(
    ("sizes", "cause"), [((31, 4), "mining hash has 31"), ((32, 32), "extranonce has 32")]
)
def test_fields_of_the_wrong_size_are_named(sizes, cause):
    with pytest.raises(ValueError, match=cause):
        quantus_work(*map(bytes, sizes))


def test_the_nonce_line_moves_two_elements_and_never_reaches_zero():
    assert ref.external_layer([*DIRECTION, 0, 0, 0, 0]) == [35, 0, 0, 0, P - 35, *[0] * 7]
    assert any(nonce_at(0))
    assert any(nonce_at(LINE_LENGTH - 1))

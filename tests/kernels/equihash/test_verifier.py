from dataclasses import replace
from random import Random

import pytest

from hashfleet_kernels.equihash import ALGORITHMS, length_prefix, pool_work
from hashfleet_kernels.equihash.encoding import decode_indices, encode_indices
from hashfleet_kernels.equihash.reference import leaves
from hashfleet_kernels.registry import choose
from tests.support.equihash_vectors import algorithm_of, cases_with, proof_of
from tests.support.requirements import load_vectors


def test_every_case_is_of_a_kind_that_is_checked_here():
    for group in load_vectors("equihash")["groups"]:
        assert all({"valid", "solutions", "leaves"} & set(case) for case in group["cases"]), group["name"]


def test_solutions_are_judged_as_the_vectors_say():
    for case in cases_with("valid"):
        verdict = algorithm_of(case).pow_hash(proof_of(case, case["solution"])) is not None
        assert verdict == case["valid"], case["name"]


def test_every_listed_solution_is_valid():
    for case in cases_with("solutions"):
        for solution in case["solutions"]:
            assert algorithm_of(case).pow_hash(proof_of(case, solution)) is not None, case["name"]


def test_share_hashes_and_targets():
    for case in cases_with("pow_hash"):
        pow_hash = algorithm_of(case).pow_hash(proof_of(case, case["solution"]))
        assert pow_hash == int(case["pow_hash"], 16), case["name"]
        assert (pow_hash <= int(case["target"], 16)) == case["meets_target"], case["name"]


def test_leaves():
    for case in cases_with("leaves"):
        header, personalization = bytes.fromhex(case["header"]), case["personal"].encode()
        found = leaves(algorithm_of(case).parameters, header, personalization, map(int, case["leaves"]))
        assert found == [int(leaf, 16) for leaf in case["leaves"].values()], case["name"]


def test_minimal_encoding_both_ways():
    for case in cases_with("indices"):
        parameters, solution = algorithm_of(case).parameters, bytes.fromhex(case["solution"])
        assert encode_indices(parameters, case["indices"]) == solution, case["name"]
        assert decode_indices(parameters, solution) == case["indices"], case["name"]


def test_length_prefixes():
    for case in cases_with("length_prefix"):
        assert length_prefix(len(case["solution"]) // 2).hex() == case["length_prefix"], case["name"]


@pytest.mark.parametrize("personalization", [b"", b"zcashpow", b"ZcashPoW and more"])
def test_another_personalisation_makes_a_solution_invalid(personalization):
    case = cases_with("pow_hash")[0]
    proof = replace(proof_of(case, case["solution"]), personalization=personalization)
    assert algorithm_of(case).pow_hash(proof) is None


def test_mean_solutions_per_nonce():
    means = {algorithm.parameters.n: round(algorithm.work_per_position, 3) for algorithm in ALGORITHMS}
    assert means == {48: 0.744, 96: 1.992, 144: 2.0, 192: 2.0, 200: 1.879, 210: 1.939}


def test_a_coin_sets_the_personalisation():
    algorithm, personalization = choose("Zero")
    assert (algorithm.name, personalization) == ("equihash-192-7", b"ZERO_PoW")


def test_nonce2_is_what_nonce1_leaves():
    work = pool_work(b"p" * 108, b"1" * 17, b"ZcashPoW")
    assert work.header_for(0x0102) == b"p" * 108 + b"1" * 17 + bytes(13) + b"\x01\x02"


@pytest.mark.parametrize(
    ("nonce1", "personalization", "cause"),
    [(bytes(32), b"ZcashPoW", "leaves nothing"), (b"", b"Zcash", "8 bytes, not 5")],
)
def test_unusable_pool_work_is_refused(nonce1, personalization, cause):
    with pytest.raises(ValueError, match=cause):
        pool_work(bytes(108), nonce1, personalization)


def test_sample_work_has_the_coin_s_header_length():
    lengths = {coin: len(choose(coin).algorithm.sample_work(Random(1)).header) for coin in ("aion", "zcash")}
    assert lengths == {"aion": 64, "zcash": 140}

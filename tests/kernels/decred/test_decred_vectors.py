from random import Random

import pytest

from hashfleet_kernels.decred import BLAKE3, BLAKE256, blake3_midstate, blake256
from hashfleet_kernels.decred.header import BITS, HEIGHT, pool_work, read_number, solo_work
from hashfleet_kernels.decred.targets import NETWORK_LIMITS, bits_from_target, share_target, target_from_bits
from hashfleet_kernels.work import Proof, Span
from tests.support.requirements import load_vectors

HASHES = {"blake3": (BLAKE3, blake3_midstate.midstate), "blake256": (BLAKE256, blake256.midstate)}


def cases(*kinds):
    groups = load_vectors("decred")["groups"]
    found = [case for group in groups if group["kind"] in kinds for case in group["cases"]]
    assert found
    return found


def test_blake256_digests():
    for case in cases("blake256"):
        message = bytes.fromhex(case["data"])
        assert blake256.digest(message).hex() == case["digest"]
        assert blake256.digests([message])[0].hex() == case["digest"]


def test_headers():
    for case in cases("header", "getwork", "stratum"):
        algorithm, midstate = HASHES[case["algo"]]
        header = bytes.fromhex(case["header"])
        pow_hash = algorithm.pow_hash(Proof(header))
        assert f"{pow_hash:064x}" == case["pow_hash"]
        assert BLAKE256.digest(header)[::-1].hex() == case["block_hash"]
        assert [f"{word:08x}" for word in midstate(header[:128])] == case["midstate"]
        assert read_number(HEIGHT, header) == case["height"]
        assert read_number(BITS, header) == int(case["bits"], 16)
        assert (pow_hash <= target_from_bits(read_number(BITS, header))) == case["meets_bits"]


def test_getwork_targets_equal_their_bits():
    for case in cases("getwork"):
        assert target_from_bits(int(case["bits"], 16)).to_bytes(32, "little").hex() == case["target"]


def test_share_targets():
    for case in cases("stratum"):
        target = share_target(case["network"], case["difficulty"])
        assert (int(case["pow_hash"], 16) <= target) == case["meets_share"]
        if "share_target" in case:
            assert f"{target:064x}" == case["share_target"]


def test_compact_bits_both_ways():
    for case in cases("compact"):
        bits, target = int(case["bits"], 16), int(case["target"], 16)
        if target > 0:
            assert target_from_bits(bits) == target
            assert bits_from_target(target) == bits
        else:
            with pytest.raises(ValueError, match=case["bits"]):
                target_from_bits(bits)


@pytest.mark.parametrize("bits", [0, 0x1B000000, 0x01003456, 0x1B80FFFF, 0x21010000, 0xFF123456])
def test_bits_that_give_no_target_are_refused(bits):
    with pytest.raises(ValueError, match=f"{bits:08x}"):
        target_from_bits(bits)


@pytest.mark.parametrize("difficulty", [0, -1, float("nan"), float("inf")])
def test_impossible_difficulties_are_refused(difficulty):
    with pytest.raises(ValueError, match="positive number"):
        share_target("mainnet", difficulty)


def test_fractional_difficulties_are_exact_and_capped():
    assert share_target("mainnet", 0.25) == 4 * NETWORK_LIMITS["mainnet"]
    assert share_target("simnet", 0.25) == 2**256 - 1


@pytest.mark.parametrize("algorithm", [BLAKE3, BLAKE256], ids=lambda algorithm: algorithm.name)
def test_a_batch_agrees_with_single_hashes_and_keeps_bad_proofs_apart(algorithm):
    rng = Random(1)
    proofs = [Proof(rng.randbytes(180)) for _ in range(30)]
    singly = [algorithm.pow_hash(proof) for proof in proofs]
    assert algorithm.pow_hashes(proofs) == singly
    malformed = [Proof(bytes(192)), Proof(bytes(180), solution=b"x")]
    assert algorithm.pow_hashes([*proofs, *malformed]) == [*singly, None, None]


def test_layouts_change_only_the_free_bytes():
    solo = solo_work(bytes(180)).proof(256**32 - 1, b"\xff" * 4).header
    assert solo == bytes(140) + b"\xff" * 36 + bytes(4)
    pool = pool_work(bytes(180), Span(148, 4)).proof(0x01020304, b"\xff" * 4).header
    assert pool == bytes(140) + b"\xff" * 4 + bytes(4) + b"\1\2\3\4" + bytes(28)


def test_layouts_that_would_spoil_a_header_are_refused():
    with pytest.raises(ValueError, match="180 bytes, not 192"):
        solo_work(bytes(192))
    for extranonce in (Span(140, 8), Span(170, 8)):
        with pytest.raises(ValueError, match="outside the extra data"):
            pool_work(bytes(180), extranonce)

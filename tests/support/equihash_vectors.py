"""The Equihash vectors, as the kernels' types."""

from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.work import Proof
from tests.support.requirements import load_vectors


def cases_with(field):
    found = [case for group in load_vectors("equihash")["groups"] for case in group["cases"] if field in case]
    assert found, f"no case has {field}"
    return found


def algorithm_of(case):
    return ALGORITHMS[f"equihash-{case['n']}-{case['k']}"]


def proof_of(case, solution_hex):
    return Proof(bytes.fromhex(case["header"]), bytes.fromhex(solution_hex), case["personal"].encode())

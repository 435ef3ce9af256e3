"""The Equihash vectors, as the kernels' types."""

from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.work import NO_BYTES, Proof, Work
from tests.support.requirements import load_vectors


def cases_with(field):
    found = [case for group in load_vectors("equihash")["groups"] for case in group["cases"] if field in case]
    assert found, f"no case has {field}"
    return found


def algorithm_of(case):
    return ALGORITHMS[f"equihash-{case['n']}-{case['k']}"]


def proof_of(case, solution_hex):
    return Proof(bytes.fromhex(case["header"]), bytes.fromhex(solution_hex), case["personal"].encode())


def assert_finds_listed_solutions(algorithm, searcher):
    """For every header of `algorithm` whose solutions are all listed."""
    cases = [case for case in cases_with("solutions") if algorithm_of(case) is algorithm]
    assert cases
    for case in cases:
        work = Work(bytes.fromhex(case["header"]), NO_BYTES, personalization=case["personal"].encode())
        result = searcher.submit(work, 0, 1, algorithm.target_for(1)).wait()
        assert sorted(hit.solution.hex() for hit in result.hits) == sorted(case["solutions"]), case["name"]
        assert (result.work_done, result.positions_done) == (len(case["solutions"]), 1)

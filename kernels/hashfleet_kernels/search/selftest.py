"""The known-answer test that a device passes before it gets work."""

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.search.plan import Hit, KnownAnswer, Plan, Searcher


def self_test(algorithm: Algorithm, plan: Plan, searcher: Searcher) -> None:
    """Raise DeviceError, with the cause, unless `searcher` finds exactly the plan's known answers."""
    for answer in plan.known_answers():
        if fault := _fault(algorithm, answer, _search(searcher, answer)):
            raise DeviceError(
                f"the {algorithm.name} self-test failed: the device {fault}; "
                "take back any overclock, then try another driver or backend"
            )


def _search(searcher: Searcher, answer: KnownAnswer) -> list[Hit]:
    hits: list[Hit] = []
    first, end = answer.first, answer.first + answer.count
    while first < end:
        launch = searcher.submit(answer.work, first, end - first, answer.target)
        hits += launch.wait().hits
        first += launch.count
    return hits


def _fault(algorithm: Algorithm, answer: KnownAnswer, hits: list[Hit]) -> str | None:
    checked = check_hits(algorithm, answer.work, answer.target, hits)
    if wrong := sum(hit.outcome is Outcome.MISMATCH for hit in checked):
        return f"gave {wrong} wrong results among {len(hits)}"
    found = [hit.pow_hash for hit in checked if hit.outcome is Outcome.GOOD]
    if missed := len(answer.hashes.difference(found)):
        return f"missed {missed} of {len(answer.hashes)} known results"
    if extra := len(found) - len(answer.hashes):
        return f"gave {extra} results twice or from outside its range"
    return None

import asyncio
from types import SimpleNamespace

from hashfleet_coordinator.api import share_hashing
from hashfleet_coordinator.api.share_hashing import ShareHasher
from hashfleet_coordinator.mining.shares import UnhashedShare


class CountingAlgorithm:
    def __init__(self):
        self.batches = []

    def pow_hashes(self, proofs):
        self.batches.append(len(proofs))
        return proofs


def proof_shares(algorithm, numbers):
    job = SimpleNamespace(terms=SimpleNamespace(algorithm=algorithm))
    return [UnhashedShare(None, job, number, None, None) for number in numbers]


async def test_proof_shares_that_arrive_during_a_round_wait_for_the_next():
    algorithm, judged = CountingAlgorithm(), []
    hasher = ShareHasher(SimpleNamespace(judge=lambda _check, pow_hash, _now: judged.append(pow_hash)))
    hasher.add(proof_shares(algorithm, range(1500)))
    asyncio.get_running_loop().call_soon(hasher.add, proof_shares(algorithm, [1500]))

    await hasher.finish()
    assert algorithm.batches == [1000, 500]
    await hasher.finish()
    assert judged == list(range(1501))


def test_an_overflow_of_proof_shares_is_counted(monkeypatch):
    monkeypatch.setattr(share_hashing, "_MOST_WAITING_PROOFS", 10)
    hasher = ShareHasher(None)
    hasher.add(proof_shares(CountingAlgorithm(), range(13)))
    assert hasher.dropped == 3

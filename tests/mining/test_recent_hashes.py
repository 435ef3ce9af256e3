import tracemalloc
from random import Random

from hashfleet_coordinator.mining.recent_hashes import RecentHashes


def test_the_last_hashes_are_remembered_and_no_new_one_is_mistaken_for_them():
    rng, recent, added = Random(1), RecentHashes(capacity=50), [0]
    assert recent.add(0)
    for _ in range(2000):
        # Some differ from another only in their highest bits.
        added.append(rng.getrandbits(512) if rng.random() < 0.5 else (added[-1] + 2**500) % 2**512)
        assert recent.add(added[-1])
        assert not recent.add(rng.choice(added[-50:]))
    assert recent.add(added[-101])


def test_filling_it_takes_no_more_memory():
    tracemalloc.start()
    try:
        recent = RecentHashes(capacity=5000)
        empty, _ = tracemalloc.get_traced_memory()
        assert all(recent.add(number << 200) for number in range(12_000))
        full, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert full - empty < 5000

"""Re-hashes shares outside the event loop. Pool shares are hashed at once, and proof shares in batches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from hashfleet_coordinator.mining.shares import ShareValidator, UnhashedShare
from hashfleet_kernels.algorithm import Algorithm

# Starting a batch of Quantus proofs costs as much as hashing 500 more, so proofs are gathered first.
_BATCH_INTERVAL_S = 2
_BATCH_SIZE = 1000
_MOST_WAITING_PROOFS = 100_000


def _hash_all(checks: Sequence[UnhashedShare]) -> list[tuple[UnhashedShare, int | None]]:
    by_algorithm: defaultdict[Algorithm, list[UnhashedShare]] = defaultdict(list)
    for check in checks:
        by_algorithm[check.job.terms.algorithm].append(check)
    return [
        pair
        for algorithm, group in by_algorithm.items()
        for pair in zip(group, algorithm.pow_hashes([check.proof for check in group]), strict=True)
    ]


class ShareHasher:
    """Hashes shares on worker threads, and hands each result to the validator."""

    def __init__(self, validator: ShareValidator) -> None:
        self._validator = validator
        self._pool_shares: list[UnhashedShare] = []
        self._proofs: list[UnhashedShare] = []
        self._pool_share_waiting = asyncio.Event()
        self._threads = ThreadPoolExecutor(2, "hashing")
        # Proof shares that were never checked because too many were waiting.
        self.dropped = 0

    def add(self, checks: Iterable[UnhashedShare]) -> None:
        for check in checks:
            if check.share_id is not None:
                self._pool_shares.append(check)
                self._pool_share_waiting.set()
            elif len(self._proofs) < _MOST_WAITING_PROOFS:
                self._proofs.append(check)
            else:
                self.dropped += 1

    async def run(self) -> None:
        try:
            await asyncio.gather(self._check_pool_shares(), self._check_proofs())
        finally:
            self._threads.shutdown(wait=False)

    async def finish(self) -> None:
        await self._drain(self._pool_shares)
        await self._drain(self._proofs)

    async def _check_pool_shares(self) -> None:
        while await self._pool_share_waiting.wait():
            self._pool_share_waiting.clear()
            await self._drain(self._pool_shares)

    async def _check_proofs(self) -> None:
        while True:
            await asyncio.sleep(_BATCH_INTERVAL_S)
            await self._drain(self._proofs)

    async def _drain(self, waiting: list[UnhashedShare]) -> None:
        """Hash the shares that wait now. Taking later ones too would keep a thread busy with tiny batches."""
        checks = waiting.copy()
        waiting.clear()
        for start in range(0, len(checks), _BATCH_SIZE):
            batch = checks[start : start + _BATCH_SIZE]
            for check, pow_hash in await asyncio.wrap_future(self._threads.submit(_hash_all, batch)):
                self._validator.judge(check, pow_hash, time.monotonic())

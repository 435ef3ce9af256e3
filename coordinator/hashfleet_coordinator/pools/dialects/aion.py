"""Aion's stratum.

A hash must be strictly below the target, and a pool takes only one share for each nonce.
"""

import asyncio
import time
from typing import Any

from cachetools import LRUCache

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Submission, Verdict
from hashfleet_coordinator.pools.connection import Session
from hashfleet_coordinator.pools.dialects.zip301 import HASH_BITS, Zip301
from hashfleet_coordinator.pools.wire.lines import LineConnection
from hashfleet_coordinator.pools.wire.messages import as_bytes, as_id, as_list, as_target, is_true
from hashfleet_kernels import equihash

# A nonce's solutions are found together, so they reach the client within this time of each other.
_GATHER_S = 0.05
_NONCES_REMEMBERED = 4096


class AionStratum(Zip301):
    def can_mine(self) -> bool:
        return self.is_logged_in

    def retargets_current_job(self) -> bool:
        return True

    def read_target(self, method: str, value: object) -> int | None:
        return as_target(value, HASH_BITS) - 1 if method == "mining.set_target" else None

    def read_job(self, params: list[Any]) -> PoolJob:
        job_id, clean, target, mining_hash = as_list(params, "mining.notify", 4)[:4]
        if clean not in (True, False, "true", "false"):
            # A ZIP 301 job has its version in this field. Without this check it would be mistaken for an Aion
            # job.
            raise ValueError("a job's clean flag is neither true nor false")
        prefix = as_bytes(mining_hash, "the mining hash", 32)
        block_target = as_target(target, HASH_BITS) - 1
        return PoolJob(
            pool_job_id=as_id(job_id, "the job id"),
            algorithm=self.config.algorithm,
            work=equihash.pool_work(prefix, self.extranonce, self.config.job_personalization),
            target=self.target or block_target,
            block_target=block_target,
            clean=is_true(clean),
            max_age_s=self.config.job_age_limit_s,
            solo=self.target is None,
        )

    def share_time(self, submission: Submission) -> str:
        return f"{int(time.time()):016x}"


class AionConnection(LineConnection):
    """Holds each share briefly, and sends only the lowest hash of its nonce."""

    def __init__(self, session: Session) -> None:
        super().__init__(AionStratum, session)
        # The lowest hash of each recent nonce, or -1 once that hash has been submitted.
        self._lowest: LRUCache[bytes, int] = LRUCache(_NONCES_REMEMBERED)

    async def send_share(self, submission: Submission) -> Answer:
        header = submission.proof.header
        self._lowest[header] = min(self._lowest.get(header, submission.hash), submission.hash)
        await asyncio.sleep(_GATHER_S)
        if self._lowest.get(header, submission.hash) != submission.hash:
            return Answer(Verdict.DUPLICATE, "the pool takes one share a nonce, and another was sent")
        self._lowest[header] = -1
        return await super().send_share(submission)


CONNECTION = AionConnection

"""The built-in pool. It makes its own jobs and checks each share, and earns nothing."""

import asyncio
from dataclasses import replace
from itertools import count
from random import Random
from typing import NoReturn, cast

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Submission, Verdict
from hashfleet_coordinator.pools.connection import DialectConnection
from hashfleet_kernels.work import Proof, Span, Work

SECONDS_A_SHARE = 3
# The work for each share until the fleet's rate is known. It is high enough that no card floods the pool.
_FIRST_SHARE_WORK = 2.0**40
# When the fleet's rate changes by this factor, a job with a new difficulty is sent at once.
_LARGE_CHANGE = 3
_RATE_CHECK_S = 0.1
# In every algorithm these header bytes come from the chain, and hold no extranonce or time.
_CHAIN_BYTES = Span(0, 32)
# In sample work, the pool's extranonce is this long and comes just before the miner's.
_POOL_EXTRANONCE_BYTES = 4


class PracticeConnection(DialectConnection):
    async def serve(self) -> NoReturn:
        config, rng = self.session.config, Random()
        # As on a real pool, the extranonce stays fixed for the connection and only the block's fields change.
        template = replace(config.algorithm.sample_work(rng), personalization=config.job_personalization)
        numbers, share_work = count(1), _FIRST_SHARE_WORK
        while True:
            header = _CHAIN_BYTES.write(template.header, rng.randbytes(_CHAIN_BYTES.size))
            job = PoolJob(
                pool_job_id=str(next(numbers)),
                algorithm=config.algorithm,
                work=replace(template, header=header),
                target=config.algorithm.target_for(share_work),
                block_target=None,
                # One Equihash nonce can take a CPU longer than a job lasts, so old jobs stay valid.
                clean=False,
                max_age_s=config.job_age_limit_s,
                pool_extranonce=template.header[: template.extranonce.offset][-_POOL_EXTRANONCE_BYTES:],
                context=set(),
            )
            self.session.announce(job)
            share_work = await self._next_share_work(share_work)

    async def _next_share_work(self, share_work: float) -> float:
        """Wait until the next job is due, and return the work that one of its shares should take."""
        clock = asyncio.get_running_loop().time
        due = clock() + min(self.session.timeouts.practice_job_s, self.session.config.job_age_limit_s / 2)
        while True:
            await asyncio.sleep(_RATE_CHECK_S)
            wanted = self.session.fleet_rate() * SECONDS_A_SHARE or share_work
            if clock() >= due or not 1 / _LARGE_CHANGE < wanted / share_work < _LARGE_CHANGE:
                return wanted

    async def send_share(self, submission: Submission) -> Answer:
        job, proof = submission.job, submission.proof
        seen = cast(set[int], job.context)
        pow_hash = job.algorithm.pow_hash(proof) if _belongs_to(job.work, proof) else None
        if pow_hash is None:
            return Answer(Verdict.REJECTED, "not a valid proof for this job")
        if pow_hash > job.target:
            return Answer(Verdict.REJECTED, "low difficulty share")
        if pow_hash in seen:
            return Answer(Verdict.REJECTED, "duplicate share")
        seen.add(pow_hash)
        return Answer(Verdict.ACCEPTED)


def _belongs_to(work: Work, proof: Proof) -> bool:
    header = proof.header
    for free in (work.extranonce, work.nonce, work.time):
        header = free.write(header, free.read(work.header))
    return header == work.header and proof.personalization == work.personalization


CONNECTION = PracticeConnection

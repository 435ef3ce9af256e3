"""The built-in pool. It makes its own jobs and checks each share, and earns nothing."""

import asyncio
from dataclasses import replace
from itertools import count
from random import Random
from typing import NoReturn, cast

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Submission, Verdict
from hashfleet_coordinator.pools.connection import Connection
from hashfleet_coordinator.pools.session import CHAIN_BYTES
from hashfleet_kernels.work import Proof, Work

SECONDS_A_SHARE = 3
# Until a rate is known, this much work a share keeps the fastest card from flooding.
_FIRST_SHARE_WORK = 2.0**40
# A rate that has moved by this factor does not wait for the next job.
_LARGE_CHANGE = 3
_RATE_CHECK_S = 0.1
# What sample work holds just before the miner's own bytes.
_POOL_EXTRANONCE_BYTES = 4


class PracticeConnection(Connection):
    async def serve(self) -> NoReturn:
        config, rng = self.session.config, Random()
        # As on a real pool, the extranonce is the connection's and only the chain's bytes change.
        template = replace(config.algorithm.sample_work(rng), personalization=config.job_personalization)
        numbers, share_work = count(1), _FIRST_SHARE_WORK
        while True:
            header = CHAIN_BYTES.write(template.header, rng.randbytes(CHAIN_BYTES.size))
            job = PoolJob(
                pool_job_id=str(next(numbers)),
                algorithm=config.algorithm,
                work=replace(template, header=header),
                target=config.algorithm.target_for(share_work),
                block_target=None,
                # A CPU can need longer for one Equihash nonce than a job lasts, and must be let finish.
                clean=False,
                max_age_s=config.job_age_limit_s,
                pool_extranonce=template.header[: template.extranonce.offset][-_POOL_EXTRANONCE_BYTES:],
                context=set(),
            )
            self.session.announce(job)
            share_work = await self._next_share_work(share_work)

    async def _next_share_work(self, share_work: float) -> float:
        """Return when the next job is due."""
        clock = asyncio.get_running_loop().time
        due = clock() + min(self.session.timing.practice_job_s, self.session.config.job_age_limit_s / 2)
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

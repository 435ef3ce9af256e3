"""The Equihash dialects. Each mock is given the header of a known solution, so no solver is needed."""

import asyncio
from dataclasses import replace

import pytest

from hashfleet_coordinator.mining.pool_terms import PoolState, Submission, Verdict
from tests.support.equihash_vectors import algorithm_of, cases_with, proof_of
from tests.support.mocks.equihash import FLAVOURS, AionPool, EquihashPool
from tests.support.mocks.miner import mining


def serve_solved_header(pool, header_bytes):
    """Returns at least two proofs, all for one nonce of the pool's job."""
    case = next(
        case
        for case in cases_with("solutions")
        if algorithm_of(case) is pool.algorithm
        and len(case["header"]) == 2 * header_bytes
        and len(case["solutions"]) >= 2
    )
    proofs = [proof_of(case, solution) for solution in case["solutions"]]
    prefix, nonce = proofs[0].header[:-32], proofs[0].header[-32:]
    pool.job_data, pool.fixed_extranonce = lambda: prefix, nonce[: pool.extranonce_bytes]
    pool.personalization = proofs[0].personalization
    pool.push_job()
    return proofs


def share(job, proof):
    nonce2 = int.from_bytes(job.work.extranonce.read(proof.header))
    assert job.work.proof(nonce2, b"", proof.solution) == proof
    return Submission(job, proof, job.algorithm.pow_hash(proof))


@pytest.mark.parametrize("flavour", FLAVOURS)
async def test_each_pool_accepts_rejects_and_calls_stale(flavour):
    async with EquihashPool(flavour=flavour) as pool:
        first, second, *_ = serve_solved_header(pool, 140)
        async with mining(
            pool.keys, extranonce_subscribe=True, personalization=first.personalization
        ) as miner:
            job = await miner.job()
            answers = [await miner.client.submit(share(job, first)) for _ in range(2)]
            pool.jobs.clear()
            answers.append(await miner.client.submit(share(job, second)))
    assert [answer.verdict for answer in answers] == [Verdict.ACCEPTED, Verdict.REJECTED, Verdict.STALE]
    assert answers[1].reason == "duplicate share"
    assert "mining.extranonce.subscribe" in [request["method"] for request in pool.received]


async def test_parameters_targets_and_nonce1_belong_to_jobs():
    async with EquihashPool(2, flavour="yiimp") as pool, mining(pool.keys) as miner:
        first = await miner.job()
        pool.algorithm = EquihashPool(algorithm="equihash-144-5").algorithm
        pool.personalization, pool.version, pool.share_work = b"BgoldPoW", bytes.fromhex("00000020"), 4096
        pool.change_extranonce()
        second = await miner.job(2)
    assert [(job.algorithm.name, job.work.personalization, job.target) for job in miner.jobs] == [
        ("equihash-48-5", b"ZcashPoW", 2**255 - 1),
        ("equihash-144-5", b"BgoldPoW", 2**244 - 1),
    ]
    assert first.pool_extranonce != second.pool_extranonce == second.work.header[108:112]
    assert second.work.header.startswith(pool.version)


async def test_an_early_job_is_not_mined_for_a_refused_login():
    async with EquihashPool() as pool:
        pool.login_refusal = "invalid address"
        async with mining(pool.keys) as miner:
            await miner.reason_for(PoolState.REFUSED, "invalid address")
    assert not miner.jobs


@pytest.mark.parametrize("solo", [False, True])
async def test_aion_gets_only_the_lowest_hash_of_a_nonce(solo):
    async with AionPool(solo=solo) as pool:
        proofs = serve_solved_header(pool, 64)
        async with mining(pool.keys, personalization=proofs[0].personalization) as miner:
            job = await miner.job(1 if solo else 2)
            shares = sorted((share(job, proof) for proof in proofs), key=lambda each: -each.hash)
            answers = await asyncio.gather(*map(miner.client.submit, shares))
            answers.insert(0, await miner.client.submit(replace(shares[0], hash=0)))
    assert (job.solo, job.target) == (solo, pool.job.target - 1)
    assert [answer.verdict for answer in answers] == [Verdict.DUPLICATE] * len(proofs) + [Verdict.ACCEPTED]
    assert [each.solution for each in pool.shares] == [shares[-1].proof.solution]


async def test_a_zip301_pool_is_not_taken_for_aions():
    async with EquihashPool() as pool, mining(pool.keys, algorithm="equihash-210-9") as miner:
        await miner.reason_for(PoolState.DOWN, "check the URL and the algorithm")
    assert not miner.jobs

"""Job ages, verdicts, redaction and the practice pool."""

import asyncio
import socket
import struct
from dataclasses import replace

import pytest

from hashfleet_coordinator.mining.pool_terms import PoolState, Submission, Verdict
from hashfleet_coordinator.pools.clients import LOGIN_BURST
from hashfleet_coordinator.pools.dialects.practice import SECONDS_A_SHARE
from hashfleet_coordinator.pools.redaction import LONGEST_REASON
from hashfleet_coordinator.pools.session import REJECTS_TO_STOP, UNANSWERED_TO_STOP
from hashfleet_coordinator.pools.submit_queue import MOST_WAITING
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.pacing import Backoff, jittered_s
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.equihash import AionPool, EquihashPool
from tests.support.mocks.miner import mining
from tests.support.mocks.quantus import QuantusNode, QuantusPool
from tests.support.waiting import eventually


async def verdicts(miner, job, shares):
    return {answer.verdict for answer in await asyncio.gather(*(miner.submit(job) for _ in range(shares)))}


async def test_an_old_job_stays_dead_after_connecting_again():
    async with QuantusPool() as pool, mining(pool.keys, max_job_age_s=0.3) as miner:
        await miner.reason_for(PoolState.DOWN, "max_job_age")
        await eventually(lambda: len(pool.logins) >= 3, "two more logins")
        assert len(miner.jobs) == 1
        fresh = pool.push_job()
        assert (await miner.job(2)).pool_job_id == fresh.id


async def test_a_reset_connection_leaves_asyncio_no_error_to_log(monkeypatch):
    async def reset(reader, writer):
        await reader.readline()
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        writer.transport.abort()

    async def open_and_note(**arguments):
        reader, writer = await open_connection(**arguments)
        endings.append(writer.transport.get_protocol()._closed)
        return reader, writer

    endings, open_connection = [], asyncio.open_connection
    monkeypatch.setattr(asyncio, "open_connection", open_and_note)
    async with await asyncio.start_server(reset, "127.0.0.1") as server:
        url = f"stratum+tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with mining({"algorithm": "quantus", "url": url, "user": "me"}) as miner:
            await miner.reason_for(PoolState.DOWN, "closed the connection")
    # With this flag set, the order in which garbage is collected decides whether a traceback is logged.
    assert not endings[0]._log_traceback
    assert isinstance(endings[0].exception(), ConnectionResetError)


async def test_only_an_unbroken_run_of_rejects_stops_the_pool():
    async with QuantusPool() as pool, mining(pool.keys) as miner:
        job = await miner.job()
        for words, shares, verdict in [
            ("Too low", REJECTS_TO_STOP - 1, Verdict.REJECTED),
            (None, 1, Verdict.ACCEPTED),
            ("Too low", REJECTS_TO_STOP - 1, Verdict.REJECTED),
            ("Stale share", 2 * REJECTS_TO_STOP, Verdict.STALE),
        ]:
            pool.share_refusal = words
            assert await verdicts(miner, job, shares) == {verdict}
        assert not miner.states
        pool.share_refusal = "Too low"
        answer = await miner.submit(job)
        assert (answer.reason, answer.latency_s > 0) == ("Too low", True)
        await miner.reason_for(PoolState.REFUSED, "Too low")


async def test_unanswered_shares_are_recorded_and_end_the_connection():
    async with QuantusPool() as pool, mining(pool.keys, {"answer_s": 0.05}) as miner:
        pool.answers_shares = False
        assert await verdicts(miner, await miner.job(), UNANSWERED_TO_STOP) == {Verdict.UNANSWERED}
        await miner.reason_for(PoolState.DOWN, "not answered")


async def test_silence_after_a_share_ends_a_connection_that_has_no_keepalive():
    async with QuantusPool() as pool, mining(pool.keys, {"ping_after_s": 0.1, "pong_s": 0.1}) as miner:
        pool.answers_shares = pool.answers_keepalives = False
        assert await verdicts(miner, await miner.job(), 1) == {Verdict.UNANSWERED}
        await miner.reason_for(PoolState.DOWN, "after a share")


async def test_the_queue_is_bounded_and_every_share_gets_an_answer():
    async with QuantusPool() as pool, mining(pool.keys, max_submit_rate=0.001) as miner:
        share = miner.find(await miner.job())
        answers = [miner.client.submit(share) for _ in range(MOST_WAITING + 1)]
        assert "waiting" in answers[0].result().reason
        await answers[1]
    assert {answer.result().verdict for answer in answers[2:]} == {Verdict.STALE}


@pytest.mark.parametrize("padding", [0, LONGEST_REASON - 70, 5000])
async def test_an_echoed_password_is_hidden(padding):
    async with QuantusPool() as pool:
        pool.login_refusal = "\x1b[2J" + "." * padding + "hunter2-secret, HUNTER2-SECRET\n\ud800"
        async with mining(pool.keys, password="hunter2-secret") as miner:
            reason = await miner.reason_for(PoolState.REFUSED)
    assert "hun" not in reason.lower()
    assert reason.isprintable()
    assert len(reason) <= LONGEST_REASON


def test_pauses_double_until_they_are_reset():
    backoff = Backoff(1, 8)
    assert [backoff.next_delay_s() for _ in range(5)] == [1, 2, 4, 8, 8]
    backoff.reset()
    assert backoff.next_delay_s() == 1
    assert all(4 <= jittered_s(8) <= 8 for _ in range(100))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
async def test_practice_difficulty_follows_the_rate(algorithm):
    async with mining({"algorithm": algorithm, "url": "practice://"}, {"practice_job_s": 1e6}) as miner:
        first = await miner.job()
        miner.rate = 1000
        second = await miner.job(2)
    assert first.algorithm.work_at(first.target) > 1e11
    assert second.algorithm.work_at(second.target) == pytest.approx(1000 * SECONDS_A_SHARE)
    assert second.work.header != first.work.header
    assert second.pool_extranonce == first.pool_extranonce


async def test_the_practice_pool_checks_shares_itself():
    async with mining({"algorithm": "decred", "url": "practice://"}, {"practice_job_s": 0.01}) as miner:
        hard = await miner.job()
        miner.rate = 1
        job = await eventually(lambda: miner.jobs[-1].target > hard.target and miner.jobs[-1], "an easy job")
        share = miner.find(job)
        lie = Submission(hard, hard.work.proof(1, b"abcd"), 0)
        answers = [await miner.client.submit(each) for each in (share, share, lie, replace(share, job=hard))]
    assert answers[0].verdict is Verdict.ACCEPTED
    assert [answer.reason.split()[0] for answer in answers[1:]] == ["duplicate", "low", "not"]


async def test_the_logins_of_a_large_fleet_are_paced(monkeypatch):
    monkeypatch.setattr("hashfleet_coordinator.pools.clients.LOGINS_PER_S", 0.001)
    async with QuantusPool() as pool, mining(pool.keys, users=[f"W.{n}" for n in range(30)]) as miner:
        await miner.job(LOGIN_BURST)
        await miner.submit(miner.jobs[0])
        assert pool.attempts == LOGIN_BURST


@pytest.mark.parametrize("mock", [QuantusPool, Dcrpool, EquihashPool, AionPool, QuantusNode])
async def test_each_client_logs_in_as_its_own_user(mock):
    pool = mock()
    pool.is_pool = True
    async with pool, mining(pool.keys, user="W.{agent}", users=["W.a", "W.b"]):
        await eventually(lambda: pool.workers == ["W.a", "W.b"], "both logins")

import asyncio
from dataclasses import asdict, replace

import pytest

from hashfleet_coordinator.mining.pool_terms import PoolState, Verdict
from hashfleet_coordinator.pools.connection import PoolTimeouts
from hashfleet_kernels.decred import BLAKE256
from tests.support.mocks.decred import Dcrd, Dcrpool
from tests.support.mocks.miner import mining
from tests.support.mocks.proxies import FaultProxy
from tests.support.waiting import eventually


async def test_a_burst_is_paced_with_its_block_first():
    async with Dcrpool() as pool:
        # As the real pool does, which lets the handshake's requests drain from its bucket.
        pool.first_job_after_s = 1
        async with mining(pool.keys) as miner:
            job = await miner.job()
            shares = [miner.find(job) for _ in range(8)]
            shares[-1] = replace(shares[-1], hash=0)
            answers = await asyncio.gather(*map(miner.client.submit, shares))
    assert job.submits_per_s == 5
    assert not pool.throttled
    assert {answer.verdict for answer in answers} == {Verdict.ACCEPTED}
    assert pool.shares[0].header == shares[-1].proof.header


async def test_a_throttled_share_is_sent_again():
    async with Dcrpool() as pool, mining(pool.keys) as miner:
        job = await miner.job()
        await miner.submit(job)
        pool.clients[0].bucket = (-1e6, pool.loop.time())
        answer = miner.submit(job)
        await eventually(lambda: pool.throttled, "a throttled share")
        del pool.clients[0].bucket
        assert (await answer).verdict is Verdict.ACCEPTED


async def test_an_agent_that_dcrpool_does_not_admit():
    async with Dcrpool() as pool, mining(pool.keys, user_agent="example/1.0.0") as miner:
        assert "example/1.0.0 is unsupported" in await miner.reason_for(PoolState.REFUSED, "user_agent")


async def test_an_extranonce_change_with_a_share_in_flight():
    async with Dcrpool() as pool, FaultProxy(pool) as proxy, mining(proxy.keys) as miner:
        old = await miner.job()
        proxy.stall()
        in_flight = miner.submit(old)
        await asyncio.sleep(0)
        pool.change_extranonce()
        proxy.resume()
        new = await miner.job(2)
        assert {(await in_flight).verdict, (await miner.submit(new)).verdict} == {Verdict.ACCEPTED}
    assert new.clean
    assert old.pool_extranonce != new.pool_extranonce == new.work.header[144:148]


@pytest.mark.parametrize("size", [1, 8])
async def test_the_announced_extranonce_size_and_a_rolled_time(size):
    async with Dcrpool() as pool:
        pool.extranonce2_bytes = size
        async with mining(pool.keys) as miner:
            job = await miner.job()
            answer = await miner.submit(replace(job, work=job.work.rolled(7)))
    assert (job.work.extranonce.size, answer.verdict) == (size, Verdict.ACCEPTED)
    assert pool.accepted[0].header[136:140] == job.work.rolled(7).header[136:140]


@pytest.mark.parametrize("allowed", [(), ("localhost",)])
async def test_reconnect_goes_to_another_host_only_when_allowed(allowed):
    async with Dcrpool() as pool, Dcrpool(seed=1) as near, Dcrpool(seed=2) as far:
        async with mining(pool.keys, reconnect_hosts=allowed) as miner:
            await miner.job()
            pool.notify_all("client.reconnect", "localhost", far.port, 0)
            pool.notify_all("client.reconnect", "127.0.0.1", str(near.port), 0)
            await miner.job(2)
        assert (len(far.logins), len(near.logins)) == ((1, 0) if allowed else (0, 1))


@pytest.mark.parametrize("scheme", ["wss", "https"])
@pytest.mark.parametrize(
    ("trouble", "state"),
    [
        ((-9, "Decred is not connected"), PoolState.NO_PEERS),
        ((-10, "Decred is downloading blocks..."), PoolState.NOT_SYNCED),
        ((-1, "no work is available during a chain reorganization"), PoolState.DOWN),
    ],
)
async def test_a_node_that_must_wait_recovers(scheme, trouble, state):
    async with Dcrd(scheme=scheme) as node:
        node.trouble = trouble
        async with mining(node.keys) as miner:
            await miner.reason_for(state, trouble[1])
            node.trouble = None
            assert (await miner.job()).solo


async def test_a_block_can_be_how_a_lost_peer_shows():
    async with Dcrd() as node, mining(node.keys) as miner:
        job = await miner.job()
        node.trouble = (-9, "Decred is not connected")
        assert (await miner.submit(job)).verdict is Verdict.REJECTED
        await miner.reason_for(PoolState.NO_PEERS)


async def test_pushed_work_outranks_a_late_getwork_and_padding_names_the_algorithm():
    async with Dcrd(algorithm=BLAKE256) as node:
        node.pushes_before_getwork = True
        async with mining(node.keys, algorithm="decred") as miner:
            assert (await miner.submit(await miner.job())).verdict is Verdict.ACCEPTED
    assert [(job.algorithm, job.work.header) for job in miner.jobs] == [(BLAKE256, node.job.data)]


async def test_the_default_deadlines_bear_the_slow_first_getwork_after_a_new_tip():
    async def subscribing():
        node = Dcrd()
        node.first_getwork_s = 5.5
        async with node, mining(node.keys, asdict(PoolTimeouts())) as miner:
            return await miner.submit(await miner.job()), miner.states

    async def polling():
        async with Dcrd(scheme="https") as node, mining(node.keys, asdict(PoolTimeouts())) as miner:
            job = await miner.job()
            node.first_getwork_s = 5.5
            node.push_job()
            await eventually(node.work_lock.locked, "a getwork that blocks")
            answer = await miner.submit(job)
            assert (await miner.job(2)).clean
            return answer, miner.states

    for answer, states in await asyncio.gather(subscribing(), polling()):
        assert (answer.verdict, states) == (Verdict.ACCEPTED, [])


async def test_work_pushed_ahead_of_the_subscriptions_reply_ends_the_handshake():
    node = Dcrd()
    node.pushes_before_subscribed = True
    async with node, mining(node.keys, max_job_age_s=0.3) as miner:
        await miner.reason_for(PoolState.DOWN, "no new job for 0.3 s")


async def test_a_new_template_on_the_same_parent_leaves_the_last_one_good():
    async with Dcrd() as node, mining(node.keys) as miner:
        first = await miner.job()
        node.push_job(clean=False)
        assert not (await miner.job(2)).clean
        assert (await miner.submit(first)).verdict is Verdict.ACCEPTED


@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_a_limited_user_is_refused_in_the_nodes_words(scheme):
    user, password = Dcrd.limited_login
    async with Dcrd(scheme=scheme) as node, mining(node.keys, user=user, password=password) as miner:
        await miner.reason_for(PoolState.REFUSED, "limited user not authorized")


async def test_a_block_is_accepted_although_its_successors_job_comes_first():
    pool = Dcrpool()
    pool.block_work = 1
    async with pool:
        pool.push_job()
        async with mining(pool.keys) as miner:
            assert (await miner.submit(await miner.job())).verdict is Verdict.ACCEPTED
            assert [job.clean for job in miner.jobs] == [True, True]


async def test_an_ignored_reconnect_is_logged_however_much_the_pool_has_said(caplog):
    caplog.set_level("INFO")
    async with Dcrpool() as pool, mining(pool.keys) as miner:
        await miner.job()
        for number in range(100):
            pool.notify_all("client.show_message", f"block {number}")
        pool.notify_all("client.reconnect", "localhost", pool.port, 0)
        pool.push_job()
        await miner.job(2)
    assert caplog.text.count("it says") == 20
    assert "localhost is not in reconnect_hosts" in caplog.text

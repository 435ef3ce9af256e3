"""What holds for every dialect whose shares can be found without a solver."""

import logging
from functools import partial

import pytest
import uvloop

from hashfleet_coordinator.mining.pool_terms import PoolState, Verdict
from hashfleet_coordinator.pools.urls import Proxy
from hashfleet_kernels.decred import BLAKE256
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrd, Dcrpool, OlderDecredPool
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.miner import mining
from tests.support.mocks.proxies import FaultProxy, SocksProxy
from tests.support.mocks.quantus import QuantusNode, QuantusPool
from tests.support.waiting import eventually

MOCKS = {
    "quantus-node": QuantusNode,
    "quantus-pool": QuantusPool,
    "quantus-pool-tls": partial(QuantusPool, tls=True),
    "dcrpool": Dcrpool,
    "older-decred": OlderDecredPool,
    "dcrd-wss": Dcrd,
    "dcrd-ws-blake256": partial(Dcrd, algorithm=BLAKE256, scheme="ws"),
    "dcrd-https": partial(Dcrd, scheme="https"),
}
ENCRYPTED_TCP = ["quantus-pool-tls", "dcrd-wss", "dcrd-https"]


async def mine_two_jobs(pool, keys, **changes):
    async with mining(keys, **changes) as miner:
        first = await miner.job()
        answers = [await miner.submit(first)]
        await eventually(lambda: pool.accepted, "the first share")
        pool.share_work = 16
        pool.push_job()
        second = await miner.job(2)
        answers.append(await miner.submit(second))
        await eventually(lambda: len(pool.accepted) == 2, "the second share")
    expected = Verdict.SUBMITTED if isinstance(pool, QuantusNode) else Verdict.ACCEPTED
    assert [answer.verdict for answer in answers] == [expected] * 2
    assert second.clean
    assert second.algorithm.work_at(second.target) == pytest.approx(16, rel=0.01)
    assert not miner.states
    assert not pool.faults


@pytest.mark.parametrize("name", MOCKS)
async def test_shares_are_accepted(name):
    async with MOCKS[name](4) as pool:
        await mine_two_jobs(pool, pool.keys)


@pytest.mark.parametrize("name", ["quantus-node", *ENCRYPTED_TCP])
def test_on_uvloop_with_the_mock_on_a_thread(name):
    async def mine(pool):
        await mine_two_jobs(pool, pool.keys)
        async with mining(pool.keys, cert_sha256="0" * 64) as miner:
            assert pool.identity.pin in await miner.reason_for(PoolState.REFUSED)

    with running(MOCKS[name](4)) as pool:
        uvloop.run(mine(pool))


@pytest.mark.parametrize("name", ["quantus-pool", "dcrpool", "dcrd-wss"])
async def test_split_lines(name):
    async with MOCKS[name](4) as pool, FaultProxy(pool, split=True) as proxy:
        await mine_two_jobs(pool, proxy.keys)


@pytest.mark.parametrize("name", ["dcrpool", *ENCRYPTED_TCP])
async def test_a_socks_proxy_resolves_the_name_and_no_secret_is_logged(name, caplog):
    caplog.set_level(logging.DEBUG)
    async with MOCKS[name](4) as pool, SocksProxy(pool) as socks:
        proxy = Proxy("127.0.0.1", socks.port, socks.user, socks.password)
        await mine_two_jobs(pool, pool.keys, proxy=proxy, url=pool.url.replace("127.0.0.1", "localhost"))
    assert set(socks.destinations) == {("localhost", pool.port)}
    ours = " ".join(record.getMessage() for record in caplog.records if record.name != "websockets.server")
    assert "secret" not in ours
    assert "Basic" not in ours


@pytest.mark.parametrize(
    ("tls", "scheme", "advice"),
    [(True, "tcp", "wants stratum+ssl://"), (False, "ssl", "the pool's TLS port")],
)
async def test_a_scheme_that_does_not_suit_the_port_is_named(tls, scheme, advice):
    pool = Dcrpool(tls=tls)
    async with pool, mining(pool.keys, url=f"{scheme}://127.0.0.1:{pool.port}", cert_sha256="") as miner:
        await miner.reason_for(PoolState.DOWN, advice)


@pytest.mark.parametrize("name", ["quantus-node", *ENCRYPTED_TCP])
async def test_a_wrong_pin_sends_no_secret(name):
    async with MOCKS[name]() as pool, mining(pool.keys, cert_sha256="0" * 64) as miner:
        assert pool.identity.pin in await miner.reason_for(PoolState.REFUSED)
    assert not pool.logins


@pytest.mark.parametrize("name", ENCRYPTED_TCP)
async def test_tls_is_verified_unless_a_ca_is_given(name):
    async with MOCKS[name](4) as pool:
        async with mining(pool.keys, cert_sha256="") as miner:
            assert "cert_sha256 or ca_file" in await miner.reason_for(PoolState.REFUSED)
        assert not pool.logins
        await mine_two_jobs(pool, pool.keys, cert_sha256="", ca_certificate=pool.identity.pem)


@pytest.mark.parametrize("name", MOCKS)
async def test_a_refused_login_is_not_retried_soon(name):
    async with MOCKS[name]() as pool:
        pool.login_refusal = "No such address"
        async with mining(pool.keys) as miner:
            assert "refused the" in await miner.reason_for(PoolState.REFUSED)
    assert len(pool.logins) == 1


@pytest.mark.parametrize("name", ["quantus-node", "quantus-pool", "dcrpool", "dcrd-wss"])
async def test_a_share_of_a_lost_connection_is_stale(name):
    async with MOCKS[name]() as pool, mining(pool.keys) as miner:
        old = await miner.job()
        pool.hang_up()
        await miner.reason_for(PoolState.DOWN)
        await miner.job(2)
        assert (await miner.submit(old)).verdict is Verdict.STALE
    assert not pool.shares


@pytest.mark.parametrize("name", ["quantus-node", "quantus-pool", "dcrpool"])
async def test_a_repeated_job_voids_nothing(name):
    async with MOCKS[name]() as pool, mining(pool.keys) as miner:
        first = await miner.job()
        pool.repeat_job()
        again = await miner.job(2)
    assert (again.work, again.clean) == (first.work, False)


@pytest.mark.parametrize("name", ["quantus-pool", "dcrpool", "dcrd-wss", "dcrd-https"])
async def test_a_stall_is_noticed_with_no_share_in_flight(name):
    timing = {"ping_after_s": 0.25, "pong_s": 0.25}
    async with MOCKS[name]() as pool, FaultProxy(pool) as proxy, mining(proxy.keys, timing) as miner:
        # The reply to a share follows that to the first ping. A busy machine can end the connection first.
        jobs = 0
        while True:
            await miner.job(jobs + 1)
            miner.states[:], jobs = [], len(miner.jobs)
            answer = await miner.submit(miner.jobs[-1])
            if answer.verdict is Verdict.ACCEPTED and not miner.states:
                break
        proxy.stall()
        await miner.reason_for(PoolState.DOWN)
        proxy.resume()
        await miner.job(jobs + 1)


async def test_a_node_that_stops_answering_is_noticed():
    async with QuantusNode() as node, mining(node.keys, {"ping_after_s": 0.2, "pong_s": 0.5}) as miner:
        await miner.job()
        for client in node.clients:
            client.datagram_received = lambda *_: None
        await miner.reason_for(PoolState.DOWN, "does not answer")


@pytest.mark.parametrize(
    ("mock", "fault", "step"),
    [
        (QuantusPool, "answers_logins", "the reply to the login"),
        (QuantusPool, "sends_jobs", "a job after the login"),
        (QuantusNode, "sends_jobs", "may be syncing"),
        (Dcrpool, "sends_jobs", "a job after the login"),
        (EquihashPool, "answers_logins", "the reply to the login"),
        (Dcrd, "answers_logins", "the connection"),
    ],
)
async def test_each_handshake_step_has_a_deadline(mock, fault, step):
    async with mock() as pool:
        setattr(pool, fault, False)
        async with mining(pool.keys, {"handshake_s": 0.4}) as miner:
            await miner.reason_for(PoolState.DOWN, step)
    assert not miner.jobs


@pytest.mark.parametrize("name", ["quantus-node", "quantus-pool", "dcrpool", "dcrd-wss"])
@pytest.mark.parametrize("garbage", [b"a" * 70_000, b"\xff\x00\n" * 101], ids=len)
async def test_a_flood_of_garbage_costs_only_that_connection(name, garbage):
    async with MOCKS[name]() as pool, mining(pool.keys) as miner:
        await miner.job()
        pool.send_raw(garbage + b"    ")
        assert "internal" not in await miner.reason_for(PoolState.DOWN)
        await miner.job(2)

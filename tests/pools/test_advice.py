"""Each way of failing to reach a pool names the setting to check."""

import pytest

from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolState
from hashfleet_coordinator.pools.urls import Proxy
from tests.support.mocks.certificates import Identity
from tests.support.mocks.decred import Dcrd, Dcrpool
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.miner import mining
from tests.support.mocks.proxies import SocksProxy
from tests.support.mocks.quantus import QuantusPool
from tests.support.waiting import eventually

POOLS = {"quantus": QuantusPool, "decred": Dcrpool, "equihash-48-5": EquihashPool}


async def first_reason(keys, timeouts=(), **changes):
    async with mining(keys, timeouts, **changes) as miner:
        return (await eventually(lambda: miner.states, "a failure"))[0][1]


@pytest.mark.parametrize("mock", POOLS.values())
async def test_a_hang_up_at_the_login_names_user(mock):
    async with mock() as pool:
        pool.hangs_up_at_login = True
        assert "check user" in await first_reason(pool.keys)


async def test_a_login_that_is_ignored_or_dropped_before_its_first_job_counts_against_that_login_only():
    async with Dcrpool() as pool, mining(pool.keys, {"handshake_s": 0.5}) as miner:
        pool.answers_logins = False
        await miner.reason_for(PoolState.DOWN, "the reply to the login")
        assert miner.causes[-1] is DisconnectCause.LOGIN_FAILED
        pool.answers_logins, pool.welcome = True, lambda client: client.writer.close()
        await miner.reason_for(PoolState.DOWN, "at the login; check user")
        assert miner.causes[-1] is DisconnectCause.LOGIN_FAILED


@pytest.mark.parametrize("tls", [False, True])
async def test_a_full_pool_names_the_limit_on_connections(tls):
    async with Dcrpool(tls=tls) as pool, mining(pool.keys) as miner:
        await miner.job()
        pool.max_connections = 0
        pool.hang_up()
        reason = await miner.reason_for(PoolState.DOWN, "limit on connections")
    assert "stratum+" not in reason, "the scheme has worked, so it is not in doubt"
    assert DisconnectCause.TURNED_AWAY in miner.causes


@pytest.mark.parametrize(
    ("served", "typed"), [("wss", "ws"), ("https", "http"), ("ws", "wss"), ("http", "https")]
)
async def test_a_node_reached_with_the_wrong_scheme_names_the_right_one(served, typed):
    async with Dcrd(scheme=served) as node:
        # A real server answers a TLS hello with a plain HTTP error.
        if not node.identity:
            node.serve = answer_in_plain_http
        reason = await first_reason(node.keys, url=f"{typed}://127.0.0.1:{node.port}", cert_sha256="")
    assert f"use {served}://" in reason


async def answer_in_plain_http(reader, writer):
    await reader.read(4096)
    writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")


@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_a_wrong_ca_file_is_named(scheme):
    async with Dcrd(scheme=scheme) as node:
        reason = await first_reason(node.keys, cert_sha256="", ca_certificate=Identity().pem)
    assert "does not match ca_file" in reason


@pytest.mark.parametrize("mock", [Dcrpool, Dcrd, lambda: Dcrd(scheme="https")])
async def test_a_wrong_proxy_password_and_an_absent_proxy_are_told_apart(mock):
    async with mock() as pool:
        async with SocksProxy(pool) as socks:
            proxy = Proxy("127.0.0.1", socks.port, socks.user, "mistaken")
            assert f"{proxy} refused its user or password" in await first_reason(pool.keys, proxy=proxy)
        assert f"{proxy} cannot be reached" in await first_reason(pool.keys, proxy=proxy)


@pytest.mark.parametrize(("served", "typed"), [(a, b) for a in POOLS for b in POOLS if a != b])
async def test_a_pool_of_another_algorithm_names_the_algorithm(served, typed):
    async with POOLS[served]() as pool:
        reason = await first_reason({"algorithm": typed, "url": pool.url, "user": "u"}, {"handshake_s": 2})
    assert "algorithm" in reason


async def say_nothing(reader, _writer):
    await reader.read()


async def test_a_port_that_stays_silent_puts_tls_or_the_proxy_in_doubt():
    async with Dcrpool() as pool:
        pool.serve, brief = say_nothing, {"handshake_s": 0.2}
        reason = await first_reason(pool.keys, brief, url=f"stratum+ssl://127.0.0.1:{pool.port}")
        assert "use stratum+tcp://" in reason
        proxy = Proxy("127.0.0.1", pool.port, "", "")
        assert f"{proxy} is a SOCKS5 proxy" in await first_reason(pool.keys, brief, proxy=proxy)


async def test_a_node_and_a_pool_that_are_taken_for_each_other_name_the_right_scheme():
    async with Dcrpool() as pool, Dcrd(scheme="ws") as node:
        assert "use stratum+tcp://" in await first_reason(node.keys, url=f"ws://127.0.0.1:{pool.port}")
        node.serve = answer_in_plain_http
        assert "use wss://" in await first_reason(pool.keys, url=f"stratum+tcp://127.0.0.1:{node.port}")

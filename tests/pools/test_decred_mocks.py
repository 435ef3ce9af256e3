"""The mock dcrd and dcrpool answer as the real ones were seen to, also where our client never asks."""

import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager, closing
from itertools import count

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from hashfleet_kernels.decred import BLAKE3
from hashfleet_kernels.work import Proof
from tests.support.decred_vectors import by_case, decred
from tests.support.mocks.decred import Dcrd, Dcrpool, network_target
from tests.support.waiting import eventually

SUBSCRIBE = {"id": 1, "method": "mining.subscribe", "params": ["cpuminer/1.0.0"]}
AUTHORIZE = {"id": 2, "method": "mining.authorize", "params": ["rig1", "x"]}


def rpc(method, *params):
    return json.dumps({"jsonrpc": "1.0", "id": 1, "method": method, "params": params})


def with_nonce(data, target, *, meets=True):
    headers = (data[:140] + nonce.to_bytes(4) + data[144:] for nonce in count())
    return next(header for header in headers if (BLAKE3.pow_hash(Proof(header)) <= target) == meets)


async def post(node, body, login=(Dcrd.user, Dcrd.password)):
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    basic = b64encode(":".join(login).encode()).decode()
    with closing(writer):
        head = f"POST / HTTP/1.1\r\nAuthorization: Basic {basic}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write((head + body).encode())
        head, _, text = (await reader.read()).decode().partition("\r\n\r\n")
    status = int(head.split()[1])
    return status, json.loads(text) if status == 200 else text


async def test_dcrd_gives_every_recorded_refusal():
    statuses, bodies = (by_case("getwork_refusals_recorded", field) for field in ("http_status", "body"))
    async with Dcrd(scheme="http") as node:
        data, target = node.job.data, network_target(node.job)

        def submit(header, padding=bytes(12)):
            return post(node, rpc("getwork", (header + padding).hex()))

        block = with_nonce(data, target)
        node.push_job()
        # It is late, and its padding is wrong.
        assert (await submit(block, b"any padding!"))[1]["result"] is True
        not_hex = bodies["not hexadecimal"]["error"]["message"].split('"')[1]
        got = {
            "hash above target": await submit(with_nonce(data, target, meets=False)),
            "timestamp over two hours ahead": await submit(
                with_nonce(data[:136] + b"\xff" * 4 + data[140:], target)
            ),
            "180 bytes sent without padding": await submit(block, b""),
            "not hexadecimal": await post(node, rpc("getwork", not_hex)),
            "unknown merkle root": await submit(with_nonce(data[:36] + bytes(32) + data[68:], target)),
            "same block sent twice": await submit(block),
            "wrong password": await post(node, rpc("getwork"), (node.user, "wrong")),
            "limited user": await post(node, rpc("getwork"), node.limited_login),
            "notifywork over HTTP": await post(node, rpc("notifywork")),
        }
        assert await post(node, rpc("getblocktemplate")) == got["notifywork over HTTP"]
        for case in ("no mining address", "no peers"):
            node.trouble = tuple(bodies[case]["error"].values())
            got[case] = await post(node, rpc("getwork"))
    assert got == {case: (statuses[case], body) for case, body in bodies.items()}


async def test_a_socket_may_authenticate_and_is_sent_no_work_until_there_is_new():
    async with Dcrd(scheme="ws") as node, connect(f"{node.url}/ws", proxy=None) as socket:
        for request in (rpc("authenticate", node.user, node.password), rpc("notifywork")):
            await socket.send(request)
            assert json.loads(await socket.recv()) == {
                "jsonrpc": "1.0",
                "result": None,
                "error": None,
                "id": 1,
            }
        job = node.push_job()
        assert json.loads(await socket.recv())["params"] == [*node.work(job), "newparent"]


@pytest.mark.parametrize("first", [rpc("getwork"), rpc("authenticate", Dcrd.user, "wrong")])
async def test_a_socket_with_no_login_is_closed(first):
    async with Dcrd(scheme="ws") as node, connect(f"{node.url}/ws", proxy=None) as socket:
        await socket.send(first)
        with pytest.raises(ConnectionClosed):
            await socket.recv()


@asynccontextmanager
async def talking_to(pool):
    """Yields a function that sends requests, and returns all that is heard until the last one's reply."""

    async def ask(*requests):
        writer.writelines(json.dumps(request).encode() + b"\n" for request in requests)
        heard = []
        while line := await reader.readline():
            heard.append(json.loads(line))
            if "method" not in heard[-1] and heard[-1]["id"] == requests[-1]["id"]:
                return heard
        return [*heard, None]

    reader, writer = await asyncio.open_connection("127.0.0.1", pool.port)
    with closing(writer):
        yield ask


def unlimited_pool():
    pool = Dcrpool()
    pool.requests_a_second, pool.fixed_extranonce = 1000, bytes.fromhex("e022c3e3")
    return pool


async def test_dcrpool_gives_every_recorded_reply():
    requests, replies = (by_case("stratum_replies_recorded", field) for field in ("request", "reply"))
    pool, got = unlimited_pool(), {}
    pool.block_work = 2
    async with pool, talking_to(pool) as ask:
        job = pool.push_job()
        for case in (case for case in requests if case.startswith("user agent")):
            (got[case],) = await ask(requests[case])
        await ask(AUTHORIZE)
        await eventually(lambda: pool.clients[0].extranonces, "the first job")
        for case in ("unknown job", "extranonce subscribe"):
            *_, got[case] = await ask(requests[case])

        data = job.data[:144] + pool.fixed_extranonce + job.data[148:]
        block = with_nonce(data, min(network_target(job), pool.checked_target(job)))
        fields = [block[start : start + 4].hex() for start in (148, 136, 140)]
        submit = requests["block sent twice"] | {"params": ["rig" * 200, job.id, *fields]}
        *_, notify, reply = await ask(submit)
        assert (notify["method"], reply["result"]) == ("mining.notify", True)
        (got["block sent twice"],) = await ask(submit)

        case = "unknown method: connection closed"
        (got[case],) = await ask(requests[case])

    async with Dcrpool() as pool, talking_to(pool) as ask:
        case, filler = "seventh request in a burst", [requests["extranonce subscribe"]] * 4
        *_, got[case] = await ask(SUBSCRIBE, AUTHORIZE, *filler, requests[case])
    assert got == replies


async def test_dcrpool_shakes_hands_as_recorded():
    messages = decred("stratum_handshake_recorded")
    subscribe, subscribed, authorize, *rest, notify = (each["message"] for each in messages)
    job_id, previous, partial, _, _, version, *_ = notify["params"]
    pool = Dcrpool(share_work=5000)
    pool.fixed_extranonce = bytes.fromhex(subscribed["result"][1])
    pool.job_data = lambda: bytes.fromhex(version + previous + partial)
    async with pool, talking_to(pool) as ask:
        job = pool.push_job()
        heard = await ask(subscribe, authorize)
        await eventually(lambda: pool.clients[0].extranonces, "the first job")
        *heard, last, _ = heard + await ask({"id": 3, "method": "mining.extranonce.subscribe", "params": []})
    assert heard[:3] == [subscribed, *rest]
    assert json.dumps(last) == json.dumps(notify).replace(job_id, job.id)


async def test_dcrpool_sends_no_job_if_the_login_comes_first():
    async with unlimited_pool() as pool, talking_to(pool) as ask:
        heard = await ask(AUTHORIZE, SUBSCRIBE)
        pool.push_job()
        heard += await ask(SUBSCRIBE)
    assert [message["id"] for message in heard] == [2, 1, 1]


@pytest.mark.parametrize(
    "message", [SUBSCRIBE | {"id": "1"}, SUBSCRIBE | {"id": None}, {"id": 1, "result": True, "error": None}]
)
async def test_dcrpool_hangs_up(message):
    async with Dcrpool() as pool, talking_to(pool) as ask:
        assert await ask(message) == [None]

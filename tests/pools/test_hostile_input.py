"""Whatever a pool sends, parsers give sound jobs or name a failure. HASHFLEET_FUZZ_ROUNDS tries more."""

import copy
import os
from contextlib import suppress
from random import Random

import pytest

from hashfleet_coordinator.mining.pool_terms import Submission
from hashfleet_coordinator.pools.connection import PoolFailure, Throttled
from hashfleet_coordinator.pools.dialects import dcrd, quantus_node
from hashfleet_coordinator.pools.dialects.aion import AionStratum
from hashfleet_coordinator.pools.dialects.decred_pool import DecredStratum
from hashfleet_coordinator.pools.dialects.quantus_pool import QuantusPool
from hashfleet_coordinator.pools.dialects.zip301 import Zip301
from hashfleet_coordinator.pools.wire.messages import encode
from tests.support.mocks import decred, equihash, quantus
from tests.support.mocks.base import LineClient
from tests.support.mocks.miner import pool_config
from tests.support.mocks.script import Script

ROUNDS = int(os.environ.get("HASHFLEET_FUZZ_ROUNDS", 500))
ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 33, 2**64, 10**400, 1e-320, 1e308, float("inf"), float("nan")),
    *(
        "",
        "0",
        "00",
        "1",
        "zz",
        "\ud800",
        "\0",
        "9" * 5000,
        "00" * 32,
        "ff" * 32,
        "ff" * 64,
        "ab" * 31,
        "9_9",
    ),
    *([], [[]], [None] * 12, {}, {"code": [], "message": {}}, [21], "mining.notify", "client.reconnect"),
]
EXTRAS = [
    {"id": 3, "result": {"status": "OK"}, "error": [20, "words", None]},
    {"id": 7, "method": "client.get_version", "params": []},
    {"id": None, "method": "client.show_message", "params": ["words"]},
    {"id": None, "method": "client.reconnect", "params": ["pool.example", 3333, 1]},
]


def mutated(value, rng):
    if isinstance(value, list | dict) and value and rng.random() < 0.9:
        value = copy.copy(value)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = mutated(value[key], rng)
        return value
    return (
        value[: rng.randrange(len(value) + 1)]
        if type(value) is str and rng.random() < 0.3
        else rng.choice(ODD_VALUES)
    )


def assert_sound(job):
    assert 0 <= job.target < 1 << job.algorithm.hash_bits
    assert job.pool_job_id.isprintable()
    assert len(job.work.header) in (64, 96, 140, 180)
    assert job.work.extranonce.offset + job.work.extranonce.size <= len(job.work.header)


def good_messages(pool):
    messages, client = [], LineClient(None, pool.new_extranonce())
    client.send = lambda message: messages.append({**message, **as_lists(message)})
    if isinstance(pool, quantus.QuantusPool):
        pool.on_login(client, {"id": 1, "params": {"login": "", "pass": ""}})
    else:
        pool.on_mining_subscribe(client, {"id": 1, "params": ["cpuminer/1.0.0", None]})
        pool.reply(client, {"id": 2}, True)
        pool.send_extranonce(client)
    pool.send_job(client, pool.job)
    return messages + EXTRAS


def as_lists(message):
    return {key: list(value) for key, value in message.items() if isinstance(value, tuple)}


@pytest.mark.parametrize(
    ("dialect", "mock"),
    [
        (QuantusPool, quantus.QuantusPool),
        (DecredStratum, decred.Dcrpool),
        (DecredStratum, decred.OlderDecredPool),
        (Zip301, equihash.EquihashPool),
        (AionStratum, equihash.AionPool),
    ],
)
def test_conversations(dialect, mock):
    pool, rng, jobs = mock(), Random(1), 0
    good = good_messages(pool)
    for _ in range(ROUNDS):
        messages = mutated(good, rng)
        if not isinstance(messages, list):
            continue
        if rng.random() < 0.2:
            messages = rng.sample(messages, len(messages))
        script = Script(dialect, pool.algorithm.name)
        script.conversation._waiting[3] = script.conversation.judge
        with suppress(ValueError, PoolFailure, Throttled):
            script.hear(*messages)
        for job in script.jobs:
            assert_sound(job)
            encode(
                script.conversation.share_request(
                    Submission(job, job.work.proof(0, bytes(job.work.nonce.size)), 0)
                )
            )
        jobs += bool(script.jobs)
    assert ROUNDS / 10 < jobs < ROUNDS


def test_node_jobs():
    rng, node, jobs = Random(2), decred.Dcrd(), []
    config = pool_config(quantus.QuantusNode().keys, url="quic://localhost")
    body = encode({"NewJob": (fields := {"job_id": "27", "mining_hash": "ab" * 32, "difficulty": "4000000"})})
    for _ in range(ROUNDS):
        frame = bytearray(len(body).to_bytes(4) + body)
        frame[rng.randrange(len(frame))] = rng.randrange(256)
        with suppress(ValueError):
            jobs += [
                quantus_node.read_job(each.get("NewJob"), config) for each in quantus_node.take_frames(frame)
            ]
        with suppress(ValueError):
            jobs.append(quantus_node.read_job(mutated(fields, rng), config))
        with suppress(ValueError):
            pair = list(node.work(node.job))
            pair[index] = mutated(pair[index := rng.randrange(2)], rng)
            jobs.append(dcrd.read_job(*pair, None, 1))
    assert jobs
    for job in jobs:
        assert_sound(job)

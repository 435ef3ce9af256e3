"""What real pools do that a strict reading of the protocols would take for a failure."""

import pytest

from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolState, Verdict
from hashfleet_coordinator.pools.connection import PoolFailure
from hashfleet_coordinator.pools.dialects import quantus_pool
from hashfleet_coordinator.pools.dialects.decred_pool import DecredStratum
from hashfleet_coordinator.pools.dialects.zip301 import Zip301
from hashfleet_coordinator.pools.memory import JobAge
from hashfleet_coordinator.pools.session import REJECTS_TO_STOP
from hashfleet_coordinator.pools.wire.messages import encode, parse_message
from tests.support.mocks.decred import Dcrd, Dcrpool
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.miner import mining
from tests.support.mocks.quantus import QuantusNode, QuantusPool
from tests.support.mocks.script import Script
from tests.support.simulation.toy import toy_job
from tests.support.waiting import eventually

SUBSCRIBED = {"id": 1, "result": [None, "08000000"]}
TARGET = {"method": "mining.set_target", "params": ["00ff" + "00" * 30]}
NOTIFY = {"method": "mining.notify", "params": ["a", "04000000", *["00" * 32] * 3, "00" * 4, "00" * 4, True]}
QUANTUS_JOB = {"job_id": "a", "mining_hash": "ab" * 32, "extranonce": "01020304", "target": "ff" * 60}


def logged_in_script():
    script = Script(Zip301, "equihash-200-9")
    script.hear(SUBSCRIBED, {"id": 2, "result": True})
    return script


@pytest.mark.parametrize(
    "reply",
    [
        {"id": 2, "result": None, "error": None},
        {"id": 2},
        {"id": "2", "result": "OK"},
        {"id": 2.0, "result": 1, "error": False},
        {"id": 2, "result": {"status": "OK"}, "error": [0, "", None]},
        {"id": None, "result": True, "method": ""},
        {"id": 999, "result": "true", "error": {}},
    ],
    ids=str,
)
def test_each_way_of_accepting_a_login_leads_to_mining(reply):
    script = Script(Zip301, "equihash-200-9")
    script.hear(SUBSCRIBED, reply, TARGET, NOTIFY)
    assert len(script.jobs) == 1


@pytest.mark.parametrize(
    ("reply", "state", "cause"),
    [
        ({"id": 2, "result": False}, PoolState.REFUSED, DisconnectCause.LOGIN_FAILED),
        ({"id": None, "error": "Invalid address"}, PoolState.REFUSED, DisconnectCause.LOGIN_FAILED),
        ({"id": 2, "error": [20, "Server busy, try again later"]}, PoolState.DOWN, DisconnectCause.FAULT),
        ({"id": 2, "error": [20, "Too many connections"]}, PoolState.DOWN, DisconnectCause.TURNED_AWAY),
    ],
)
def test_only_a_lasting_refusal_of_the_login_is_retried_slowly(reply, state, cause):
    with pytest.raises(PoolFailure) as caught:
        Script(Zip301, "equihash-200-9").hear(SUBSCRIBED, reply)
    assert (caught.value.state, caught.value.cause) == (state, cause)


@pytest.mark.parametrize(
    ("reply", "verdict", "reason"),
    [
        ({"result": None, "error": None}, "accepted", ""),
        ({"result": {"status": "ok"}}, "accepted", ""),
        ({"result": {"status": "OK-STALE"}}, "stale", "OK-STALE"),
        ({"result": False, "reject-reason": "Stale"}, "stale", "Stale"),
        ({"result": None, "reject-reason": "Above target"}, "rejected", "Above target"),
        ({"error": ["21", "too late"]}, "stale", "too late"),
        ({"error": {"code": 21}}, "stale", "error 21"),
        ({"error": {"msg": "JobNotFound"}}, "stale", "JobNotFound"),
        ({"error": 23}, "rejected", "error 23"),
        ({"result": False, "error": True}, "rejected", "error without a text"),
        ({"result": False}, "rejected", "the pool gave no reason"),
    ],
)
def test_verdicts_and_reasons_are_read_wherever_pools_put_them(reply, verdict, reason):
    answer = parse_message(encode({"id": 4, **reply})).as_answer()
    assert (answer.verdict, answer.reason) == (verdict, reason)


@pytest.mark.parametrize("params", [[4], ["4"], ["4.0"], ["4e0"], 4])
def test_a_difficulty_may_be_text_and_a_difficulty_of_0_is_ignored(params):
    script = logged_in_script()
    script.hear(*({"method": "mining.set_difficulty", "params": each} for each in (params, [0])), NOTIFY)
    assert script.jobs[0].target == (2**243 - 1) // 4


def test_a_job_may_have_a_numeric_id_prefixed_hex_and_a_numeric_flag():
    script = logged_in_script()
    script.hear(TARGET, NOTIFY, NOTIFY | {"params": [7, "0x04000000", *NOTIFY["params"][2:7], 1]})
    usual, odd = script.jobs
    assert (odd.pool_job_id, odd.work, odd.clean) == ("7", usual.work, True)


def test_an_empty_message_is_not_taken_for_a_reply_and_an_extranonce_may_be_null():
    script = Script(Zip301, "equihash-200-9")
    script.hear({"id": 0}, {"id": 1, "result": [None, None]}, {"id": 2, "result": True}, TARGET, NOTIFY)
    assert script.jobs[0].work.extranonce.size == 32


def test_a_quantus_job_may_come_unwrapped_after_an_empty_login_reply():
    script = Script(quantus_pool.QuantusPool, "quantus")
    job = QUANTUS_JOB | {"job_id": 7, "target": None, "difficulty": "1024"}
    script.hear({"id": 1, "result": None, "error": None}, {"method": "job", "params": job})
    assert [(job.pool_job_id, job.algorithm.work_at(job.target)) for job in script.jobs] == [("7", 1024)]


@pytest.mark.parametrize(
    ("dialect", "algorithm"),
    [(Zip301, "equihash-200-9"), (DecredStratum, "decred"), (quantus_pool.QuantusPool, "quantus")],
)
def test_a_ping_is_answered_with_its_own_id(dialect, algorithm):
    script = Script(dialect, algorithm)
    script.hear({"id": "17", "method": "mining.ping", "params": []})
    assert script.sent[-1] == {"id": "17", "result": "pong", "error": None}


@pytest.mark.parametrize("mock", [QuantusPool, Dcrpool, Dcrd])
async def test_a_stray_line_costs_nothing(mock):
    async with mock() as pool, mining(pool.keys) as miner:
        await miner.job()
        for line in (b"Welcome!\n", b"[" * 50_000 + b"\n", b"{}\n", b"17\n"):
            pool.send_raw(line)
        pool.push_job()
        assert (await miner.submit(await miner.job(2))).verdict is Verdict.ACCEPTED
    assert not miner.states


@pytest.mark.parametrize(
    ("error", "is_logged_out"),
    [
        ([24, "unauthorized worker"], True),
        ([25, "not subscribed"], True),
        ([24, None], True),
        ({"code": -1, "message": "Session expired"}, True),
        ([25, "Invalid solution"], False),
        ([24, "Invalid extranonce2 size"], False),
        ([20, "Not supported."], False),
    ],
)
def test_the_signs_of_a_forgotten_login(error, is_logged_out):
    assert parse_message(encode({"id": None, "error": error})).means_logged_out is is_logged_out


async def test_a_keepalive_that_finds_the_login_forgotten_leads_to_a_new_one():
    timeouts = {"ping_after_s": 0.02, "retry_s": (80, 80)}
    async with QuantusPool() as pool, mining(pool.keys, timeouts) as miner:
        await miner.job()
        pool.forget_logins()
        assert (await miner.submit(await miner.job(2))).verdict is Verdict.ACCEPTED
    assert miner.causes == [DisconnectCause.RENEWAL]


async def test_a_pool_that_forgets_the_login_at_every_share_is_given_up():
    async with Dcrpool() as pool, mining(pool.keys) as miner:
        for number in range(1, REJECTS_TO_STOP + 1):
            job = await miner.job(number)
            pool.forget_logins()
            assert (await miner.submit(job)).reason == "unauthorized worker"
        await miner.reason_for(PoolState.REFUSED, "unauthorized worker")


@pytest.mark.parametrize("mock", [QuantusPool, Dcrpool, EquihashPool])
async def test_a_redirect_is_followed_at_once(mock):
    async with mock() as pool, mining(pool.keys, {"retry_s": (80, 80)}) as miner:
        for number in range(1, 5):
            await miner.job(number)
            pool.notify_all("client.reconnect")
        await miner.job(5)
    assert miner.causes == [DisconnectCause.RENEWAL] * 4


async def test_closing_an_idle_connection_is_reported_as_a_hang_up():
    pool = EquihashPool()
    pool.share_limit_s = 0.2
    async with pool, mining(pool.keys) as miner:
        await miner.job(2)
    assert DisconnectCause.HANG_UP in miner.causes


@pytest.mark.parametrize("mock", [QuantusPool, Dcrpool, EquihashPool, Dcrd, QuantusNode])
async def test_hanging_up_does_not_make_a_job_young_again(mock):
    async with mock() as pool, mining(pool.keys, max_job_age_s=0.5) as miner:
        job_arrived = miner.job_arrived
        miner.job_arrived = lambda job: (job_arrived(job), pool.hang_up())
        await miner.reason_for(PoolState.DOWN, "max_job_age")
        miner.job_arrived, jobs = job_arrived, len(miner.jobs)
        await eventually(lambda: pool.clients, "another login")
        fresh = pool.push_job()
        assert fresh.data[4:32] in (await miner.job(jobs + 1)).work.header


def test_a_job_is_known_again_under_another_id_or_with_a_later_time():
    first = JobAge.of(toy_job(1, pool_extranonce=b"ab"), [], now=5)
    renumbered = JobAge("other", first.header, first.header_without_time, 5)
    assert JobAge.of(toy_job(1, pool_extranonce=b"cd"), [renumbered], now=9).first_seen == 5
    assert JobAge.of(toy_job(1, time=2000), [first], now=9).first_seen == 5
    assert JobAge.of(toy_job(1, time=2000), [renumbered], now=9).first_seen == 9
    assert JobAge.of(toy_job(2), [first], now=9).first_seen == 9


async def test_the_last_named_set_holds_for_a_job_that_names_none():
    pool = EquihashPool(algorithm="equihash-200-9")
    pool.personalization = b"BgoldPoW"
    async with pool, mining(pool.keys, algorithm="equihash-144-5") as miner:
        await miner.job()
        pool.repeat_job_without_its_set()
        await miner.job(2)
    assert {(job.algorithm.name, job.work.personalization) for job in miner.jobs} == {
        ("equihash-200-9", b"BgoldPoW")
    }


@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_an_invalid_template_is_tried_again_soon(scheme):
    node = Dcrd(scheme=scheme)
    node.trouble = (-32603, "Failed to create new block template: invalid template")
    async with node, mining(node.keys) as miner:
        await miner.reason_for(PoolState.DOWN, "invalid template")
        node.trouble = None
        await miner.job()

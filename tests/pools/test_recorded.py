"""The exchanges recorded from real pools and nodes."""

import json

import pytest

from hashfleet_coordinator.mining.pool_terms import PoolState, Submission, Verdict
from hashfleet_coordinator.pools.connection import Refusal, Throttled
from hashfleet_coordinator.pools.dialects.dcrd import read_job
from hashfleet_coordinator.pools.dialects.decred_pool import DecredStratum
from hashfleet_coordinator.pools.dialects.quantus_pool import QuantusPool
from hashfleet_coordinator.pools.dialects.zip301 import Zip301
from hashfleet_coordinator.pools.wire.messages import parse_message
from hashfleet_kernels.decred import BLAKE256
from hashfleet_kernels.quantus import target_for_difficulty
from tests.support.decred_vectors import by_case, decred
from tests.support.mocks.decred import Dcrd
from tests.support.mocks.miner import mining
from tests.support.mocks.script import Script
from tests.support.requirements import load_vectors

AUTHORIZED = {"id": 2, "result": True}


def judge(script, reply):
    return script.conversation.judge(parse_message(json.dumps(reply))).verdict


def submit(script, proof):
    job = script.jobs[-1]
    pow_hash = job.algorithm.pow_hash(proof)
    return script.conversation.share_request(Submission(job, proof, pow_hash))[1], pow_hash <= job.target


def found(work, header):
    rolled = work.with_time(work.time.read(header))
    return rolled.proof(int.from_bytes(work.extranonce.read(header)), work.nonce.read(header))


def test_luckypool():
    groups = load_vectors("quantus")["groups"]
    (login,), (notice,) = groups["pool_login_reply"]["cases"], groups["pool_job_notification"]["cases"]
    script = Script(QuantusPool, "quantus")
    script.hear(login, notice)
    for job, sent in zip(script.jobs, (login["result"]["job"], notice["params"]["job"]), strict=True):
        assert job.work.header[: job.work.extranonce.offset].hex() == sent["mining_hash"] + sent["extranonce"]
        assert job.target == target_for_difficulty(sent["difficulty"])


def test_dcrpool_handshake():
    messages = decred("stratum_handshake_recorded")
    script = Script(DecredStratum, "decred", network="simnet", user_agent="cpuminer/1.0.0")
    script.hear(*(each["message"] for each in messages if each["from"] == "pool"))
    assert script.sent == [each["message"] for each in messages if each["from"] == "client"]
    assert [job.target for job in script.jobs] == [(2**255 - 1) // 2500]
    assert script.conversation.ping


def test_dcrpool_shares():
    for case in decred("stratum_recorded") + decred("stratum_mainnet_constructed"):
        script = Script(DecredStratum, "decred", network=case["network"])
        difficulty = {"method": "mining.set_difficulty", "params": [case["difficulty"]]}
        script.hear({"id": 1, "result": [[], case["extranonce1"], 4]}, AUTHORIZED, difficulty, case["notify"])
        proof = found(script.jobs[-1].work, bytes.fromhex(case["header"]))
        assert proof.header.hex() == case["header"]
        assert submit(script, proof) == (case["submit"]["params"], case["meets_share"])
        if "reply" in case:
            assert judge(script, case["reply"]) is (
                Verdict.ACCEPTED if case["meets_share"] else Verdict.REJECTED
            )


def test_dcrpool_refusals():
    replies = by_case("stratum_replies_recorded", "reply")
    script = Script(DecredStratum, "decred")
    assert judge(script, replies["block sent twice"]) is Verdict.REJECTED
    assert judge(script, replies["unknown job"]) is Verdict.STALE
    with pytest.raises(Throttled):
        judge(script, replies["seventh request in a burst"])
    with pytest.raises(Refusal, match="is unsupported"):
        script.hear(replies["user agent example/1.0.0"])


def test_the_older_decred_job():
    (case,) = decred("legacy_stratum_job")
    script = Script(DecredStratum, "decred-blake256")
    script.hear(case["subscribe_reply"], AUTHORIZED, case["notify"])
    work = script.jobs[-1].work
    assert work.header[:144].hex() == case["header_0_143"]
    params, _ = submit(script, work.proof(0xAB, bytes([1, 2, 3, 4])))
    assert params[2:] == ["00000000000000abe3014335", case["notify"]["params"][7], "04030201"]


def replaying_node(work, reply):
    node, submitted = Dcrd(), []

    def answer(_client, _login, request):
        if request["params"]:
            submitted.extend(request["params"])
        recorded = (
            reply if request["params"] else work if request["method"] == "getwork" else {"result": None}
        )
        return recorded | {"id": request["id"]}

    node.answer = answer
    return node, submitted


async def test_dcrd_work():
    for case in decred("getwork_recorded"):
        node, submitted = replaying_node(case["message"], case["reply"])
        async with node, mining(node.keys) as miner:
            job = await miner.job()
            proof = found(job.work, bytes.fromhex(case["header"]))
            assert job.algorithm.pow_hash(proof) == int(case["pow_hash"], 16) <= job.target
            assert (await miner.client.submit(Submission(job, proof, 0))).verdict is Verdict.ACCEPTED
        assert submitted == [case["submitted_data"]]


def test_dcrd_work_of_the_blake256_era():
    (notified,) = decred("blake256_testnet_work_notification")
    (solved,) = decred("blake256_mainnet_getwork_submission")
    data, target, _ = notified["message"]["params"]
    for case, job in (
        (notified, read_job(data, target, None, 60)),
        (solved, read_job(solved["submitted_data"], target, None, 60)),
    ):
        assert (job.algorithm, job.work.header.hex()) == (BLAKE256, case["header"])
        assert job.target == 0x06843B << 200


async def test_dcrd_refusals():
    bodies = by_case("getwork_refusals_recorded", "body")
    states = {"limited user": "refused", "no mining address": "refused", "no peers": "no-peers"}
    for case, state in states.items():
        node, _ = replaying_node(bodies[case], None)
        async with node, mining(node.keys) as miner:
            await miner.reason_for(PoolState(state), bodies[case]["error"]["message"])
    for case in ("hash above target", "not hexadecimal", "180 bytes sent without padding"):
        node, _ = replaying_node(decred("getwork_recorded")[0]["message"], bodies[case])
        async with node, mining(node.keys) as miner:
            assert (await miner.submit(await miner.job())).verdict is Verdict.REJECTED


def test_s_nomp():
    messages = load_vectors("equihash")["transcripts"][0]["messages"]
    miner, pool = ([each["message"] for each in messages if each["from"] == who] for who in ("miner", "pool"))
    script = Script(
        Zip301, "equihash-200-9", user="addr.rig1", user_agent="miner/1.0", extranonce_subscribe=True
    )
    script.hear(*pool[:5])
    assert script.sent == miner[:3]
    (job,), params = script.jobs, miner[3]["params"]
    assert submit(script, job.work.proof(int(params[3], 16), b"", bytes.fromhex(params[4][6:]))) == (
        params,
        True,
    )
    verdicts = ["accepted", "rejected", "rejected", "rejected", "stale", "rejected", "rejected"]
    assert [judge(script, reply) for reply in pool[5:]] == verdicts

"""A real agent and real workers on the CPU, against a stand-in coordinator."""

import json
from itertools import pairwise

from hashfleet_kernels.decred import BLAKE3
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.waiting import eventually


def launches(tmp_path):
    files = (tmp_path / "launches").iterdir()
    return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]


async def join(coordinator, start_agent, algorithm="decred", **job):
    agent = start_agent()
    await coordinator.state("WAITING")
    work = await coordinator.post_job(algorithm, **job)
    await coordinator.assign()
    return agent, work


async def test_a_lease_is_searched_once_across_jobs_and_every_hit_is_returned(
    coordinator, start_agent, workers, tmp_path
):
    agent, work = await join(coordinator, start_agent, share_work=2**21)
    status = await coordinator.status_where(lambda status: status.algorithm, "the worker to load")
    assert status.rate > 0
    assert not launches(tmp_path)
    await coordinator.assign(
        report_target={"number": 9, "algorithm": "decred", "target": coordinator.target(2**19)}
    )
    await coordinator.grant(1000, 1001, worker_id=status.worker_id ^ 1)
    await coordinator.grant(40, 41)
    for sequence in (1, 2, 3, 4):
        await eventually(lambda s=sequence: any(it.job.sequence == s for it in coordinator.shares), "a share")
        if sequence < 4:
            await coordinator.post_job(work=work, share_work=2**21)
    await eventually(
        lambda: any(work.time.read(work.header) != it.time for it in coordinator.shares), "time to roll"
    )
    await agent.stop()

    ranges = launches(tmp_path)
    assert ranges[0]["first"] == 40 << 32
    assert all(one["first"] + one["count"] == after["first"] for one, after in pairwise(ranges))
    assert {each["header"] for each in ranges} == {work.header.hex()}
    assert coordinator.total("work") == sum(each["count"] for each in ranges)
    assert 0 < coordinator.total("superseded_work") < coordinator.total("work")
    assert sum(len(tally.job_switch_s) for status in coordinator.statuses for tally in status.tallies) == 3
    for share in coordinator.shares:
        pow_hash = BLAKE3.pow_hash(
            work.with_time(share.time).proof(int.from_bytes(share.extranonce), share.nonce)
        )
        assert pow_hash <= BLAKE3.target_for(2**19)
        assert share.report_target_number == 9
        assert share.claim.hash == (pow_hash.to_bytes(32) if pow_hash <= BLAKE3.target_for(2**21) else b"")
    expected_hits = coordinator.total("work") / 2**19
    assert abs(len(coordinator.shares) - expected_hits) < 6 * expected_hits**0.5
    assert not workers()


async def test_idling_keeps_the_worker_and_pausing_ends_it(coordinator, start_agent, workers):
    _, work = await join(coordinator, start_agent)
    worker_id = (await coordinator.set_mining()).worker_id

    await coordinator.post_job(max_age_s=0.2)
    status = await coordinator.status_where(
        lambda status: "no job for over" in status.reason, "the job to expire"
    )
    assert status.worker_id == worker_id

    await coordinator.post_job(work=work, space=8)
    await coordinator.status_where(lambda status: "lease" in status.reason, "a wait for a lease")
    await coordinator.grant(0, 9, space=8)
    await coordinator.state("MINING")
    await coordinator.status_where(lambda status: status.finished_lease == 1, "the old lease to be dropped")

    await coordinator.assign(connection=0, paused=True, idle_reason="paused by ops")
    status = await coordinator.status_where(lambda status: not status.worker_id, "the worker to end")
    assert status.reason == "paused by ops"
    assert not workers()
    assert not coordinator.events


async def test_settings_reload_the_worker_and_refusals_are_reported(coordinator, start_agent):
    await join(coordinator, start_agent)
    first = await coordinator.set_mining()
    knobs = {"nonces_per_thread": 64, "group_size": 33, "of_another_algorithm": 1}
    await coordinator.assign(settings=Settings(backend="cuda", launch_ms=20, knobs=knobs))
    revision = coordinator.revision
    await eventually(lambda: coordinator.details["cpu"].applied_revision == revision, "the settings")

    assert coordinator.latest["cpu"].worker_id not in (0, first.worker_id)
    statuses = {status.key: status for status in coordinator.details["cpu"].settings}
    assert set(statuses) == {"backend", "launch_ms", "knobs.group_size", "knobs.nonces_per_thread"}
    assert (statuses["knobs.nonces_per_thread"].applied, statuses["knobs.nonces_per_thread"].refusal) == (
        "64",
        "",
    )
    assert "cannot be 33" in statuses["knobs.group_size"].refusal
    assert statuses["backend"].applied == "opencl"
    assert "cuda does not see this device" in statuses["backend"].refusal

    await coordinator.post_job("decred-blake256", space=8)
    await coordinator.loaded()
    await coordinator.grant(0, 9, space=8)
    await eventually(lambda: coordinator.shares[-1:] and coordinator.shares[-1].job.sequence == 2, "a share")
    assert "self-test" in coordinator.details["cpu"].worker_log[-1]
    assert not coordinator.events


async def test_pool_shares_are_resent_until_acknowledged(coordinator, start_agent):
    await join(coordinator, start_agent, share_work=1)
    worker_id = (await coordinator.set_mining()).worker_id
    await eventually(lambda: len(coordinator.shares) >= 3, "pool shares")
    acknowledged, *others = [share.id for share in coordinator.shares]
    await coordinator.send(acknowledged_shares=[acknowledged])
    await coordinator.assign()
    await eventually(
        lambda: coordinator.details["cpu"].applied_revision == coordinator.revision, "the revision"
    )
    key = coordinator.metadata["hashfleet-agent-key"]

    await coordinator.stop()
    coordinator.shares.clear()
    await coordinator.start(coordinator.address.port)
    await eventually(lambda: {share.id for share in coordinator.shares} >= set(others), "the resent shares")
    assert acknowledged not in {share.id for share in coordinator.shares}
    status = await coordinator.state("WAITING")
    assert (status.worker_id, status.algorithm, status.finished_lease) == (worker_id, "decred", 0)
    assert coordinator.metadata["hashfleet-agent-key"] == key

    await coordinator.post_job()
    await coordinator.loaded()
    await coordinator.status_where(lambda status: "lease" in status.reason, "the old lease to be forgotten")
    await coordinator.grant(500, 500)
    await eventually(
        lambda: int.from_bytes(coordinator.shares[-1].extranonce) == 500, "a share of the new lease"
    )

    await coordinator.assign()
    await eventually(
        lambda: coordinator.details["cpu"].applied_revision == coordinator.revision, "the settings"
    )
    await coordinator.stop()
    await coordinator.start(coordinator.address.port)
    await coordinator.state("WAITING")
    await coordinator.post_job()
    await coordinator.assign(restart_count=1)
    assert (await coordinator.loaded(other_than=worker_id)).worker_id != worker_id, "a restart was lost"


async def test_a_gpu_races_then_mines_in_long_launches_that_a_new_job_cuts_short(
    coordinator, start_agent, set_cards, tmp_path, monkeypatch
):
    card = "0000:01:00.0"
    monkeypatch.setattr("hashfleet_agent.measuring.race.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("hashfleet_agent.measuring.race._TIMING_S", 0.02)
    monkeypatch.setattr("hashfleet_agent.measuring.race._WARM_UP_S", 0.01)
    set_cards({card: "gpu"})
    agent = start_agent(devices=card)
    await coordinator.state("WAITING", card)
    work = await coordinator.post_job()
    await coordinator.assign(card)
    await coordinator.set_mining(card)
    detail = coordinator.details[card]
    best = max(detail.race.entries, key=lambda entry: entry.rate)
    assert (detail.knobs, detail.launch_ms) == (best.knobs, 200)
    assert len({entry.knobs["group_size"] for entry in detail.race.entries}) > 1

    # With no hits to end them, only a new job can cut launches short.
    no_hits = {"number": 6, "algorithm": "decred", "target": coordinator.target(2**60)}
    await coordinator.assign(card, report_target=no_hits)
    for _ in range(2):
        lines = len(launches(tmp_path))
        await eventually(lambda lines=lines: len(launches(tmp_path)) > lines + 3, "more launches")
        await coordinator.post_job(work=work, clean=False)
    await agent.stop()
    ranges = launches(tmp_path)
    assert any(each["count"] == 0 for each in ranges[:-2])
    assert all(one["first"] + one["count"] <= after["first"] for one, after in pairwise(ranges))
    assert coordinator.total("work", card) == sum(each["count"] for each in ranges)

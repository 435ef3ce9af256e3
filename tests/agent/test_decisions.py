"""The pieces that decide without any I/O."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.supervision.fallbacks import FallbackChain, KernelRequest
from hashfleet_agent.supervision.intent import Halt, decide
from hashfleet_agent.supervision.jobs import Dispatch
from hashfleet_agent.supervision.restarts import FallbackTimer, RestartPolicy
from hashfleet_agent.timeouts import Timeouts
from hashfleet_agent.worker.health import Health
from hashfleet_agent.worker.leases import LeaseCursor
from hashfleet_agent.worker.messages import Job, JobKey, Lease, TargetedJob, VerifiedHit
from hashfleet_agent.worker.meter import Meter
from hashfleet_agent.worker.pacing import Pacer
from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.decred import BLAKE3
from hashfleet_kernels.search.plan import LaunchResult
from hashfleet_proto.v1 import agent_pb2, device_pb2

JOB = Job(JobKey(1, 1, 1), "pool", "decred", BLAKE3.sample_work(Random(0)), 100, 1, 0.0, 60.0, 1)
ASSIGNMENT = agent_pb2.Assignment(connection=1, report_target={"algorithm": "decred", "target": b"\1"})


@pytest.mark.parametrize("seed", range(20))
def test_the_cursor_gives_each_position_of_a_kept_lease_once(seed):
    rng, cursor = Random(seed), LeaseCursor(4)
    leases, given, space = [], Counter(), 0
    for _ in range(300):
        if rng.random() < 0.1:
            space += rng.random() < 0.2
            leases.append(
                Lease(len(leases) + 1, space, 10 * len(leases), 10 * len(leases) + rng.randint(1, 10))
            )
            cursor.add(leases[-1])
            cursor.add(rng.choice(leases))
        assert cursor.offer(space + 1) is None
        if offered := cursor.offer(space):
            first, count = offered[0], rng.randint(1, offered[1])
            assert leases[first // 40].space == space
            assert leases[first // 40].id == cursor.finished + 1
            given.update(range(first, first + count))
            cursor.advance(count)
    assert set(given.values()) == {1}
    assert set(given) <= {each for lease in leases for each in range(4 * lease.first, 4 * lease.end)}
    used_up = [lease for lease in leases if lease.space == space and lease.id <= cursor.finished]
    assert all(each in given for lease in used_up for each in range(4 * lease.first, 4 * lease.end))


def test_failures_back_off_then_quarantine_until_a_worker_lasts():
    backoff = RestartPolicy(Timeouts())
    assert [backoff.note_failure(0, lasted_s=5, is_fault=True) for _ in range(6)] == [1, 2, 4, 8, 600, 600]
    assert backoff.is_waiting(599)
    assert not backoff.is_waiting(600)
    assert backoff.note_failure(2000, lasted_s=700, is_fault=True) == 1


def test_lack_of_memory_never_quarantines():
    backoff = RestartPolicy(Timeouts())
    assert max(backoff.note_failure(0, lasted_s=1, is_fault=False) for _ in range(20)) == 30


def test_a_fallback_is_left_after_ever_longer_waits_until_the_first_choice_works():
    timer = FallbackTimer(Timeouts(first_fallback_s=10, longest_fallback_s=30))
    assert [now for now in range(100) if timer.is_due(now, is_on_fallback=True)] == [10, 31, 62, 93]
    assert not any(timer.is_due(now, is_on_fallback=False) for now in range(100, 200))
    assert [now for now in range(200, 220) if timer.is_due(now, is_on_fallback=True)] == [210]


def test_a_device_gives_up_its_knobs_and_then_its_backend():
    fallbacks = FallbackChain(
        KernelRequest(BLAKE3, "cuda", {"group_size": 1024}, (Language.CUDA, Language.OPENCL))
    )
    assert fallbacks.fall_back("too many threads")
    assert (fallbacks.current.backend, fallbacks.current.knobs) == ("cuda", {})
    backend, knob = fallbacks.statuses({"group_size": 256}, "")
    assert (backend.refusal, knob.applied, knob.refusal) == ("", "256", "too many threads")

    assert fallbacks.fall_back("sm_61 is too old")
    backend, knob = fallbacks.statuses({"group_size": 1024}, "")
    assert (backend.applied, backend.refusal, knob.refusal) == ("opencl", "sm_61 is too old", "")
    assert fallbacks.backend_reason == "cuda failed: sm_61 is too old"

    assert fallbacks.fall_back("no")
    assert not fallbacks.fall_back("no")
    assert fallbacks.current.backend == "cuda"


@pytest.mark.parametrize(
    ("assignment", "job", "reason"),
    [
        (None, None, "no link"),
        (agent_pb2.Assignment(idle_reason="every pool is down"), None, "every pool is down"),
        (ASSIGNMENT, replace(JOB, expires_at=1.0), "no job for over 1 s"),
        (ASSIGNMENT, replace(JOB, algorithm="novel"), "upgrade the agent"),
        (ASSIGNMENT, replace(JOB, algorithm="quantus"), "report target"),
    ],
)
def test_a_device_waits_loaded_and_says_why(assignment, job, reason):
    intent = decide(None, "no link", assignment, job, now=10)
    assert (intent.state, intent.targeted, intent.frees_memory) == (
        device_pb2.DEVICE_STATE_WAITING,
        None,
        False,
    )
    assert reason in intent.reason


@pytest.mark.parametrize("frees_memory", [True, False])
def test_the_host_can_stop_a_device_that_has_work(frees_memory):
    assert decide(None, "", ASSIGNMENT, JOB, now=10).targeted == TargetedJob(JOB, 0, 1)
    intent = decide(Halt(device_pb2.DEVICE_STATE_COOLING, "hot", frees_memory), "", ASSIGNMENT, JOB, now=10)
    assert (intent.reason, intent.targeted, intent.algorithm, intent.frees_memory) == (
        "hot",
        None,
        None,
        frees_memory,
    )


def test_a_clean_job_voids_earlier_ones_even_when_it_is_itself_replaced():
    dispatch, jobs = Dispatch(), []
    for sequence, clean in enumerate((True, False, True, False), 1):
        dispatch.post(agent_pb2.Job(key={"connection": 1, "sequence": sequence}, clean=clean), now=0)
        jobs.append(dispatch.newest(1))
    assert [jobs[3].voids(job) for job in jobs] == [True, True, False, False]
    assert not jobs[1].voids(jobs[0])


@pytest.mark.parametrize("percent", [10, 50, 100])
def test_the_pacer_holds_a_duty_cycle(percent):
    pacer, now = Pacer(), 0.0
    for _ in range(1000):
        now += pacer.rest_s(percent, now) + 1e-9
        assert pacer.rest_s(percent, now) == 0
        now += 0.008
        pacer.note_launch(0.008, now)
    assert 8 / now == pytest.approx(percent / 100, rel=0.01)


def test_launches_are_long_unless_a_profile_a_duty_cycle_or_rapid_jobs_shorten_them():
    pacer = Pacer(default_launch_ms=150)
    pacer.note_new_job(now=0)
    assert [pacer.launch_ms(asked, duty, 0) for asked, duty in ((None, 100), (None, 90))] == [150, 50]
    assert [pacer.launch_ms(asked, 90, 0) for asked in (4, 500)] == [4, 500]
    pacer.note_new_job(now=0.1)
    assert [pacer.launch_ms(None, 100, now) for now in (0.2, 1)] == [12, 150]


def test_a_rest_ends_when_the_duty_cycle_rises():
    pacer = Pacer()
    pacer.note_launch(1, now=1)
    assert pacer.rest_s(1, now=2) == 98
    assert pacer.rest_s(100, now=2) == 0


def test_the_meter_counts_what_a_job_change_costs():
    meter, launch = Meter(), LaunchResult([], 800, 800, device_s=8)
    meter.note_job(JOB, now=1)
    meter.note_mining(now=100)
    successor = replace(JOB, key=JobKey(1, 1, 2), arrived_at=106.0, expires_at=math.inf)
    meter.note_job(successor, now=107)
    for job, ended_at in ((JOB, 108), (JOB, 116), (successor, 124), (successor, 132)):
        meter.note_launch(job, launch, ended_at)
    tally = meter.take()
    assert (tally.work, tally.superseded_work, tally.job_switch_s, tally.mining_s) == (3200, 1000, [10], 32)


def test_the_time_that_a_launch_takes_to_stop_is_not_counted_as_superseded_work():
    meter = Meter()
    meter.note_job(JOB, now=1)
    meter.note_mining(now=100)
    meter.note_job(replace(JOB, key=JobKey(1, 1, 2), arrived_at=104.0), now=104)
    meter.note_launch(JOB, LaunchResult([], 500, 500, device_s=8), ended_at=108, stopping_s=3)
    tally = meter.take()
    assert (tally.work, tally.superseded_work, tally.mining_s) == (500, 100, 8)


def test_rare_faults_leave_a_device_healthy():
    health = Health(work_per_position=2)
    for _ in range(5):
        assert health.excuse_mismatch(repeats=True)
        assert not health.excuse_mismatch(repeats=False)
        for _ in range(1000):
            health.note_good_hit()
            health.note_launch(positions=2, work=3)
    assert not health.fault


def test_the_outbox_counts_its_overflow_and_resends_only_pool_shares():
    outbox = Outbox(capacity=3)
    for number in range(5):
        outbox.add_hit(
            "cpu", VerifiedHit(0, TargetedJob(JOB, 1, 1000), b"", bytes([number]), b"", b"", pow_hash=100)
        )
    outbox.add_hit("cpu", VerifiedHit(0, TargetedJob(JOB, 1, 1000), b"", b"proof", b"", b"", pow_hash=101))
    assert outbox.take_losses("cpu") == {"decred": 2}
    shares = outbox.take_shares()
    assert [share.nonce for share in shares] == [b"\2", b"\3", b"\4", b"proof"]
    outbox.acknowledge([shares[1].id])
    outbox.end_stream()
    outbox.add_hit(
        "cpu", VerifiedHit(0, TargetedJob(JOB, 1, 1000), b"", b"late proof", b"", b"", pow_hash=101)
    )
    assert outbox.take_shares() == [shares[0], shares[2]]


def test_only_a_share_that_has_gone_out_before_is_marked_as_a_resend():
    outbox, found = Outbox(), VerifiedHit(0, TargetedJob(JOB, 1, 1000), b"", b"", b"", b"", pow_hash=100)
    outbox.add_hit("cpu", found)
    assert [share.is_resend for share in outbox.take_shares()] == [False]
    outbox.add_hit("cpu", found)
    outbox.end_stream()
    # A coordinator that could not be reached.
    outbox.end_stream()
    assert [share.is_resend for share in outbox.take_shares()] == [True, False]

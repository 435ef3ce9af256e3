import pytest

from hashfleet_coordinator.mining.jobs import KEPT_AFTER_SUPERSEDED_S
from hashfleet_coordinator.mining.pool_terms import Answer, Verdict
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.mining.shares import RecentHashes
from tests.support.simulation.bench import Bench, Rig
from tests.support.simulation.toy import TOY


def counts(bench):
    return dict(bench.fleet.pools["main"].shares)


@pytest.mark.parametrize(
    "verdict", [Verdict.ACCEPTED, Verdict.SUBMITTED, Verdict.REJECTED, Verdict.UNANSWERED, Verdict.STALE]
)
def test_a_share_is_submitted_at_once_acknowledged_after_its_commit_and_takes_the_answer(bench, rig, verdict):
    rig.send(share := rig.find())
    ((_, submission, on_answer),) = bench.submissions
    assert TOY.to_bytes(submission.hash) == bench.uncommitted[0][0].hash == share.claim.hash
    assert not rig.receive().acknowledged_shares
    assert bench.commit() == [Verdict.PENDING]
    assert rig.receive().acknowledged_shares == [share.id]
    on_answer(Answer(verdict))
    assert (bench.commit(), counts(bench)) == ([verdict], {verdict: 1})


@pytest.mark.parametrize("was_committed", [False, True])
def test_a_resend_is_neither_submitted_again_nor_a_duplicate(bench, rig, was_committed):
    rig.send(share := rig.find())
    rig.disconnect(1)
    written = bench.commit() if was_committed else []
    rig.connect(2)
    rig.send(share, now=2)
    assert rig.receive().acknowledged_shares == [share.id] * was_committed
    assert written + bench.commit() == [Verdict.PENDING]
    rig.receive()
    assert (rig.acknowledged, len(bench.submissions), counts(bench)) == ([share.id], 1, {})


def test_a_long_backlog_whose_acknowledgements_were_lost_is_still_only_resent(bench, rig):
    rig.send(*(backlog := [rig.find() for _ in range(400)]))
    bench.commit()
    rig.send(rig.find())
    rig.disconnect(1)
    rig.connect(2)
    rig.send(*backlog, now=2)
    assert sorted(rig.receive().acknowledged_shares) == [share.id for share in backlog]
    assert (len(bench.submissions), counts(bench)) == (401, {})


def test_a_share_that_waited_out_a_long_absence_is_still_within_its_lease(bench, rig):
    share = rig.find()
    rig.disconnect(1)
    rig.connect(600)
    rig.send(share, now=600)
    assert (len(bench.submissions), bench.commit()) == (1, [Verdict.PENDING])


def test_the_same_work_under_another_id_is_a_duplicate(bench, rig):
    rig.send(share := rig.find())
    share.id += 100
    rig.send(share)
    assert (len(bench.submissions), counts(bench)) == (1, {Verdict.DUPLICATE: 1})
    assert bench.commit() == [Verdict.PENDING]


@pytest.mark.parametrize(
    "spoil",
    [
        {"extranonce": bytes(12)},
        {"extranonce": b"\1"},
        {"nonce": b""},
        {"time": (999).to_bytes(4, "little")},
        {"time": (1100).to_bytes(4, "little")},
        {"solution": b"none is valid"},
        {"solution": bytes(5000)},
    ],
    ids=lambda spoil: next(iter(spoil)),
)
def test_a_spoilt_share_is_invalid_and_never_reaches_the_pool(bench, rig, spoil):
    share = rig.find()
    for name, value in spoil.items():
        setattr(share, name, value)
    rig.send(share)
    bench.commit()
    assert (list(bench.submissions), counts(bench)) == ([], {Verdict.INVALID: 1})
    assert rig.receive().acknowledged_shares == [share.id]


def test_a_good_hash_from_another_devices_lease_is_invalid(bench, rig):
    rig.send(rig.find(extranonce=int.from_bytes(Rig(bench, "other").leases[0].first)))
    assert (list(bench.submissions), bench.commit()) == ([], [Verdict.INVALID])


def test_a_share_is_judged_by_its_own_jobs_target(bench, rig):
    target = int.from_bytes(rig.job.target)
    meets, misses = rig.find(lambda it: target // 2 < it <= target), rig.find(lambda it: it > target)
    for block, share_work, share in [(2, 1000, meets), (3, 1, misses)]:
        bench.job("main", block, share_work=share_work)
        rig.send(share)
    assert (len(bench.submissions), bench.commit()) == (1, [Verdict.PENDING, Verdict.INVALID])


def follow_with_clean_job(bench):
    bench.job("main", 2)
    bench.job("main", 3, clean=True)


def lose_the_connection(bench):
    bench.drop("main", 0)
    bench.job("main", 1)


def forget_the_job(bench):
    bench.job("main", 2)
    bench.fleet.tick(KEPT_AFTER_SUPERSEDED_S + 1)


@pytest.mark.parametrize("outdate", [follow_with_clean_job, lose_the_connection, forget_the_job])
def test_stale_shares_have_rows_and_do_not_count_against_their_sender(bench, rig, outdate):
    shares = [rig.find() for _ in range(50)]
    outdate(bench)
    rig.send(*shares, now=130)
    assert (list(bench.submissions), bench.commit()) == ([], [Verdict.STALE] * 50)
    assert len(rig.receive().acknowledged_shares) == 50


def test_an_earlier_runs_shares_are_unknown_and_do_not_count_against_their_sender(rig):
    shares = [rig.find() for _ in range(50)]
    restarted = Bench("main", seed=1)
    restarted.job("main", 1)
    (returned := Rig(restarted)).send(*shares)
    assert [row.hash for row, _ in restarted.uncommitted] == [share.claim.hash for share in shares]
    assert (list(restarted.submissions), restarted.commit()) == ([], [Verdict.UNKNOWN] * 50)
    assert len(returned.receive().acknowledged_shares) == 50


def test_a_share_that_another_run_may_have_counted_gets_a_row_and_no_second_count(rig):
    resent, never_sent = rig.find(), rig.find()
    resent.is_resend = True
    other = Bench("main", seed=1)
    (moved := Rig(other)).send(resent)
    assert (other.commit(), counts(other)) == ([Verdict.UNKNOWN], {})
    moved.send(never_sent)
    assert (other.commit(), counts(other)) == ([Verdict.UNKNOWN], {Verdict.UNKNOWN: 1})
    assert dict(moved.device.shares) == counts(other)


def test_a_block_is_marked_and_told(bench, rig):
    bench.job("main", 2, block_target=TOY.target_for(4))
    rig.receive()
    rig.send(rig.find())
    bench.submissions[0][2](Answer(Verdict.ACCEPTED))
    assert all(row.is_block for row, _ in bench.uncommitted)
    assert bench.messages(EventKind.BLOCK) == ["a block from rig/0000:00:00.0 was accepted"]


def test_a_share_that_met_a_full_history_queue_is_stored_later_with_its_verdict(bench, rig, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(bench, "share", lambda record, on_commit=None: False)
        rig.send(resent := rig.find(), waiting := rig.find())
        bench.submissions[0][2](Answer(Verdict.ACCEPTED))
    rig.disconnect(1)
    rig.connect(2)
    rig.send(resent, now=2)
    assert bench.commit() + bench.commit() == [Verdict.ACCEPTED, Verdict.PENDING]
    assert rig.receive().acknowledged_shares == [resent.id, waiting.id]
    assert len(bench.submissions) == 2


def test_the_last_hashes_are_remembered_even_when_only_their_highest_bits_differ():
    recent = RecentHashes(capacity=50)
    assert all(recent.add(number << 500) for number in range(60))
    assert not any(recent.add(number << 500) for number in range(10, 60))
    assert recent.add(0)


def test_hashes_that_share_a_bucket_are_forgotten_oldest_first():
    recent = RecentHashes(capacity=2000)
    assert all(recent.add(number) for number in range(5000))
    assert not any(recent.add(number) for number in range(3000, 5000))
    assert all(recent.add(number) for number in range(3000))

from random import Random

import pytest

from hashfleet_coordinator.mining.proofs import ReportTargets, VerifiedRate
from tests.support.simulation.bench import Rig
from tests.support.simulation.toy import TOY

RATE = 1e6


@pytest.mark.parametrize(
    ("pool_work", "hit_interval_s"),
    [(RATE * 3600, 20), (RATE * 5, 5), (RATE / 1000, 0.125)],
    ids=["hard pool", "easier pool", "far too easy pool"],
)
def test_the_report_target_is_the_easier_one_within_ten_hits_a_second(pool_work, hit_interval_s):
    targets = ReportTargets()
    targets.update(TOY, RATE, TOY.target_for(pool_work))
    assert TOY.work_at(targets.current.target) / RATE == pytest.approx(hit_interval_s)


def test_a_wandering_rate_never_gives_over_ten_hits_a_second():
    targets, rng, rate = ReportTargets(), Random(0), RATE
    for _ in range(500):
        rate *= rng.uniform(0.9, 1.11)
        targets.update(TOY, rate, TOY.target_for(1))
        assert rate / TOY.work_at(targets.current.target) <= 10
    assert 1 < targets.current.number < 100


def test_a_proof_share_is_credited_at_the_target_it_names_and_goes_nowhere_else(bench):
    bench.job("main", 2, share_work=1e9)
    rig = Rig(bench, rate=1)
    share = rig.find(lambda it: it <= TOY.target_for(20), claimed=False)
    rig.report(1, rate=100)
    assert rig.receive().desired.assignments[0].report_target.number == share.report_target_number + 1
    rig.send(share, share, rig.find(lambda it: it > TOY.target_for(2000), claimed=False))
    totals = rig.device.totals[TOY.name]
    assert (totals.proof_shares, totals.verified) == (1, pytest.approx(20))
    assert not bench.submissions
    assert not bench.uncommitted


def test_a_pool_share_is_credited_once_at_the_report_target(bench):
    bench.job("main", 2, share_work=50)
    rig = Rig(bench, rate=1)
    rig.send(*[rig.find()] * 2)
    assert rig.device.totals[TOY.name].verified == pytest.approx(20)


def test_the_verified_rate_is_withheld_while_shares_may_be_far_ahead_of_their_mining_time():
    verified = VerifiedRate()
    verified.mined_for(0.1)
    verified.credit(RATE * 2)
    assert verified.estimate() is None
    verified.credit(RATE * 10)
    verified.mined_for(11.9)
    assert verified.estimate()[0] == pytest.approx(RATE, rel=0.01)


def test_the_verified_rate_is_as_far_from_the_truth_as_its_error_says():
    rng, deviations = Random(0), []
    for _ in range(200):
        verified, next_hit_at = VerifiedRate(), rng.expovariate(1 / 20)
        assert verified.estimate() is None
        for now in range(60, 3600, 60):
            while next_hit_at < now:
                verified.credit(RATE * 20)
                next_hit_at += rng.expovariate(1 / 20)
            verified.mined_for(60)
        rate, error = verified.estimate()
        deviations.append((rate - RATE) / error)
    assert sum(deviations) / 200 == pytest.approx(0, abs=0.25)
    assert sum(each**2 for each in deviations) / 200 == pytest.approx(1, abs=0.3)

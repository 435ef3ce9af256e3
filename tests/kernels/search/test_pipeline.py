"""The pipeline's decisions, on a simulated device whose speed is known."""

from itertools import pairwise
from random import Random

import pytest

from hashfleet_kernels.decred import BLAKE3
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.pipeline import Pipeline, Range, Totals
from hashfleet_kernels.search.plan import Launch, LaunchResult, Searcher

NONCES = BLAKE3.nonces_per_extranonce
WORK = BLAKE3.sample_work(Random(1))
ENDLESS = Range(WORK, 0, 1 << 60, 0, "job")


class SimulatedLaunch(Launch):
    def __init__(self, count, seconds):
        self.count, self.seconds, self.abandoned = count, seconds, False

    def abandon(self):
        self.abandoned = True

    def wait(self):
        if self.abandoned:
            return LaunchResult([], 0, 0, 1e-6)
        return LaunchResult([], self.count, self.count, self.seconds)


class SimulatedSearcher(Searcher):
    def __init__(self, speed, granularity=1, most=1 << 31):
        self.speed, self.granularity, self.most = speed, granularity, most

    def submit(self, work, first, count, target):
        count = min(count, self.most)
        return SimulatedLaunch(count, 10e-6 + count / self.speed)

    def close(self):
        pass


def drive(pipeline, offered, launches):
    finished = []
    while len(finished) < launches and (offered.count or not pipeline.is_idle):
        while pipeline.has_room and offered.count:
            offered = offered.after(pipeline.submit(offered).count)
        finished.append(pipeline.wait())
    return finished + pipeline.drain()


def lengths_ms(finished):
    return [launch.result.device_s * 1000 for launch in finished]


@pytest.mark.parametrize(("speed", "granularity"), [(5e4, 16), (3e7, 8192), (4e10, 2_162_688), (4e10, 1)])
def test_any_device_settles_quickly_and_never_overshoots(speed, granularity):
    pipeline = Pipeline(BLAKE3, SimulatedSearcher(speed, granularity), launch_ms=8)
    lengths = lengths_ms(drive(pipeline, ENDLESS, 14))
    assert max(lengths) < 8.5
    assert min(lengths[10:]) > 7.5


def test_launches_follow_a_new_setting_and_a_slower_device():
    searcher = SimulatedSearcher(1e7)
    pipeline = Pipeline(BLAKE3, searcher, launch_ms=8)
    drive(pipeline, ENDLESS, 10)
    pipeline.launch_ms = 20
    assert lengths_ms(drive(pipeline, ENDLESS, 1))[0] == pytest.approx(20, rel=0.02)
    searcher.speed /= 4
    assert lengths_ms(drive(pipeline, ENDLESS, 6))[-1] == pytest.approx(20, rel=0.02)


def test_one_stall_does_not_shrink_launches():
    searcher = SimulatedSearcher(1e7)
    pipeline = Pipeline(BLAKE3, searcher, launch_ms=8)
    drive(pipeline, ENDLESS, 10)
    searcher.speed = 1e4
    pipeline.submit(ENDLESS)
    pipeline.wait()
    assert pipeline.submit(ENDLESS).count == pytest.approx(80_000, rel=0.02)


def test_a_range_is_covered_once_with_no_sliver_at_any_end():
    pipeline = Pipeline(BLAKE3, SimulatedSearcher(NONCES / 0.10401, 1024), launch_ms=8)
    drive(pipeline, ENDLESS, 10)
    offered = Range(WORK, 77, 3 * NONCES + NONCES // 13 + 999, 0, "job")
    finished = drive(pipeline, offered, 1000)
    taken = [launch.range for launch in finished]
    assert taken[0].first == 77
    assert sum(part.count for part in taken) == offered.count
    assert all(one.first + one.count == following.first for one, following in pairwise(taken))
    assert all(part.first // NONCES == (part.first + part.count - 1) // NONCES for part in taken)
    assert min(lengths_ms(finished)) > 3.9


def test_a_searcher_may_take_less_than_it_is_offered():
    finished = drive(Pipeline(BLAKE3, SimulatedSearcher(1e9, 64, most=10)), ENDLESS.up_to(35), 100)
    assert [launch.range.first for launch in finished] == [0, 10, 20, 30]


def test_an_easy_target_shortens_launches_to_fit_the_result_buffer():
    searcher = SimulatedSearcher(4e10, 2_162_688)
    easy = Range(WORK, 0, NONCES, BLAKE3.target_for(100), "job")
    for launch in drive(Pipeline(BLAKE3, searcher), easy, 8):
        assert searcher.hit_capacity / 8 < launch.range.count / 100 < searcher.hit_capacity / 2


@pytest.mark.parametrize(("position_s", "count"), [(0.001, 8), (0.01, 1), (5.0, 1)])
def test_slow_positions_are_launched_whole(position_s, count):
    pipeline = Pipeline(ALGORITHMS["equihash-200-9"], SimulatedSearcher(1 / position_s), launch_ms=8)
    assert drive(pipeline, ENDLESS, 6)[-1].range.count == count


def test_only_unwanted_launches_are_abandoned_and_they_set_no_speed():
    pipeline = Pipeline(BLAKE3, SimulatedSearcher(1000, 100), launch_ms=8)
    for tag in ("old", "new"):
        pipeline.submit(Range(WORK, 0, 100, 0, tag))
    assert not pipeline.has_room
    pipeline.abandon(lambda tag: tag == "old")
    assert [(done.range.tag, done.result.work_done) for done in pipeline.drain()] == [
        ("old", 0),
        ("new", 100),
    ]
    assert pipeline.positions_per_s == pytest.approx(1000, rel=0.01)


def test_totals_leave_out_idle_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr("time.thread_time", lambda: now[0] / 4)
    pipeline = Pipeline(BLAKE3, SimulatedSearcher(1000, 100), launch_ms=8)
    readings = []
    for _ in range(2):
        now[0] += 60
        pipeline.submit(ENDLESS)
        now[0] += 2
        pipeline.wait()
        readings.append(pipeline.totals)
    window = readings[1] - readings[0]
    assert (window.launches, window.work_done, window.rate, window.host_share) == (1, 100, 50, 0.25)
    assert readings[1].elapsed_s == 4
    assert (Totals().rate, Totals().host_share) == (0, 0)


@pytest.mark.parametrize(("ends_at_hit", "spare_s"), [(False, 0.15), (True, 0)])
def test_the_next_launch_can_wait_only_behind_a_long_one_that_runs_in_full(monkeypatch, ends_at_hit, spare_s):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    searcher = SimulatedSearcher(1e7)
    searcher.can_slice = searcher.can_end_at_hit = True
    pipeline = Pipeline(BLAKE3, searcher, launch_ms=200)
    pipeline.ends_at_hit = ends_at_hit
    drive(pipeline, ENDLESS, 10)
    pipeline.submit(ENDLESS)
    assert pipeline.spare_s == pytest.approx(spare_s, abs=0.001)
    pipeline.cut_short()
    assert pipeline.spare_s == 0


def test_a_launch_that_stops_early_tells_how_long_it_took_after_its_last_position():
    searcher = SimulatedSearcher(1e7)
    pipeline = Pipeline(BLAKE3, searcher, launch_ms=200)
    assert {each.stopping_s for each in drive(pipeline, ENDLESS, 10)} == {0}
    stopped = SimulatedLaunch(2 * 10**6, 0.2)
    stopped.wait = lambda: LaunchResult([], 10**6, 10**6, device_s=0.106)
    searcher.submit = lambda *_: stopped
    pipeline.submit(ENDLESS)
    assert pipeline.wait().stopping_s == pytest.approx(0.006, rel=0.01)

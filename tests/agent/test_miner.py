"""The launch loop on a made-up device, whose faults a test chooses."""

import json
import math
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random

import pytest

from hashfleet_agent.children import LENGTH, ParentChannel, Stop, frame
from hashfleet_agent.worker.leases import LaunchLog
from hashfleet_agent.worker.messages import Job, JobKey, Lease, Orders, Progress, TargetedJob
from hashfleet_agent.worker.miner import Miner
from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import Hit, Launch, LaunchResult, Searcher
from tests.support.waiting import DEADLINE_S, wait_until

ALGORITHM = ALGORITHMS["equihash-48-5"]
JOB = Job(JobKey(1, 1, 1), "pool", ALGORITHM.name, ALGORITHM.sample_work(Random(1)), 0, 3, 0.0, math.inf, 1)


class MadeUpLaunch(Launch):
    count = 1

    def __init__(self, result, is_endless):
        self.result = result
        self.is_endless = is_endless
        self.abandoned = threading.Event()
        self.is_cut_short = False

    def wait(self):
        assert not self.is_endless or self.abandoned.wait(DEADLINE_S)
        return self.result

    def abandon(self):
        self.abandoned.set()

    def cut_short(self):
        self.is_cut_short = True


class MadeUpSearcher(Searcher):
    """Takes one position at a time, however many it is offered."""

    granularity = 10

    def __init__(self, bad_hits=(), *, repeats=False, solutions=2, is_endless=False):
        self.bad_hits, self.repeats = set(bad_hits), repeats
        self.solutions, self.is_endless = solutions, is_endless
        self.positions, self.launches = [], []

    def submit(self, work, first, count, target):
        is_bad = first in self.bad_hits and (self.repeats or first not in self.positions)
        hits = [Hit(first, b"", b"no solution")] if is_bad else []
        self.positions.append(first)
        self.launches.append(MadeUpLaunch(LaunchResult(hits, self.solutions, 1, 0.001), self.is_endless))
        return self.launches[-1]

    def close(self):
        pass


class Rig:
    def __init__(self, pool, searcher, launch_log, silence_s):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(DEADLINE_S)
        self.reports = []
        self._stream = self.socket.makefile("rb")
        self.running = pool.submit(
            Miner(ALGORITHM, searcher, ParentChannel(theirs, silence_s), launch_log).run
        )
        self.running.add_done_callback(lambda _: theirs.shutdown(socket.SHUT_WR))
        self.order(JOB)

    def send(self, *messages):
        self.socket.sendall(b"".join(map(frame, messages)))

    def order(self, job):
        self.send(Orders(1, TargetedJob(job, 1, 0), 8, 100))

    def read_until(self, condition=lambda _: False):
        while prefix := self._stream.read(LENGTH.size):
            message = pickle.loads(self._stream.read(*LENGTH.unpack(prefix)))
            assert isinstance(message, Progress), "no mismatch may be passed on as a share"
            self.reports.append(message)
            if condition(message):
                return

    def total(self, field):
        return sum(getattr(report.tally, field) for report in self.reports)


@pytest.fixture
def mine():
    rigs = []
    with ThreadPoolExecutor() as pool:

        def start(searcher, launch_log=None, silence_s=DEADLINE_S):
            rigs.append(Rig(pool, searcher, launch_log, silence_s))
            return rigs[-1]

        yield start
        for rig in rigs:
            rig.send(Stop())


def test_leases_are_used_in_order_and_logged_as_launched(mine, tmp_path):
    searcher = MadeUpSearcher()
    rig = mine(searcher, LaunchLog(tmp_path / "log"))
    rig.send(Lease(1, 3, 100, 130), Lease(1, 3, 100, 130), Lease(2, 3, 7, 9))
    rig.read_until(lambda report: report.finished_lease == 2 and not report.is_mining)
    assert searcher.positions == [*range(100, 130), 7, 8]
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(line["first"], line["count"]) for line in lines] == [(each, 1) for each in searcher.positions]
    assert (rig.total("positions"), rig.total("work")) == (32, 64)


@pytest.mark.parametrize(("repeats", "approximate", "wrong"), [(True, 1, 1), (False, 0, 2)])
def test_a_mismatch_is_approximate_only_if_it_repeats_and_is_rare(mine, repeats, approximate, wrong):
    rig = mine(MadeUpSearcher({3, 6}, repeats=repeats))
    rig.send(Lease(1, 3, 0, 10))
    rig.read_until(lambda report: report.finished_lease == 1)
    assert (rig.total("approximate_results"), rig.total("wrong_results")) == (approximate, wrong)


@pytest.mark.parametrize(
    ("searcher", "fault", "wrong"),
    [
        (MadeUpSearcher(range(50)), "results were wrong", 3),
        (MadeUpSearcher(solutions=0), "solutions a nonce", 0),
    ],
)
def test_an_unhealthy_device_stops_after_reporting_its_tally(mine, searcher, fault, wrong):
    rig = mine(searcher)
    rig.send(Lease(1, 3, 0, 1000))
    rig.read_until()
    with pytest.raises(DeviceError, match=fault):
        rig.running.result()
    assert rig.total("wrong_results") == wrong


def test_a_clean_job_abandons_the_launch_that_is_being_waited_for(mine):
    searcher = MadeUpSearcher(is_endless=True)
    rig = mine(searcher)
    rig.send(Lease(1, 3, 0, 1000))
    wait_until(lambda: len(searcher.launches) == 2, "a full pipeline")
    rig.order(replace(JOB, key=JobKey(1, 1, 2), clean_sequence=2))
    wait_until(lambda: len(searcher.launches) == 4, "launches of the new job")
    assert [launch.abandoned.is_set() for launch in searcher.launches] == [True, True, False, False]
    for launch in searcher.launches:
        launch.is_endless = searcher.is_endless = False
        launch.abandon()


def test_the_launch_that_a_job_interrupts_counts_as_superseded(mine):
    searcher = MadeUpSearcher(is_endless=True)
    rig = mine(searcher)
    rig.send(Lease(1, 3, 0, 1))
    rig.read_until(lambda report: report.is_mining)
    rig.order(replace(JOB, key=JobKey(1, 1, 2), clean_sequence=2, arrived_at=1.0))
    rig.read_until(lambda report: report.finished_lease == 1)
    assert (rig.total("work"), rig.total("superseded_work")) == (2, 2)


def test_any_new_job_cuts_launches_short_and_only_what_was_searched_is_counted(mine, tmp_path):
    searcher = MadeUpSearcher(is_endless=True)
    rig = mine(searcher, LaunchLog(tmp_path / "log"))
    rig.send(Lease(1, 3, 0, 4))
    wait_until(lambda: len(searcher.launches) == 2, "a full pipeline")
    rig.order(replace(JOB, key=JobKey(1, 1, 2)))
    wait_until(lambda: all(launch.is_cut_short for launch in searcher.launches), "both to be cut short")
    first, second = searcher.launches
    assert not first.abandoned.is_set()
    searcher.is_endless, second.result = False, LaunchResult([], 0, 0, 0.001)
    second.abandon()
    first.abandon()
    rig.read_until(lambda report: report.finished_lease == 1)
    assert (searcher.positions, rig.total("positions")) == ([0, 1, 2, 3], 3)
    assert [json.loads(line)["count"] for line in (tmp_path / "log").read_text().splitlines()] == [1, 0, 1, 1]


def test_a_worker_stops_while_its_agent_is_silent_and_resumes_when_it_is_back(mine):
    searcher = MadeUpSearcher(is_endless=True)
    rig = mine(searcher, silence_s=0.3)
    rig.send(Lease(1, 3, 0, 1000))
    rig.read_until(lambda report: report.tally.positions and not report.is_mining)
    launches = len(searcher.launches)
    rig.read_until(lambda report: True)
    assert len(searcher.launches) == launches
    assert all(launch.abandoned.is_set() for launch in searcher.launches)
    rig.send(None)
    wait_until(lambda: len(searcher.launches) > launches, "mining to resume at a heartbeat")

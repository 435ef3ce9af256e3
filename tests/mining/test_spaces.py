"""The lease core. A run's leases of one space id may be searched with every header admitted to that id."""

from collections import defaultdict
from random import Random

import pytest

from hashfleet_coordinator.mining.cursors import Cursor, ReservationRequest, reserve
from hashfleet_coordinator.mining.spaces import NO_SPACE, Spaces, header_digest
from tests.support.fast import rounds
from tests.support.promises import Claim, meetings
from tests.support.simulation.toy import WIDE, toy_job, toy_work

SEEDS = range(rounds(25, fast=8))


class Run:
    """One coordinator run's use of one pool, with a cursor in `stored`."""

    def __init__(self, stored, rng, width=1):
        self._stored, self._width, self._spaces = stored, width, Spaces(Random(rng.random()))
        self._taken, self._blocks = defaultdict(list), defaultdict(set)
        self.database_is_up, self.warnings = True, 0

    def see(self, block, time=1000):
        job = toy_job(block, self._width, time=time)
        self.space, self._block, self._digest = self._spaces.for_job(job), block, header_digest(job.work)
        self.space_id = self.space.admit(self._digest)
        self.settle()

    def settle(self):
        while self._width < WIDE and (request := self.space.next_request()):
            if self.database_is_up:
                reservation = reserve(self._stored.get(request.key), request)
                self._stored[request.key] = reservation.cursor
                self.warnings += reservation.is_contested
                self.space.reserved(reservation)
            else:
                self.warnings += self.space.reservation_failed()
        if self.is_served:
            self._blocks[self.space_id].add(self._block)

    @property
    def is_served(self):
        return self.space.serves(self.space_id, self._digest)

    def take(self, wanted=1):
        taken = self.space.take(wanted) if self.is_served else range(0)
        assert taken.start >= 0
        assert taken.stop <= 256**self._width
        self._taken[self.space_id] += [taken] if taken else []
        self.settle()
        return taken

    def use_up(self):
        return [extranonce for taken in iter(self.take, range(0)) for extranonce in taken]

    def claims(self):
        return [
            Claim(block, taken.start, taken.stop, self)
            for space_id, blocks in self._blocks.items()
            for block in blocks
            for taken in self._taken[space_id]
        ]


def churn(rng, width, upset=lambda run, stored: None):
    """Two coordinators at a time take leases, see new and old headers, and are restarted."""
    stored, newest = {}, 0
    runs = [Run(stored, rng, width) for _ in range(2)]
    living = list(runs)
    for run in runs:
        run.see(newest)
    for _ in range(150):
        run, action = rng.choice(living), rng.random()
        if action < 0.03:
            runs.append(Run(stored, rng, width))
            living[living.index(run)] = runs[-1]
            runs[-1].see(rng.randint(0, newest))
        elif action < 0.2:
            run.see(newest := newest + 1)
        elif action < 0.35:
            run.see(rng.randint(max(newest - 5, 0), newest), time=rng.randrange(2000))
        elif action < 0.4:
            upset(run, stored)
        else:
            for _ in range(rng.randrange(20)):
                run.take(rng.choice([1, 3, 2**20, 2**40]))
    return runs, stored


@pytest.mark.parametrize("width", [1, 2, 4, 11, WIDE, 32])
def test_no_extranonce_meets_a_header_twice_across_coordinators_and_restarts(width):
    for seed in SEEDS if width == 1 else SEEDS[:3]:
        runs, stored = churn(Random(seed), width)
        claims = [claim for run in runs for claim in run.claims()]
        assert claims
        assert not any(meetings(claims)), f"seed {seed}"
        assert bool(stored) == (width < WIDE)
        assert width > 1 or all(cursor.generation > 1 for cursor in stored.values())


def toggle_database(run, stored):
    run.database_is_up = not run.database_is_up


def lose_cursors(run, stored):
    stored.clear()


def turn_cursors_back(run, stored):
    stored |= {key: Cursor(cursor.start, cursor.used // 2) for key, cursor in stored.items()}


@pytest.mark.parametrize("upset", [toggle_database, lose_cursors, turn_cursors_back])
def test_a_run_never_repeats_itself_whatever_its_database_does(upset):
    for seed in SEEDS:
        runs, _ = churn(Random(seed), 1, upset)
        assert not [pair for run in runs for pair in meetings(run.claims())], f"seed {seed}"


@pytest.fixture
def start():
    stored, rng = {}, Random(1)

    def start_run(block=1, width=1):
        run = Run(stored, rng, width)
        run.see(block)
        return run

    return start_run


def test_two_coordinators_use_a_narrow_space_up_exactly_once(start):
    one, other = start(), start()
    taken = [extranonce for _ in range(50) for run in (one, other) for extranonce in run.take()]
    assert sorted(taken + one.use_up() + other.use_up()) == list(range(256))


def test_a_used_up_space_reopens_only_for_a_header_not_seen_before(start):
    run = start(1)
    run.see(2)
    assert len(run.use_up()) == 256
    for block, time in [(1, 1000), (2, 1001)]:
        run.see(block, time)
        assert not run.take()
    run.see(3)
    assert run.take()
    run.see(1)
    assert run.space_id == NO_SPACE
    assert not start(2).take()
    assert start(3).take()


def test_a_header_that_two_coordinators_give_to_different_generations_is_given_up_with_a_warning(start):
    slow, fast = start(), start()
    fast.use_up()
    fast.see(2)
    assert fast.take()
    slow.see(2)
    assert slow.warnings == 1
    assert not slow.take()
    assert len(fast.use_up()) < 8


def test_each_outage_is_warned_of_once_and_mining_goes_on(start):
    run = start(width=2)
    for outage in (1, 2):
        for run.database_is_up in (False, True):
            assert all(run.take(2**20) for _ in range(20))
        assert run.warnings == outage


def test_cursors_start_at_random():
    runs = [Run({}, Random(seed), 4) for seed in SEEDS]
    for run in runs:
        run.see(1)
    assert len({run.take().start for run in runs}) == len(runs)


def test_a_reservation_stops_where_the_space_wraps_and_where_it_ends():
    request = ReservationRequest("key", 256, 100, 0, {}, random_start=200)
    cursor, taken = None, []
    for _ in range(4):
        reservation = reserve(cursor, request)
        cursor, taken = reservation.cursor, [*taken, reservation.extranonces]
    assert taken == [range(200, 256), range(100), range(100, 200), range(0)]


def test_only_bytes_that_a_miner_cannot_change_tell_headers_apart():
    assert header_digest(toy_work(1)) == header_digest(toy_work(1, time=5))
    others = [toy_work(1), toy_work(2), toy_work(1, pool_extranonce=b"ab")]
    assert len(set(map(header_digest, others))) == 3

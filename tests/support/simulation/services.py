"""The pools and the database of a simulated fleet."""

from collections import deque
from dataclasses import dataclass, field, replace

from hashfleet_coordinator.mining.cursors import Cursor, reserve
from hashfleet_coordinator.mining.pool_terms import Answer, Verdict
from hashfleet_coordinator.mining.pools import PoolSpec
from tests.support.promises import Receipt
from tests.support.simulation.toy import TOY, WIDE, toy_job


@dataclass(eq=False)
class PoolSession:
    extranonce: bytes
    jobs: deque = field(default_factory=deque)
    answers: deque = field(default_factory=deque)
    is_open: bool = True


class ModelPool:
    def __init__(self, name, rng, record, worker_names=False):
        self.name, self.is_up, self.sessions = name, True, []
        self._rng, self._record = rng, record
        self.spec = PoolSpec(name, name, TOY, failback_after_s=10, max_connections=rng.choice([1, 3]))
        self.refused_user, self.admits = None, 1000
        if worker_names:
            self.spec = replace(self.spec, login="W.{agent}", max_connections=rng.choice([1, 2, None]))
            # The limit is on each coordinator's connections, as it would be on each address.
            self.admits = rng.choice([1, 2, 1000])
        self._width = rng.choice([1, 1, 2, 4, WIDE])
        # With few to choose from, connections and coordinators are often given the same.
        self._extranonces = [rng.randbytes(2) for _ in range(rng.choice([1, 1, 2, 50]))]
        self._share_work, self._time = rng.choice([2, 8]), 1000
        self._blocks, self._oldest_valid = [rng.getrandbits(32)], 0

    def connect(self):
        self.sessions.append(session := PoolSession(self._rng.choice(self._extranonces)))
        self._send(session, clean=True)
        return session

    def hang_up(self):
        while self.sessions:
            self.sessions.pop().is_open = False

    def new_job(self):
        self._blocks.append(self._rng.getrandbits(32))
        if clean := self._rng.random() < 0.5:
            self._oldest_valid = len(self._blocks) - 1
        self._send_all(clean)

    def repeat_job(self):
        """The present header or the one before it, as it was or with a later time."""
        self._blocks.append(self._rng.choice(self._blocks[-2:]))
        self._time += self._rng.choice([0, 1, 30])
        self._send_all(self._rng.random() < 0.5)

    def change_extranonce(self):
        for session in self.sessions:
            session.extranonce = self._rng.choice(self._extranonces)
        self._send_all(clean=False)

    def change_target(self):
        self._share_work = self._rng.choice([1, 2, 8, 64])
        self._send_all(clean=False)

    def judge(self, submission):
        """From the header alone, with none of the core's checks."""
        header, pow_hash = submission.proof.header, TOY.pow_hash(submission.proof)
        if header[8:10] != submission.job.pool_extranonce or pow_hash > submission.job.target:
            outcome, verdict = "low", Verdict.REJECTED
        elif int.from_bytes(header[:4]) in self._blocks[self._oldest_valid :]:
            outcome, verdict = "accepted", Verdict.ACCEPTED
        else:
            outcome, verdict = "stale", Verdict.STALE
        self._record.receipts.append(Receipt(TOY.to_bytes(pow_hash), outcome))
        return Answer(verdict)

    def _send_all(self, clean):
        self.sessions = [session for session in self.sessions if session.is_open]
        for session in self.sessions:
            self._send(session, clean)

    def _send(self, session, clean):
        terms = (self._blocks[-1], self._width, session.extranonce, self._time, self._share_work)
        session.jobs.append(toy_job(*terms, clean=clean, submits_per_s=0.5))


class ModelDatabase:
    def __init__(self, rng, record):
        self.is_up, self._was_restored = True, False
        self._rng, self._rows = rng, record.rows
        self.cursors, self._known_spaces = {}, set()
        # The run that submitted each share that has no answer yet.
        self._awaited = {}
        self._without_job = set()

    def restore(self):
        """As the cursor store does when its witness differs."""
        self.cursors, self._was_restored = {}, True

    def reserve(self, request):
        """Also tells whether the cursors had to be dropped."""
        if request.key not in self._known_spaces and self._rng.random() < 0.7:
            # Earlier runs left little, so that the space runs out within the schedule.
            self.cursors[request.key] = Cursor(request.random_start, request.size - self._rng.randrange(40))
        self._known_spaces.add(request.key)
        reservation = reserve(self.cursors.get(request.key), request)
        self.cursors[request.key] = reservation.cursor
        was_restored, self._was_restored = self._was_restored, False
        return reservation, was_restored

    def write(self, share, run):
        """By the rules of the history's upsert."""
        if share.target and share.hash in self._without_job:
            self._without_job.remove(share.hash)
            del self._rows[share.hash]
        if share.verdict is Verdict.UNKNOWN and share.hash not in self._rows:
            self._without_job.add(share.hash)
        if share.verdict is Verdict.PENDING:
            if share.hash not in self._rows:
                self._rows[share.hash], self._awaited[share.hash] = share.verdict, run
        elif self._awaited.get(share.hash) == run or self._rows.get(share.hash) in (None, Verdict.PENDING):
            self._rows[share.hash] = share.verdict
            if self._awaited.get(share.hash) == run:
                del self._awaited[share.hash]

    def sweep(self, living_runs):
        for pow_hash, run in self._awaited.items():
            if run not in living_runs and self._rows[pow_hash] is Verdict.PENDING:
                self._rows[pow_hash] = Verdict.UNKNOWN

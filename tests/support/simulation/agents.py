"""Agents and workers that behave as agent.proto says."""

from collections import deque
from dataclasses import dataclass, field

from hashfleet_agent.supervision.jobs import Dispatch, read_lease
from hashfleet_agent.worker.leases import LeaseCursor
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, JobKey, PoolClaim, Share
from tests.support.promises import Claim
from tests.support.simulation.toy import TOY, toy_hello

_MOST_POSITIONS_A_TURN = 6
_REPORT_INTERVAL_S = 10


@dataclass(eq=False)
class Connection:
    """A stream. It keeps its order, and loses whatever is under way when it breaks."""

    name: str
    upward: deque = field(default_factory=deque)
    downward: deque = field(default_factory=deque)
    is_broken: bool = False
    # Requests still pass, but no response does.
    is_one_way: bool = False


class ModelWorker:
    def __init__(self, address, rng):
        self.address, self.rate = address, rng.choice([0.2, 0.5, 2])
        self.assignment, self.is_mining = None, False
        self.restart(rng)

    def restart(self, rng):
        self.id = rng.getrandbits(64)
        self.forget_leases()

    def forget_leases(self):
        self.cursor = LeaseCursor(TOY.nonces_per_extranonce)

    def status(self):
        return device_pb2.DeviceStatus(
            address=self.address,
            state=device_pb2.DEVICE_STATE_MINING if self.is_mining else device_pb2.DEVICE_STATE_WAITING,
            worker_id=self.id,
            algorithm=TOY.name,
            rate=self.rate,
            finished_lease=self.cursor.finished,
        )


class ModelAgent:
    def __init__(self, name, devices, world):
        self.name, self.hello, self.frozen_until = name, toy_hello(devices), 0
        self._world, self._rng, self._record = world, world.rng, world.record
        self.workers = {info.address: ModelWorker(info.address, self._rng) for info in self.hello.devices}
        self.connection, self.unacknowledged = None, {}
        self._dispatch = Dispatch()
        self._unsent, self._reported, self._report_due = [], None, 0
        self._last_pool_share = None

    def kill(self):
        """It comes back with new workers, and without the shares that it still held."""
        self._record.owed -= {share.claim.hash for share in self.unacknowledged.values()}
        self.unacknowledged.clear()
        self._lose_stream()
        for worker in self.workers.values():
            worker.restart(self._rng)

    def turn(self, now):
        if self.connection and self.connection.is_broken and self._world.is_lucky():
            self._lose_stream()
        if not self.connection:
            self._connect()
            return
        while self.connection.downward and self._world.is_lucky():
            self._receive(ConnectResponse.FromString(self.connection.downward.popleft()), now)
        for worker in self.workers.values():
            self._mine(worker, now)
        self._report(now)

    def forge_share(self):
        """Send the last pool share again under a new id, or a made-up one beside it."""
        if not self._last_pool_share:
            return
        share = Share()
        share.CopyFrom(self._last_pool_share[1])
        share.id, job = self._rng.getrandbits(64), self._last_pool_share[0]
        if self._rng.random() < 0.7:
            # No worker tries such a nonce.
            share.nonce = bytes([self._rng.randrange(TOY.nonces_per_extranonce, 256)])
            proof = job.work.with_time(share.time).proof(int.from_bytes(share.extranonce), share.nonce)
            share.claim.hash = TOY.to_bytes(TOY.pow_hash(proof))
        self._record.forged.add(share.claim.hash)
        self._unsent.append(share)

    def _connect(self):
        self.connection = Connection(self.name)
        self._rng.choice(self._world.coordinators).accept(self.connection, self.hello)
        self._begin_stream()

    def _begin_stream(self):
        self._unsent, self._reported = list(self.unacknowledged.values()), None

    def _lose_stream(self):
        if self.connection:
            self.connection.is_broken, self.connection = True, None
        self._dispatch.end_stream("lost")
        for worker in self.workers.values():
            worker.assignment, worker.is_mining = None, False
            worker.forget_leases()

    def _receive(self, response, now):
        for job in response.jobs:
            self._dispatch.post(job, now)
        for assignment in response.desired.assignments:
            self.workers[assignment.address].assignment = assignment
        for lease in response.leases:
            if (worker := self.workers[lease.address]).id == lease.worker_id:
                worker.cursor.add(read_lease(lease))
        for share_id in response.acknowledged_shares:
            share = self.unacknowledged.pop(share_id, None)
            is_honest = share and share.claim.hash not in self._record.forged
            if is_honest and not self._is_stored(share.claim.hash):
                self._record.acknowledged_before_commit.append(share.claim.hash)

    def _is_stored(self, pow_hash):
        return pow_hash in self._record.rows

    def _mine(self, worker, now):
        job = worker.assignment and self._dispatch.newest(worker.assignment.connection)
        is_aimed = job and now < job.expires_at and worker.assignment.report_target.number
        offered = is_aimed and worker.cursor.offer(job.space)
        worker.is_mining = bool(offered)
        if not offered:
            return
        first, count = offered[0], min(offered[1], self._rng.randint(1, _MOST_POSITIONS_A_TURN))
        worker.cursor.advance(count)
        # Time rolls, so headers that differ only in it are one space.
        space = job.work.with_time(bytes(4)).header
        self._record.searches.append(Claim(space, first, first + count, worker.id, job.key.run))
        work = job.work.rolled(int(now - job.arrived_at))
        target = int.from_bytes(worker.assignment.report_target.target)
        for position in range(first, first + count):
            extranonce, nonce = divmod(position, TOY.nonces_per_extranonce)
            proof = work.proof(extranonce, bytes([nonce]))
            if (pow_hash := TOY.pow_hash(proof)) <= target:
                self._hand_in(worker, job, proof.header, pow_hash)

    def _hand_in(self, worker, job, header, pow_hash):
        share = Share(
            id=self._rng.getrandbits(64),
            address=worker.address,
            job=JobKey(**job.key._asdict()),
            report_target_number=worker.assignment.report_target.number,
            **{name: getattr(job.work, name).read(header) for name in ("extranonce", "nonce", "time")},
        )
        self._unsent.append(share)
        if pow_hash <= job.target:
            share.claim.CopyFrom(PoolClaim(pool=job.pool, algorithm=TOY.name, hash=TOY.to_bytes(pow_hash)))
            self.unacknowledged[share.id], self._last_pool_share = share, (job, share)
            self._world.note_found(share.claim.hash)

    def _report(self, now):
        news = [(worker.id, worker.cursor.finished, worker.is_mining) for worker in self.workers.values()]
        request = ConnectRequest(shares=self._unsent)
        if news != self._reported or now >= self._report_due:
            request.statuses.extend(worker.status() for worker in self.workers.values())
            self._reported, self._report_due = news, now + _REPORT_INTERVAL_S
        if self._unsent or request.statuses:
            self.connection.upward.append(request)
        self._unsent = []

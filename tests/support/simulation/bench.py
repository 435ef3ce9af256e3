"""A core that a test drives by hand, with the time as an argument."""

from itertools import count

from hashfleet_coordinator.mining.cursors import reserve
from hashfleet_coordinator.mining.outgoing import take_outgoing
from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolState
from hashfleet_coordinator.mining.pools import PoolSpec
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, PoolClaim, Share
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DeviceStatus
from tests.support.simulation.toy import TOY, Edges, FixedPolicy, toy_hello, toy_job


class Bench(Edges):
    def __init__(self, *pools, seed=0, **spec):
        super().__init__(seed)
        self.cursors = {}
        self.fleet.configure([PoolSpec(name, name, TOY, **spec) for name in pools], (), FixedPolicy(pools), 0)

    def job(self, pool, block, now=0, connection=0, **terms):
        self.fleet.job_arrived(self.fleet.pools[pool].connections[connection], toy_job(block, **terms), now)

    def drop(self, pool, now, cause=DisconnectCause.FAULT, connection=0):
        dropped = self.fleet.pools[pool].connections[connection]
        self.fleet.connection_changed(dropped, PoolState.DOWN, "it hung up", now, cause)

    def answer_reservations(self, now=0):
        while self.reservations:
            space, request = self.reservations.popleft()
            reservation = reserve(self.cursors.get(request.key), request)
            self.cursors[request.key] = reservation.cursor
            self.fleet.reserved(space, reservation, now)

    def commit(self):
        """Returns the verdicts that were written."""
        committed, self.uncommitted = self.uncommitted, type(self.uncommitted)()
        for _, on_commit in committed:
            if on_commit:
                on_commit()
        return [record.verdict for record, _ in committed]


class Rig:
    """An agent whose devices all have the same rate. It keeps what it has been sent."""

    def __init__(self, bench, name="rig", rate=1.0, devices=1, now=0, labels=()):
        self._fleet, self._name, self._hello, self.rate = bench.fleet, name, toy_hello(devices), rate
        self._hello.labels.update(labels)
        self._share_ids, self._nonces = count(1), count()
        self.connect(now)

    def connect(self, now):
        self.agent = self._fleet.agent_connected(self._name, self._hello, "", now)
        self.device = next(iter(self.agent.devices.values()))
        self.leases, self.acknowledged = [], []
        self.report(now)
        self.receive()

    def disconnect(self, now):
        self._fleet.agent_disconnected(self.agent, "it left", now)

    def report(self, now, **fields):
        usual = {"state": DEVICE_STATE_MINING, "worker_id": 1, "algorithm": TOY.name, "rate": self.rate}
        statuses = [DeviceStatus(address=address, **usual | fields) for address in self.agent.devices]
        self._fleet.agent_reported(self.agent, ConnectRequest(statuses=statuses), now)

    def receive(self):
        response = ConnectResponse.FromString(take_outgoing(self.agent))
        self.leases += response.leases
        self.acknowledged += response.acknowledged_shares
        if response.jobs:
            self.job = response.jobs[-1]
        if response.HasField("desired"):
            self.assignment = response.desired.assignments[0]
        return response

    @property
    def pool(self):
        return self.device.connection and self.device.connection.pool.name

    def find(self, wanted=None, *, claimed=True, extranonce=None):
        """A share whose hash is `wanted`; by default, one that meets its job's target."""
        work, target = self._fleet.jobs.find(self.job.key).terms.work, int.from_bytes(self.job.target)
        for number in self._nonces:
            place = int.from_bytes(self.leases[0].first) + number // 256 if extranonce is None else extranonce
            proof = work.proof(place, bytes([number % 256]))
            pow_hash = TOY.pow_hash(proof)
            if wanted(pow_hash) if wanted else pow_hash <= target:
                break
        claim = PoolClaim(pool=self.job.pool, algorithm=TOY.name, hash=TOY.to_bytes(pow_hash))
        return Share(
            id=next(self._share_ids),
            address=self.device.address,
            job=self.job.key,
            report_target_number=self.assignment.report_target.number,
            claim=claim if claimed else None,
            **{name: getattr(work, name).read(proof.header) for name in ("extranonce", "nonce", "time")},
        )

    def send(self, *shares, now=0):
        for check in self._fleet.agent_reported(self.agent, ConnectRequest(shares=shares), now):
            self._fleet.shares.judge(check, TOY.pow_hash(check.proof), now)

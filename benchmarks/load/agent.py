"""A simulated host, to be served by the real agent's stream and reconnecting code."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from benchmarks.load.device import Attempt, SimulatedDevice
from benchmarks.load.source import sent_at_ns
from hashfleet_agent.link.outbox import Outbox
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto import protocol
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello, Job, PoolClaim, Share


@dataclass(slots=True)
class Observations:
    """What all the agents have seen."""

    # For each job that followed another on its connection, from the source's send to the agent's receipt.
    deliveries_s: list[float] = field(default_factory=list)
    shares_found: int = 0
    shares_sent: int = 0
    # These are counted among the shares too. One is acknowledged when its row is in the history.
    pool_shares_found: int = 0
    pool_shares_sent: int = 0
    pool_shares_acknowledged: int = 0
    is_withholding: bool = False
    # Why streams ended, or never began, against the agent's will.
    stream_losses: Counter[str] = field(default_factory=Counter)


class SimulatedAgent:
    def __init__(self, devices: int, observations: Observations, rng: Random) -> None:
        self.outbox = Outbox()
        # None while it has no stream.
        self.job: Job | None = None
        self._observations = observations
        self._devices = {
            device.info.address: device for device in (SimulatedDevice(each, rng) for each in range(devices))
        }
        self._shares: list[Share] = []

    def introduce(self) -> ConnectRequest:
        hello = Hello(
            oldest_protocol=protocol.OLDEST_PROTOCOL,
            newest_protocol=protocol.NEWEST_PROTOCOL,
            version=protocol.VERSION,
            capabilities=map(protocol.algorithm_capability, ALGORITHMS),
            labels={"site": "simulated"},
            devices=[device.info for device in self._devices.values()],
        )
        return ConnectRequest(hello=hello)

    def receive(self, response: ConnectResponse) -> None:
        for job in response.jobs:
            if self.job and self.job.key.connection == job.key.connection:
                self._observations.deliveries_s.append((time.monotonic_ns() - sent_at_ns(job.header)) / 1e9)
            self.job = job
        self._observations.pool_shares_acknowledged += len(response.acknowledged_shares)
        if response.leases or response.HasField("desired"):
            self._follow_orders(response)

    def _follow_orders(self, response: ConnectResponse) -> None:
        for assignment in response.desired.assignments:
            device = self._devices[assignment.address]
            device.assignment, device.revision = assignment, response.desired.revision
        for lease in response.leases:
            self._devices[lease.address].grant(lease)
        self._tell_news()

    def report(self, *, everything: bool) -> ConnectRequest:
        now = time.monotonic()
        shares: list[Share] = []
        if not self._observations.is_withholding:
            shares, self._shares = self._shares, []
        self._observations.shares_sent += len(shares)
        self._observations.pool_shares_sent += sum(share.HasField("claim") for share in shares)
        statuses = [each.take_status(now) for each in self._devices.values() if everything or each.has_news]
        return ConnectRequest(statuses=statuses, shares=shares)

    def lose_coordinator(self, reason: str) -> None:
        self._observations.stream_losses[reason] += 1
        self.outbox.end_stream()
        self.job, self._shares = None, []
        for device in self._devices.values():
            device.start_stream()

    def attempts(self, now: float) -> Iterator[Attempt]:
        """The next try of each device that is mining."""
        for device in self._devices.values():
            device.retire_lease(now)
            if self.job and device.is_mining:
                yield device.attempt(self.job)
        self._tell_news()

    def found(self, attempt: Attempt, pow_hash: int, stream: int) -> None:
        if stream != self.outbox.stream:
            return
        job = attempt.job
        self._shares.append(attempt.share)
        self._observations.shares_found += 1
        if pow_hash <= int.from_bytes(job.target):
            claim = PoolClaim(pool=job.pool, algorithm=job.algorithm, hash=pow_hash.to_bytes(len(job.target)))
            attempt.share.claim.CopyFrom(claim)
            self._observations.pool_shares_found += 1
            self.outbox.is_urgent.set()

    def _tell_news(self) -> None:
        if any(device.has_news for device in self._devices.values()):
            self.outbox.is_urgent.set()

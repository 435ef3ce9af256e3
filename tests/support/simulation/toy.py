"""An algorithm, jobs, a policy and edges that cost nothing, for driving the core without I/O."""

from collections import deque
from dataclasses import dataclass, field
from hashlib import blake2b
from random import Random

from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.policy import Directive
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_kernels.algorithm import Algorithm, Unit
from hashfleet_kernels.work import Span, Work
from hashfleet_proto.protocol import algorithm_capability
from hashfleet_proto.v1.agent_pb2 import Hello
from hashfleet_proto.v1.device_pb2 import DeviceInfo
from hashfleet_proto.v1.settings_pb2 import Settings

WIDE = 12


class Toy(Algorithm):
    """A header is a block number, the time, the pool's extranonce, a nonce byte and the extranonce."""

    unit = Unit.HASHES
    hash_bits = 128
    nonces_per_extranonce = 4

    def __init__(self, name):
        self.name = name

    def pow_hash(self, proof):
        """It has no solutions, so a proof that brings one is invalid at any target."""
        return None if proof.solution else int.from_bytes(blake2b(proof.header, digest_size=16).digest())

    def sample_work(self, rng, *, solo=False):
        return toy_work(rng.getrandbits(32))


TOY = Toy("toy")


def toy_work(block, width=WIDE, pool_extranonce=b"\0\0", time=1000):
    header = block.to_bytes(4) + time.to_bytes(4, "little") + pool_extranonce + bytes(1 + width)
    return Work(header, extranonce=Span(11, width), nonce=Span(10, 1), time=Span(4, 4))


def toy_job(block, width=WIDE, pool_extranonce=b"\0\0", time=1000, share_work=4, **terms):
    usual = {"algorithm": TOY, "block_target": None, "clean": False, "max_age_s": 900}
    return PoolJob(
        pool_job_id=str(block),
        work=toy_work(block, width, pool_extranonce, time),
        target=TOY.target_for(share_work),
        pool_extranonce=pool_extranonce,
        **usual | terms,
    )


def toy_hello(devices=1):
    infos = [DeviceInfo(address=f"0000:{number:02x}:00.0") for number in range(devices)]
    return Hello(capabilities=[algorithm_capability(TOY.name)], devices=infos)


@dataclass(frozen=True)
class FixedPolicy:
    pools: tuple
    paused_agents: frozenset = field(default_factory=frozenset)

    def pools_for(self, device):
        return self.pools

    def directive_for(self, device, algorithm):
        return Directive(Settings(), 1, "paused" if device.agent in self.paused_agents else "")


class Edges:
    """A core, and all that it has asked for. Whoever drives it takes the requests and answers them."""

    def __init__(self, seed=0):
        # A dict, to keep the order in which agents were woken.
        self.woken = {}
        self.ended, self.connections, self.events, self.work_records = [], [], [], []
        self.submissions, self.reservations, self.uncommitted = deque(), deque(), deque()
        self.fleet = Fleet(Effects(self, self, self, self), Random(seed))

    def wake(self, agent):
        self.woken[agent] = True

    def end(self, agent, error):
        self.ended.append((agent, error))

    def open(self, connection, _listener):
        self.connections.append(connection)

    def close(self, connection):
        self.connections.remove(connection)

    def submit(self, connection, submission, on_answer):
        self.submissions.append((connection, submission, on_answer))

    def reserve(self, space, request, _listener):
        self.reservations.append((space, request))

    def share(self, record, on_commit=None):
        self.uncommitted.append((record, on_commit))
        return True

    def work(self, record):
        self.work_records.append(record)

    def event(self, record):
        self.events.append(record)

    def messages(self, kind):
        return [event.message for event in self.events if event.kind is kind]

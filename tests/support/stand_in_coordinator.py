"""A coordinator that sends an agent only what a test tells it to, and keeps all that it hears."""

import asyncio
import datetime
from random import Random

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.channels import SERVER_NAME, Address
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1 import agent_pb2, agent_pb2_grpc, device_pb2
from tests.support.waiting import eventually

CONNECTION = 1
SPACE = 7


def self_signed():
    """A token, and the server credentials that it trusts."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    token = Token("0" * 16, "1" * 64, certificate.public_bytes(serialization.Encoding.DER))
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return token, grpc.ssl_server_credentials([(key_pem, token.ca_pem)])


class StandInCoordinator(agent_pb2_grpc.AgentServiceServicer):
    def __init__(self):
        self.token, self._credentials = self_signed()
        # A status code and its details, with which every new stream is refused.
        self.refusal = None
        self.welcome_delay_s = 0
        self.attempts = self.messages = 0
        self.metadata = {}
        self.hellos, self.statuses, self.shares, self.events = [], [], [], []
        self.latest, self.details, self.assignments = {}, {}, {}
        self.jobs = {}
        self.revision = 0
        self._stream = None
        self._lease_ids = iter(range(1, 10**6))

    async def start(self, port=0):
        self._server = grpc.aio.server()
        agent_pb2_grpc.add_AgentServiceServicer_to_server(self, self._server)
        self.address = Address(
            "127.0.0.1", self._server.add_secure_port(f"127.0.0.1:{port}", self._credentials)
        )
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)
        self.latest.clear()
        self.assignments.clear()
        self._lease_ids = iter(range(1, 10**6))

    async def Connect(self, requests, context):
        self.attempts += 1
        if self.refusal:
            await context.abort(*self.refusal)
        await asyncio.sleep(self.welcome_delay_s)
        self.metadata = dict(context.invocation_metadata())
        await context.write(agent_pb2.ConnectResponse(welcome={"protocol": 1, "report_interval_s": 0.1}))
        self._stream = context
        async for request in requests:
            self.messages += 1
            self.hellos += [request.hello] if request.HasField("hello") else []
            self.statuses += request.statuses
            self.shares += request.shares
            self.events += request.events
            for status in request.statuses:
                self.latest[status.address] = status
                if status.HasField("detail"):
                    self.details[status.address] = status.detail

    async def send(self, **fields):
        await self._stream.write(agent_pb2.ConnectResponse(**fields))

    async def post_job(self, algorithm="decred", *, work=None, share_work=2**60, **fields):
        """`share_work` is the hashes that a pool share takes. Returns the job's Work."""
        sequence, chosen = len(self.jobs) + 1, ALGORITHMS[algorithm]
        self.jobs[sequence] = work = work or chosen.sample_work(Random(sequence))
        self.algorithm = chosen
        job = agent_pb2.Job(
            key={"run": 1, "connection": CONNECTION, "sequence": sequence},
            pool="pool",
            algorithm=algorithm,
            personalization=work.personalization,
            header=work.header,
            extranonce=work.extranonce._asdict(),
            nonce=work.nonce._asdict(),
            time=work.time._asdict(),
            target=self.target(share_work),
            **{"space": SPACE, "clean": True, "max_age_s": 600, **fields},
        )
        await self.send(jobs=[job])
        return work

    def target(self, work):
        return self.algorithm.target_for(work).to_bytes(self.algorithm.hash_bits // 8)

    async def assign(self, address="cpu", **changes):
        self.assignments.setdefault(address, {"address": address, "connection": CONNECTION}).update(changes)
        self.revision += 1
        await self.send(desired={"revision": self.revision, "assignments": list(self.assignments.values())})

    async def grant(self, first, last, address="cpu", **fields):
        size = self.jobs[len(self.jobs)].extranonce.size
        lease = agent_pb2.Lease(
            id=next(self._lease_ids),
            address=address,
            first=first.to_bytes(size),
            last=last.to_bytes(size),
            **{"space": SPACE, "worker_id": self.latest[address].worker_id, **fields},
        )
        await self.send(leases=[lease])
        return lease.id

    async def status_where(self, condition, what, address="cpu"):
        await eventually(lambda: address in self.latest and condition(self.latest[address]), what)
        return self.latest[address]

    async def state(self, name, address="cpu"):
        wanted = device_pb2.DeviceState.Value(f"DEVICE_STATE_{name}")
        return await self.status_where(
            lambda status: status.state == wanted, f"{address} to be {name}", address
        )

    async def loaded(self, address="cpu", *, other_than=0):
        """Wait for a worker to report the newest job's algorithm, then set its report target."""
        status = await self.status_where(
            lambda status: status.algorithm == self.algorithm.name and status.worker_id != other_than,
            f"a worker on {address} to load {self.algorithm.name}",
            address,
        )
        target = {"number": 5, "algorithm": status.algorithm, "target": self.target(status.rate / 20)}
        await self.assign(address, report_target=target)
        return status

    async def set_mining(self, address="cpu", *, first=0, other_than=0):
        await self.loaded(address, other_than=other_than)
        await self.grant(first, first + 99, address)
        return await self.state("MINING", address)

    def total(self, field, address="cpu"):
        tallies = [tally for status in self.statuses if status.address == address for tally in status.tallies]
        return sum(getattr(tally, field) for tally in tallies)

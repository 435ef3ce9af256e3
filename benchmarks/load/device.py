"""A simulated card. It really mines, at so low a rate that every second hash is a proof share."""

import time
from collections import deque
from random import Random
from typing import NamedTuple

from hashfleet_coordinator.mining.leases import LEASE_S
from hashfleet_coordinator.mining.proofs import PROOF_INTERVAL_S
from hashfleet_kernels.quantus import QUANTUS
from hashfleet_kernels.quantus.nonce_line import nonce_at
from hashfleet_kernels.work import Proof, Span, Work
from hashfleet_proto.v1 import agent_pb2, device_pb2
from hashfleet_proto.v1.agent_pb2 import Assignment, Job, Lease, Share
from hashfleet_proto.v1.device_pb2 import DeviceDetail, DeviceInfo, DeviceStatus, Telemetry, Throttling

RATE = 2 / PROOF_INTERVAL_S

_TELEMETRY = Telemetry(
    power_w=249.6,
    power_limit_w=250,
    temperature_c=64,
    junction_temperature_c=78,
    memory_temperature_c=82,
    core_clock_mhz=2520,
    memory_clock_mhz=10501,
    fan_percent=62,
    throttling=Throttling(power_cap=True),
)
_WORKER_LOG = ["compiled quantus for sm_89 in 3.1 s", "passed the self-test", "launches take 8.0 ms"]
_JOB_SWITCH_S = 0.009


def _span(span: agent_pb2.Span) -> Span:
    return Span(span.offset, span.size)


class Attempt(NamedTuple):
    """A nonce to hash, and the share to send if the hash meets `target`."""

    proof: Proof
    share: Share
    target: int
    # A hash that meets this job's own target is a pool share.
    job: Job


class SimulatedDevice:
    def __init__(self, number: int, rng: Random) -> None:
        self.info = DeviceInfo(
            address=f"0000:{number + 1:02x}:00.0",
            uuid=f"GPU-{rng.randbytes(16).hex()}",
            model="NVIDIA GeForce RTX 4090",
            vendor="nvidia",
            driver="580.65.06",
            memory_bytes=24 << 30,
        )
        self._rng = rng
        self._worker_id = rng.getrandbits(63) + 1
        self._tries = self._reported_tries = 0
        self._reported_at = time.monotonic()
        self.start_stream()

    def start_stream(self) -> None:
        self.assignment = Assignment()
        self.revision = 0
        self._leases: deque[Lease] = deque()
        self._finished_lease = 0
        # A real card uses a lease up in LEASE_S. This one drops it then, so that it asks for as many.
        self._lease_ends_at = time.monotonic() + self._rng.uniform(0, LEASE_S)
        self._sent_headline: tuple[int, int, bool] | None = None

    def grant(self, lease: Lease) -> None:
        if lease.worker_id == self._worker_id:
            self._leases.append(lease)

    @property
    def is_mining(self) -> bool:
        return bool(self._leases and self.assignment.connection and self.assignment.HasField("report_target"))

    @property
    def _headline(self) -> tuple[int, int, bool]:
        return self.revision, self._finished_lease, self.is_mining

    @property
    def has_news(self) -> bool:
        return self._headline != self._sent_headline

    def retire_lease(self, now: float) -> None:
        if self._leases and now >= self._lease_ends_at:
            self._finished_lease = self._leases.popleft().id
            self._lease_ends_at = now + LEASE_S

    def attempt(self, job: Job) -> Attempt:
        self._tries += 1
        work = Work(job.header, _span(job.extranonce), _span(job.nonce))
        report_target, extranonce = self.assignment.report_target, self._leases[0].first
        share = Share(
            id=self._rng.getrandbits(64),
            address=self.info.address,
            job=job.key,
            report_target_number=report_target.number,
            extranonce=extranonce,
            nonce=nonce_at(self._tries),
        )
        proof = work.proof(int.from_bytes(extranonce), share.nonce)
        return Attempt(proof, share, int.from_bytes(report_target.target), job)

    def take_status(self, now: float) -> DeviceStatus:
        elapsed_s, work = now - self._reported_at, self._tries - self._reported_tries
        status = DeviceStatus(
            address=self.info.address,
            state=device_pb2.DEVICE_STATE_MINING if self.is_mining else device_pb2.DEVICE_STATE_WAITING,
            worker_id=self._worker_id,
            algorithm=QUANTUS.name,
            backend="cuda",
            rate=RATE,
            host_share=self._rng.uniform(0.02, 0.04),
            finished_lease=self._finished_lease,
            telemetry=_TELEMETRY,
            energy_j=_TELEMETRY.power_w * elapsed_s,
        )
        status.tallies.add(
            algorithm=QUANTUS.name,
            work=work,
            positions=work,
            mining_s=elapsed_s,
            job_switch_s=[_JOB_SWITCH_S],
        )
        if not self._sent_headline or self._sent_headline[0] != self.revision:
            status.detail.CopyFrom(DeviceDetail(applied_revision=self.revision, worker_log=_WORKER_LOG))
        self._sent_headline, self._reported_at, self._reported_tries = self._headline, now, self._tries
        return status

"""What an agent and its worker say to each other, pickled over a socket that only they hold.

Times are `time.monotonic()`, which is the same clock in every process of a host.
"""

import pickle
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.work import Work

LENGTH = struct.Struct("!I")


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


@dataclass(frozen=True, slots=True)
class KernelConfig:
    """What a worker runs for its whole life. Another algorithm, backend or knob takes another worker."""

    algorithm: str
    backend: Language
    knobs: KnobValues


@dataclass(frozen=True, slots=True)
class Start:
    address: str
    config: KernelConfig
    launch_log: Path | None


class JobKey(NamedTuple):
    run: int
    connection: int
    sequence: int


@dataclass(frozen=True, slots=True)
class Job:
    key: JobKey
    pool: str
    algorithm: str
    work: Work
    target: int
    space: int
    arrived_at: float
    expires_at: float
    # Jobs of this pool connection with a lower sequence number are worthless.
    clean_sequence: int

    def voids(self, earlier: "Job") -> bool:
        return self.key[:2] == earlier.key[:2] and earlier.key.sequence < self.clean_sequence


@dataclass(frozen=True, slots=True)
class TargetedJob:
    """A job, and the numbered target at which its hits are returned."""

    job: Job
    target_number: int
    target: int


@dataclass(frozen=True, slots=True)
class Orders:
    """Replaces all earlier orders."""

    # Numbers the agent's streams. Leases and their ids mean nothing on another stream.
    stream: int
    targeted: TargetedJob | None
    launch_ms: float
    duty_cycle_percent: float


@dataclass(frozen=True, slots=True)
class Lease:
    id: int
    space: int
    # Extranonces, half-open.
    first: int
    end: int


@dataclass(frozen=True, slots=True)
class Stop:
    pass


@dataclass(frozen=True, slots=True)
class Ready:
    """The worker has loaded, passed its self-test and timed itself."""

    rate: float
    # The length of its launches, which on a slow device is well over launch_ms.
    launch_s: float
    knobs: KnobValues


@dataclass(frozen=True, slots=True)
class Failure:
    """The worker's last message, when it knows why it cannot go on."""

    reason: str
    lacks_memory: bool = False


@dataclass(frozen=True, slots=True)
class VerifiedHit:
    """A hit that the CPU has confirmed."""

    stream: int
    targeted: TargetedJob
    extranonce: bytes
    nonce: bytes
    time: bytes
    solution: bytes
    pow_hash: int


@dataclass(slots=True)
class Tally:
    """The fields of a WorkTally."""

    work: int = 0
    superseded_work: int = 0
    positions: int = 0
    mining_s: float = 0.0
    wrong_results: int = 0
    approximate_results: int = 0
    hits_lost: int = 0
    rows_dropped: int = 0
    job_switch_s: list[float] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Progress:
    """Sent by the launch loop itself, so that it also shows that the worker is not hung."""

    stream: int
    finished_lease: int
    is_mining: bool
    # These two count from the previous Progress.
    tally: Tally
    host_s: float


ToWorker = Start | Orders | Lease | Stop
FromWorker = Ready | Failure | VerifiedHit | Progress

"""The messages between an agent and its worker.

Times are `time.monotonic()`, which is the same clock in every process of a host.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from hashfleet_agent.children import Stop
from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory
from hashfleet_kernels.knobs import KnobError, KnobValues
from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS
from hashfleet_kernels.work import Work

# The errors that a child process reports as a Failure. Any other is a bug, and ends it with a traceback.
DEVICE_ERRORS = (DeviceError, KnobError, OSError, MemoryError)


@dataclass(frozen=True, slots=True)
class KernelConfig:
    """The algorithm, backend and knobs of a worker. Changing any of them requires a new worker."""

    algorithm: str
    backend: Language
    knobs: KnobValues
    # The knobs that won the device's race. `knobs` override them, and they are dropped if they do not load.
    raced_knobs: KnobValues = field(default_factory=dict, compare=False)
    # How many of the CPU's runtimes to skip, because they crashed earlier processes.
    skipped_runtimes: int = field(default=0, compare=False)

    def on_next_runtime(self) -> Self:
        return replace(self, skipped_runtimes=self.skipped_runtimes + 1)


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
    """A pool's job, in the form that a worker needs."""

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
        """Whether the pool, having sent this job, refuses shares of `earlier`."""
        return self.key[:2] == earlier.key[:2] and earlier.key.sequence < self.clean_sequence


@dataclass(frozen=True, slots=True)
class TargetedJob:
    """A job with its report target. The worker returns the hits that meet this target."""

    job: Job
    target_number: int
    target: int


@dataclass(frozen=True, slots=True)
class Orders:
    """What a worker should mine, and how hard. Each Orders replaces all earlier ones."""

    # The sequence number of the agent's gRPC stream. A lease is valid only on the stream that granted it.
    stream: int
    targeted: TargetedJob | None
    # None for the device's default.
    launch_ms: float | None
    duty_cycle_percent: float


@dataclass(frozen=True, slots=True)
class Lease:
    """A range of extranonces that only this worker searches."""

    id: int
    space: int
    # The range of extranonces. The end is excluded.
    first: int
    end: int


@dataclass(frozen=True, slots=True)
class Ready:
    """The worker has loaded, passed its self-test and timed itself."""

    rate: float
    # The time of the device's shortest launch. On a slow device this exceeds any launch_ms.
    launch_s: float
    knobs: KnobValues
    default_launch_ms: float = DEFAULT_LAUNCH_MS


@dataclass(frozen=True, slots=True)
class Failure:
    """The worker's last message, which says why it cannot continue."""

    reason: str
    # False when the device is not to blame, so that it is neither quarantined nor put on a fallback.
    is_fault: bool = True

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        if isinstance(error, MemoryError):
            return cls("the host is out of memory", is_fault=False)
        return cls(str(error), is_fault=not isinstance(error, OutOfDeviceMemory))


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
    """What a device has done over some time. These are the fields of a WorkTally."""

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
    """A worker's counts. The launch loop sends them itself, so they also show that it is not hung."""

    stream: int
    finished_lease: int
    is_mining: bool
    # The next two fields count from the previous Progress message.
    tally: Tally
    host_s: float

    @property
    def state(self) -> tuple[int, int, bool]:
        return self.stream, self.finished_lease, self.is_mining


ToWorker = Start | Orders | Lease | Stop
FromWorker = Ready | Failure | VerifiedHit | Progress

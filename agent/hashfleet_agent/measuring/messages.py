"""What is asked of a measuring process, pickled over its stdin. Each request gets one answer."""

from dataclasses import dataclass

from hashfleet_agent.worker.messages import KernelConfig


@dataclass(frozen=True, slots=True)
class Load:
    """Compile and self-test, in place of what was loaded."""

    config: KernelConfig
    solo: bool = False
    profile: bool = False


@dataclass(frozen=True, slots=True)
class Run:
    seconds: float
    launch_ms: float
    # It runs on until it has this many hits. With 0 it is a warm-up, and keeps none.
    least_hits: int = 0


@dataclass(frozen=True, slots=True)
class Check:
    """Re-hash the last run's hits. The answer is its Measurement; that of the other requests is None."""


@dataclass(frozen=True, slots=True)
class Alive:
    """Sent ahead of an answer that takes long."""


Request = Load | Run | Check

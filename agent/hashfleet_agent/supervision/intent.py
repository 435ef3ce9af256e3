"""Decides what a device should be doing, and why."""

from typing import NamedTuple, TypeAlias

from hashfleet_agent.worker.messages import Job, TargetedJob
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import Assignment

State: TypeAlias = device_pb2.DeviceState.ValueType


class Halt(NamedTuple):
    """A local reason why a device may not mine, such as heat or a hold."""

    state: State
    reason: str
    frees_memory: bool = True


class Intent(NamedTuple):
    """What a device's worker should be doing."""

    # The state to report once the worker has caught up.
    state: State
    reason: str = ""
    # The algorithm that the worker should have loaded. None means no change.
    algorithm: Algorithm | None = None
    targeted: TargetedJob | None = None
    frees_memory: bool = False


def decide(
    halt: Halt | None, link_trouble: str, assignment: Assignment | None, job: Job | None, now: float
) -> Intent:
    """Return what a device should do, given its host's state and its coordinator's orders."""
    if halt and halt.frees_memory:
        return Intent(halt.state, halt.reason, frees_memory=True)
    if assignment and assignment.paused:
        return Intent(device_pb2.DEVICE_STATE_PAUSED, assignment.idle_reason, frees_memory=True)
    if assignment is None:
        return _waiting(link_trouble or "the coordinator has not assigned it yet")
    if job is None:
        return _waiting(assignment.idle_reason or "its pool has sent no job yet")
    if now >= job.expires_at:
        return _waiting(f"pool {job.pool} has sent no job for over {job.expires_at - job.arrived_at:.0f} s")
    if (algorithm := ALGORITHMS.get(job.algorithm)) is None:
        return _waiting(f"pool {job.pool} mines {job.algorithm}, which this agent lacks; upgrade the agent")
    if halt:
        return Intent(halt.state, halt.reason)
    target = assignment.report_target
    if target.algorithm != job.algorithm:
        return _waiting(assignment.idle_reason or "waiting for a report target")._replace(algorithm=algorithm)
    targeted = TargetedJob(job, target.number, int.from_bytes(target.target))
    return Intent(device_pb2.DEVICE_STATE_MINING, algorithm=algorithm, targeted=targeted)


def _waiting(reason: str) -> Intent:
    return Intent(device_pb2.DEVICE_STATE_WAITING, reason)

"""Building the messages that agents are sent."""

from hashfleet_coordinator.mining.leases import Lease
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pools import Job
from hashfleet_kernels.work import Span
from hashfleet_proto.v1 import agent_pb2


def _span(span: Span) -> agent_pb2.Span:
    return agent_pb2.Span(offset=span.offset, size=span.size)


def job_wire(run: int, job: Job) -> bytes:
    terms, work = job.terms, job.terms.work
    message = agent_pb2.Job(
        key=agent_pb2.JobKey(run=run, connection=job.connection_id, sequence=job.sequence),
        pool=job.connection.pool.name,
        algorithm=terms.algorithm.name,
        personalization=work.personalization,
        header=work.header,
        extranonce=_span(work.extranonce),
        nonce=_span(work.nonce),
        time=_span(work.time),
        target=terms.algorithm.to_bytes(terms.target),
        space=job.space_id,
        clean=terms.clean,
        max_age_s=terms.max_age_s,
    )
    return agent_pb2.ConnectResponse(jobs=[message]).SerializeToString()


def lease_message(device: FleetDevice, lease: Lease) -> agent_pb2.Lease:
    first, last = lease.bounds
    return agent_pb2.Lease(
        id=lease.id,
        address=device.address,
        worker_id=device.status.worker_id,
        space=lease.space_id,
        first=first,
        last=last,
    )


def _assignment(device: FleetDevice) -> agent_pb2.Assignment:
    assignment = agent_pb2.Assignment(address=device.address, idle_reason=device.idle_reason)
    if device.connection and device.connection.job:
        assignment.connection = device.connection.job.connection_id
    if directive := device.directive:
        assignment.paused = bool(directive.pause_reason)
        assignment.settings.CopyFrom(directive.settings)
        assignment.restart_count = directive.restart_count
    if report := device.targets.current:
        assignment.report_target.number = report.number
        assignment.report_target.algorithm = report.algorithm.name
        assignment.report_target.target = report.algorithm.to_bytes(report.target)
    return assignment


def take_outgoing(agent: Agent) -> bytes:
    """Return all that the agent is owed as one serialised ConnectResponse, or b"" if it is up to date.

    Call this only when the stream can take a message, so that a slow agent skips to the newest job. Joined
    protobuf messages read as one merged message, which lets every stream share one copy of a job.
    """
    stream = agent.stream
    if stream is None:
        return b""
    wire, stream.job_arrived_at = b"", None
    if stream.desired_changed or stream.leases or stream.acknowledgements or stream.verdicts:
        message = agent_pb2.ConnectResponse(
            leases=stream.leases, acknowledged_shares=stream.acknowledgements, verdicts=stream.verdicts
        )
        stream.leases, stream.acknowledgements, stream.verdicts = [], [], []
        if stream.desired_changed:
            stream.desired_changed = False
            agent.desired_revision += 1
            message.desired.revision = agent.desired_revision
            message.desired.assignments.extend(map(_assignment, agent.devices.values()))
            stream.connections = tuple(
                {device.connection: None for device in agent.devices.values() if device.connection}
            )
            in_use = {connection.job.connection_id for connection in stream.connections if connection.job}
            stream.sent_jobs = {key: sent for key, sent in stream.sent_jobs.items() if key in in_use}
        wire = message.SerializeToString()
    if stream.tasks:
        wire += agent_pb2.ConnectResponse(tasks=stream.tasks).SerializeToString()
        stream.tasks = []
    for connection in stream.connections:
        if (job := connection.job) and stream.sent_jobs.get(job.connection_id) != job.sequence:
            if job.connection_id in stream.sent_jobs:
                stream.job_arrived_at = job.arrived_at
            stream.sent_jobs[job.connection_id] = job.sequence
            wire += job.wire
    if wire:
        agent.limits.expect_answers()
    return wire

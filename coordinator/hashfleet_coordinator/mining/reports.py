"""Applies an agent's reports to its devices, and passes the work and events on to the history."""

from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.limits import vet_status
from hashfleet_coordinator.mining.members import FleetDevice, StoredDetail, StoredStatus
from hashfleet_coordinator.mining.records import EventKind, WorkRecord
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import DeviceStatus, WorkTally

_EVENT_KINDS = {
    DeviceEvent.KIND_WORKER_CRASHED: EventKind.WORKER_CRASHED,
    DeviceEvent.KIND_WORKER_HUNG: EventKind.WORKER_HUNG,
    DeviceEvent.KIND_QUARANTINED: EventKind.QUARANTINED,
    DeviceEvent.KIND_DEVICE_MISSING: EventKind.DEVICE_MISSING,
    DeviceEvent.KIND_XID: EventKind.XID,
    DeviceEvent.KIND_OVERHEATED: EventKind.OVERHEATED,
    DeviceEvent.KIND_SETTINGS_REAPPLIED: EventKind.SETTINGS_REAPPLIED,
}


def take_event(agent: str, event: DeviceEvent, effects: Effects, now: float) -> None:
    if kind := _EVENT_KINDS.get(event.kind):
        message = f"{agent}/{event.address}: {event.message}"
        effects.event(now, kind, message, agent=agent, device=event.address)


def take_status(device: FleetDevice, status: DeviceStatus, effects: Effects, now: float) -> None:
    # Holding these two parts lets the calls below reuse their Python objects. Otherwise protobuf would make
    # new ones at each read.
    telemetry, all_tallies = status.telemetry, [*status.tallies]
    elapsed_s = now - device.reported_at
    vet_status(status, elapsed_s)
    device.leases.note_report(elapsed_s)
    if status.worker_id != device.status.worker_id:
        device.leases.finish()
    elif status.finished_lease != device.status.finished_lease:
        device.leases.finish(status.finished_lease)
    if status.HasField("detail"):
        device.detail = StoredDetail.of(status.detail)
    device.status = StoredStatus.of(status)
    device.trend.update(status, device.directive.settings if device.directive else None, now)
    device.restarts += status.restarts
    energy_j = status.energy_j if status.HasField("energy_j") else None
    if energy_j is not None:
        device.energy_j = (device.energy_j or 0.0) + energy_j

    tallies = [tally for tally in all_tallies if tally.algorithm in ALGORITHMS]
    for tally in tallies:
        _add_up(device, tally)
        for switch_s in tally.job_switch_s:
            effects.timings.job_switch[tally.algorithm].add(switch_s)
    # Time, energy and heat belong to the whole device, so only the last algorithm's record includes them.
    for tally in tallies[:-1]:
        effects.history.work(_record(device, tally, now + effects.unix_offset))
    last = tallies[-1] if tallies else WorkTally(algorithm=device.algorithm if device.pool else "")
    record = _record(
        device,
        last,
        now + effects.unix_offset,
        observed_s=elapsed_s,
        energy_j=energy_j,
        # An unset reading is 0, which `vet_status` never lets through as a temperature.
        temperature_c=telemetry.temperature_c or None,
    )
    effects.history.work(record)
    device.reported_at = now


def _add_up(device: FleetDevice, tally: WorkTally) -> None:
    totals = device.totals[tally.algorithm]
    totals.claimed += tally.work
    totals.superseded += tally.superseded_work
    totals.mining_s += tally.mining_s
    totals.positions += tally.positions
    totals.wrong_results += tally.wrong_results
    totals.approximate_results += tally.approximate_results
    totals.hits_lost += tally.hits_lost
    totals.rows_dropped += tally.rows_dropped
    totals.verified_rate.mined_for(tally.mining_s)


def _record(
    device: FleetDevice,
    tally: WorkTally,
    time: float,
    observed_s: float = 0.0,
    energy_j: float | None = None,
    temperature_c: float | None = None,
) -> WorkRecord:
    verified_work, proof_shares = device.unrecorded.pop(tally.algorithm, (0.0, 0))
    return WorkRecord(
        time=time,
        agent=device.agent.name,
        device=device.address,
        pool=device.last_pools.get(tally.algorithm, ""),
        algorithm=tally.algorithm,
        observed_s=observed_s,
        mining_s=tally.mining_s,
        claimed_work=tally.work,
        verified_work=verified_work,
        proof_shares=proof_shares,
        wrong_results=tally.wrong_results,
        energy_j=energy_j,
        temperature_c=temperature_c,
    )

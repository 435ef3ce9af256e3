"""The fleet's state as the rows that `coordinatorctl --format json` prints and the JSON API serves.

Values are in base units, and None stands for what is unknown. A released key is never renamed or removed.
New keys go last, because CSV has the same order.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_coordinator.queries.snapshot import (
    DeviceTotals,
    Earning,
    FleetSnapshot,
    device_name,
    reading,
    state_name,
    summed_shares,
)
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView, LeaseView, PoolView
from hashfleet_proto.v1.tasks_pb2 import LogLine

Row = Mapping[str, Any]

_SENSORS = (
    "power_w",
    "power_limit_w",
    "temperature_c",
    "junction_temperature_c",
    "memory_temperature_c",
    "core_clock_mhz",
    "memory_clock_mhz",
    "fan_percent",
)
_GOOD_VERDICTS = ("accepted", "submitted")
MOST_PROBLEMS_IN_STATUS = 10


def to_json(rows: Row | list[Row]) -> str:
    """Encode a row, or a list of rows, with times in ISO 8601."""
    return json.dumps(rows, default=datetime.isoformat)


def optional(message: Message, field: str, convert: Callable[..., object] = lambda value: value) -> object:
    """Return a message's field for a row, or None when the field is unset."""
    return convert(getattr(message, field)) if message.HasField(field) else None


def moment(timestamp: Timestamp) -> datetime:
    return timestamp.ToDatetime(UTC)


def describe_shares(verdicts: Mapping[str, int]) -> str:
    in_order = sorted(verdicts.items(), key=lambda item: (item[0] not in _GOOD_VERDICTS, item[0]))
    return ", ".join(f"{count} {verdict}" for verdict, count in in_order if count) or "none"


def status_row(fleet: FleetSnapshot) -> Row:
    totals = fleet.totals
    problems = [problem.message for problem in fleet.problems[:MOST_PROBLEMS_IN_STATUS]]
    if more := len(fleet.problems) - len(problems):
        problems.append(f"and {more} more; see `coordinatorctl problems`")
    return {
        "coordinators": len(fleet.coordinators),
        "agents": len(fleet.agents),
        "agents_connected": sum(agent.connected for agent in fleet.agents),
        "devices": len(fleet.devices),
        "devices_mining": totals.mining,
        "device_states": totals.states,
        "rates": {algorithm: rate.per_s for algorithm, rate in totals.rates.items()},
        "power_w": totals.power_w,
        "shares": summed_shares(pool.shares for pool in fleet.pools),
        "blocks_submitted": sum(pool.blocks_submitted for pool in fleet.pools),
        "problems": problems,
        "earning": fleet.earning is Earning.YES,
        **fleet.profit._asdict(),
    }


def problem_row(problem: Problem) -> Row:
    return {
        "id": problem.id,
        "kind": problem.kind,
        "severity": problem.severity.value,
        "agent": problem.agent,
        "device": problem.device,
        "pool": problem.pool,
        "since": None if problem.since is None else datetime.fromtimestamp(problem.since, UTC),
        "message": problem.message,
        "advice": problem.advice,
        "devices": list(problem.devices),
    }


AGENT_STATES = ("connected", "offline", "revoked")


def agent_state(view: AgentView) -> str:
    return "revoked" if view.revoked else "connected" if view.connected else "offline"


def agent_rows(fleet: FleetSnapshot) -> list[Row]:
    return [agent_row(view, fleet.devices_by_agent.get(view.name, ())) for view in fleet.agents]


def agent_row(view: AgentView, devices: Iterable[DeviceView] = ()) -> Row:
    totals = DeviceTotals.of(devices)
    hottest = totals.hottest
    return {
        "agent": view.name,
        "state": agent_state(view),
        "since": moment(view.since),
        "devices": view.devices,
        "devices_mining": view.devices_mining,
        "version": view.version,
        "address": view.peer_address,
        "coordinator": view.coordinator,
        "labels": dict(sorted(view.labels.items())),
        "worker_name": view.worker_name,
        "rates": {algorithm: rate.per_s for algorithm, rate in totals.rates.items()},
        "units": {algorithm: rate.unit for algorithm, rate in totals.rates.items()},
        "power_w": totals.power_w,
        "temperature_c": hottest.telemetry.temperature_c if hottest else None,
        "hottest_device": hottest.info.address if hottest else None,
        "hottest_number": optional(hottest, "number") if hottest else None,
        "commit": view.build.commit,
        "allows_upgrades": view.build.allows_upgrades,
        "upgrade_failure": view.build.upgrade_failure,
    }


def device_row(view: DeviceView) -> Row:
    throttling = view.telemetry.throttling
    return {
        "name": device_name(view),
        "agent": view.agent,
        "device": view.info.address,
        "model": view.info.model,
        "vendor": view.info.vendor,
        "state": state_name(view.state),
        "reason": view.reason,
        "pool": view.pool,
        "on_backup_pool": view.on_backup_pool,
        "algorithm": view.algorithm,
        "backend": view.backend,
        "backend_reason": view.detail.backend_reason,
        "unit": view.unit,
        "claimed_rate": view.claimed_rate,
        "verified_rate": optional(view, "verified_rate"),
        "verified_rate_error": optional(view, "verified_rate_error"),
        "host_share": view.host_share,
        **{sensor: reading(view, sensor) for sensor in _SENSORS},
        "throttling": optional(
            view.telemetry, "throttling", lambda _: [field.name for field, _ in throttling.ListFields()]
        ),
        "shares": dict(sorted(view.shares.items())),
        "wrong_results": view.wrong_results,
        "approximate_results": view.approximate_results,
        "restarts": view.restarts,
        "revision": view.revision,
        "coordinator": view.coordinator,
        "note": view.reason or view.detail.backend_reason,
        "number": optional(view, "number"),
    }


def log_row(line: LogLine) -> Row:
    return {"time": moment(line.time), "level": line.level, "message": line.message}


def pool_row(view: PoolView) -> Row:
    return {
        "pool": view.name,
        "url": view.url,
        "algorithm": view.algorithm,
        "state": view.state,
        "reason": view.reason,
        "connections": view.connections,
        "devices": view.devices,
        "unit": view.unit,
        "rate": view.rate,
        "job_age_s": optional(view, "job_age_s"),
        "difficulty": optional(view, "difficulty"),
        "shares": dict(sorted(view.shares.items())),
        "submit_latency_s": optional(view, "submit_latency_s"),
        "solo": view.solo,
        "practice": view.practice,
        "blocks_submitted": view.blocks_submitted,
        "best_share_difficulty": view.best_share_difficulty,
        "expected_block_time_s": optional(view, "expected_block_time_s"),
        "coordinator": view.coordinator,
        "note": pool_note(view),
        "login": view.login,
        "on_probation": view.on_probation,
    }


def pool_note(view: PoolView) -> str:
    if view.reason:
        return view.reason
    if view.practice:
        return "practice work earns nothing"
    if not view.solo:
        return "on probation after a failure" if view.on_probation and not view.devices else ""
    best_share = units.scaled(view.best_share_difficulty)
    note = f"solo: {view.blocks_submitted} blocks submitted, best share {best_share}"
    if view.HasField("expected_block_time_s"):
        note += f", a block expected every {units.duration(view.expected_block_time_s)}"
    return note


def lease_row(view: LeaseView) -> Row:
    return {
        "lease": view.id,
        "agent": view.agent,
        "device": view.address,
        "space": view.space,
        "first": view.first.hex(),
        "last": view.last.hex(),
        "extranonces": int.from_bytes(view.last) - int.from_bytes(view.first) + 1,
        "granted": moment(view.granted),
        "coordinator": view.coordinator,
    }

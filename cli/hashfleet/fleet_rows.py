"""Agents, devices, pools and leases as the rows and columns of listings."""

from collections.abc import Iterable, Mapping

from hashfleet import display
from hashfleet.ctl.connection import moment, optional
from hashfleet.listing import Column, Row
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView, LeaseView, PoolView

_READINGS = (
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


def state_name(state: DeviceState.ValueType) -> str:
    known = state in DeviceState.values()
    return DeviceState.Name(state).removeprefix("DEVICE_STATE_").lower() if known else "unknown"


def describe_shares(verdicts: Mapping[str, int]) -> str:
    in_order = sorted(verdicts.items(), key=lambda item: (item[0] not in _GOOD_VERDICTS, item[0]))
    return ", ".join(f"{count} {verdict}" for verdict, count in in_order if count) or "none"


def agent_row(view: AgentView) -> Row:
    return {
        "agent": view.name,
        "state": "revoked" if view.revoked else "connected" if view.connected else "offline",
        "since": moment(view.since),
        "devices": view.devices,
        "devices_mining": view.devices_mining,
        "version": view.version,
        "address": view.peer_address,
        "coordinator": view.coordinator,
        "labels": dict(sorted(view.labels.items())),
    }


AGENT_COLUMNS = (
    Column("agent"),
    Column("state"),
    Column("since"),
    Column("devices", "mining", lambda row: f"{row['devices_mining']} of {row['devices']}"),
    Column("version"),
    Column("address"),
    Column("labels"),
)


def device_row(view: DeviceView) -> Row:
    throttling = view.telemetry.throttling
    return {
        "name": f"{view.agent}/{view.info.address}",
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
        **{reading: optional(view.telemetry, reading) for reading in _READINGS},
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
    }


def _verified(row: Row) -> str:
    error = row["verified_rate_error"] / row["verified_rate"]
    return f"{display.rate(row['verified_rate'], row['unit'])} ±{error:.0%}"


def _rate_of(key: str) -> Column:
    return Column(key, "rate", lambda row: display.rate(row[key], row["unit"]) if row[key] else "-")


DEVICE_COLUMNS = (
    Column("name", "device"),
    Column("model", render=lambda row: row["model"][:28]),
    Column("state"),
    Column("pool"),
    Column("backend"),
    _rate_of("claimed_rate"),
    Column("verified_rate", "verified", _verified),
    Column("power_w", "power", lambda row: f"{row['power_w']:.0f} W"),
    Column("temperature_c", "temp", lambda row: f"{row['temperature_c']:.0f} °C"),
    Column("note"),
)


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
    }


def pool_note(view: PoolView) -> str:
    if view.reason:
        return view.reason
    if view.practice:
        return "practice work earns nothing"
    if not view.solo:
        return ""
    best_share = display.scaled(view.best_share_difficulty)
    note = f"solo: {view.blocks_submitted} blocks submitted, best share {best_share}"
    if view.HasField("expected_block_time_s"):
        note += f", a block expected every {display.duration(view.expected_block_time_s)}"
    return note


POOL_COLUMNS = (
    Column("pool"),
    Column("algorithm"),
    Column("state"),
    Column("devices"),
    _rate_of("rate"),
    Column("job_age_s", "job age", lambda row: display.duration(row["job_age_s"])),
    Column("difficulty", render=lambda row: display.scaled(row["difficulty"])),
    Column("shares", render=lambda row: describe_shares(row["shares"])),
    Column("note"),
)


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


LEASE_COLUMNS = tuple(map(Column, ("lease", "agent", "device", "space", "first", "extranonces", "granted")))


def rates_by_algorithm(devices: Iterable[DeviceView]) -> dict[str, tuple[float, str]]:
    """Each algorithm's claimed rate and unit. Different algorithms are never added together."""
    rates: dict[str, tuple[float, str]] = {}
    for device in devices:
        if device.claimed_rate:
            rates[device.algorithm] = (
                rates.get(device.algorithm, (0, ""))[0] + device.claimed_rate,
                device.unit,
            )
    return rates

"""The dashboard for one host, which shows what is wrong with a card."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.generator.frame import DEVICE_DASHBOARD_UID, any_of, dashboard, marks, one_of, some_of
from grafana.generator.panels import (
    DEVICE_STATE_COLORS,
    VERDICT_COLORS,
    Query,
    graph,
    listing,
    stacked,
    timeline,
)
from grafana.generator.queries import RATE_UNITS, by_unit, claimed_against_verified, rate, work_per_joule

_HOST = 'agent="$agent"'
_DEVICES = f'{_HOST}, device=~"$device"'
_WORK = f'{_DEVICES}, algorithm=~"$algorithm"'
_NAME = "{{device}}"


def _gauge(name: str, unit: str, legend: str = "", part: str = "") -> Query:
    """`part` is a label that divides a device's readings."""
    by, legend = (f"device, {part}", f"{{{{{part}}}}}") if part else ("device", legend)
    return Query(f"max by ({by}) (hashfleet_device_{name}{{{_DEVICES}}})", f"{_NAME} {legend}".strip(), unit)


def _work(counter: str, by: str = "device, algorithm", window: str = "$__rate_interval") -> str:
    return rate(f"hashfleet_{counter}_total{{{_WORK}}}", by, window)


def _recent(series: str, legend: str) -> Query:
    return Query(f"round(sum by (device) (increase({series}[15m])))", f"{_NAME} {legend}")


def _work_panels() -> list[timeseries.Panel]:
    speed = f"{_work('hashes')} / ({_work('mining_seconds')} > 0)"
    return [
        graph("Rate while mining", *by_unit(speed, _NAME, RATE_UNITS)),
        claimed_against_verified(_WORK, "device, algorithm", _NAME),
        graph("Efficiency", *work_per_joule(_DEVICES, "device, algorithm", _NAME)),
    ]


def _sensor_panels() -> list[timeseries.Panel]:
    return [
        graph("Temperature", _gauge("temperature_celsius", "celsius", part="sensor")),
        graph("Power", _gauge("power_watts", "watt"), _gauge("power_limit_watts", "watt", "limit")),
        graph("Fan", _gauge("fan_ratio", "percentunit")).max(1),
        graph("Clocks", _gauge("clock_hertz", "hertz", part="clock")),
        graph("Throttling", _gauge("throttled", "bool_yes_no", part="cause")).max(1),
        graph(
            "Profile",
            _gauge("profile_revision", "none", "revision"),
            _gauge("refused_settings", "short", "refused settings"),
        ).decimals(0),
    ]


def _loss_panels() -> list[timeseries.Panel]:
    shares = rate(f"hashfleet_device_shares_total{{{_DEVICES}}}", "verdict", "15m")
    superseded = f"{_work('superseded_hashes')} / ({_work('hashes')} > 0)"
    nonces = f"({_work('solver_nonces')} > 0)"
    return [
        stacked("Shares a minute", Query(f"60 * {shares}", "{{verdict}}"), VERDICT_COLORS).span(6),
        graph(
            "Faults in 15 min",
            _recent(f"hashfleet_wrong_results_total{{{_WORK}}}", "wrong results"),
            _recent(f"hashfleet_approximate_results_total{{{_WORK}}}", "approximate results"),
            _recent(f"hashfleet_lost_hits_total{{{_WORK}}}", "lost hits"),
            _recent(f"hashfleet_device_restarts_total{{{_DEVICES}}}", "restarts"),
        ).span(6),
        graph(
            "Overhead",
            Query(superseded, f"{_NAME} superseded work", "percentunit"),
            _gauge("host_share_ratio", "percentunit", "host share"),
        ).span(6),
        graph(
            "Yield of an Equihash nonce",
            Query(f"{_work('hashes')} / {nonces}", f"{_NAME} solutions", "none"),
            Query(f"{_work('solver_dropped_rows')} / {nonces}", f"{_NAME} dropped rows"),
        )
        .span(6)
        .no_value("No device mines Equihash"),
    ]


def build() -> Dashboard:
    checksum = f"hashfleet_device_settings_checksum{{{_DEVICES}}}"
    changed = f"group by (device) ({checksum} != {checksum} offset $__interval)"
    identity = f"topk by (device) (1, hashfleet_device_info{{{_DEVICES}}})"
    described = (
        f"hashfleet_device_assignment_info{{{_DEVICES}}} * on (device) group_left (model, driver) {identity}"
    )
    return dashboard(
        DEVICE_DASHBOARD_UID,
        "host and devices",
        [
            one_of("agent", "hashfleet_agent_connected"),
            some_of("device", f"hashfleet_device_info{{{_HOST}}}"),
            any_of("algorithm", f"hashfleet_hashes_total{{{_HOST}}}"),
        ],
        [
            listing("Devices", described, "device", "model", "driver", "backend", "algorithm", "pool"),
            timeline("State", f"hashfleet_device_state{{{_DEVICES}}}", "device", DEVICE_STATE_COLORS),
            *_work_panels(),
            *_sensor_panels(),
            *_loss_panels(),
        ],
        [marks("Settings changes", changed, f"New settings for {_NAME}", "blue")],
    )

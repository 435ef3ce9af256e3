"""Pools, and the coordinators themselves."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.generator.frame import any_of, dashboard, some_of
from grafana.generator.panels import VERDICT_COLORS, Query, graph, listing, stacked, timeline
from grafana.generator.queries import AMOUNT_UNITS, by_unit, percentiles, rate

_COORDINATORS = 'instance=~"$instance"'
_POOLS = f'{_COORDINATORS}, pool=~"$pool"'
_STATE_COLORS = {
    "refused": "dark-red",
    "down": "red",
    "no-peers": "orange",
    "not-synced": "yellow",
    "connecting": "blue",
    "live": "green",
}


def _pools(function: str, name: str, unit: str = "short", legend: str = "") -> Query:
    return Query(
        f"{function} by (pool) (hashfleet_{name}{{{_POOLS}}})", f"{{{{pool}}}} {legend}".strip(), unit
    )


def _coordinators(expression: str, unit: str, legend: str) -> Query:
    """SELECT in the expression stands for the chosen coordinators."""
    return Query(expression.replace("SELECT", _COORDINATORS), f"{{{{instance}}}} {legend}", unit)


def _pool_panels() -> list[timeseries.Panel]:
    shares = f"hashfleet_shares_total{{{_POOLS}}}"
    bad = f'hashfleet_shares_total{{{_POOLS}, verdict!~"accepted|submitted"}}'
    refused = f"{rate(bad, 'pool', '15m')} / ({rate(shares, 'pool', '15m')} > 0)"
    difficulty = f"max by (pool, algorithm) (hashfleet_pool_difficulty{{{_POOLS}}})"
    blocks = f"round(sum by (pool) (increase(hashfleet_blocks_total{{{_POOLS}}}[1d])))"
    return [
        graph(
            "Devices and connections",
            _pools("sum", "pool_devices", legend="devices"),
            _pools("sum", "pool_connections", legend="connections"),
        ).span(12),
        stacked(
            "Shares a minute", Query(f"60 * {rate(shares, 'verdict', '15m')}", "{{verdict}}"), VERDICT_COLORS
        ),
        graph("Shares not accepted, 15 min", Query(refused, "{{pool}}", "percentunit")),
        graph("Submit latency", *percentiles("hashfleet_pool_submit_latency_seconds", _POOLS, "pool")),
        graph("Job age", _pools("max", "pool_job_age_seconds", "s")).span(6),
        graph("Work for a share", *by_unit(difficulty, "{{pool}}", AMOUNT_UNITS)).span(6),
        graph("Lease space left", _pools("min", "pool_lease_space_left_ratio", "percentunit")).span(6).max(1),
        graph("Blocks in a day", Query(blocks, "{{pool}}")).span(6).decimals(0),
    ]


def _coordinator_panels() -> list[timeseries.Panel]:
    chosen_algorithms = f'{_COORDINATORS}, algorithm=~"$algorithm"'
    return [
        graph("Agents", _coordinators("hashfleet_agents{SELECT}", "short", "{{state}}")).decimals(0),
        graph("Job fan-out", *percentiles("hashfleet_job_fan_out_seconds", _COORDINATORS, "instance")),
        graph("Job switch", *percentiles("hashfleet_job_switch_seconds", chosen_algorithms, "algorithm")),
        graph(
            "Database",
            _coordinators("hashfleet_history_lag_seconds{SELECT}", "s", "lag"),
            _coordinators("hashfleet_history_queued_records{SELECT}", "short", "queued"),
            _coordinators(
                "increase(hashfleet_history_dropped_records_total{SELECT}[1h])", "short", "dropped in 1 h"
            ),
        ).span(12),
        graph(
            "Processor and memory",
            _coordinators(
                "rate(hashfleet_process_cpu_seconds_total{SELECT}[$__rate_interval])",
                "percentunit",
                "of a core",
            ),
            _coordinators("hashfleet_process_resident_memory_bytes{SELECT}", "bytes", "memory"),
        ).span(12),
    ]


def build() -> Dashboard:
    return dashboard(
        "hashfleet-pools",
        "pools and coordinators",
        [
            any_of("instance", "hashfleet_build_info").label("Coordinator"),
            any_of("algorithm", "hashfleet_pool_info"),
            some_of("pool", 'hashfleet_pool_info{algorithm=~"$algorithm"}'),
            any_of("agent", "hashfleet_agent_connected"),
        ],
        [
            timeline("Pool state", f"hashfleet_pool_state{{{_POOLS}}}", "pool", _STATE_COLORS),
            *_pool_panels(),
            *_coordinator_panels(),
            listing("Coordinators", f"hashfleet_build_info{{{_COORDINATORS}}}", "instance", "version"),
            listing(
                "Agents' coordinators and versions",
                f'hashfleet_agent_info{{{_COORDINATORS}, agent=~"$agent"}}',
                *("agent", "instance", "version"),
            ),
        ],
    )

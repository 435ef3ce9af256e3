"""Builds each scrape from live state, so that a forgotten agent or a removed pool leaves no series behind."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.utils import floatToGoString

from hashfleet_coordinator.api.metrics.catalog import Metric
from hashfleet_coordinator.api.metrics.members import FINAL_VERDICTS, member_series, problem_series
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.pools import Pool
from hashfleet_coordinator.mining.records import BOUNDS_S, DurationHistogram
from hashfleet_coordinator.queries.fleet import HistoryBacklog
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import VERSION

# A tuple of label values, in the order of the metric's labels.
LabelValues = TypeVar("LabelValues", bound=tuple[str, ...])

_BOUND_LABELS = [floatToGoString(bound_s) for bound_s in BOUNDS_S]  # type: ignore[no-untyped-call]


def _family(metric: Metric, values: Mapping[LabelValues, float]) -> Family:
    kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    family = kind(metric.exported_name, metric.description, labels=metric.labels)
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family


def _histogram(metric: Metric, values: Mapping[LabelValues, DurationHistogram]) -> Family:
    family = HistogramMetricFamily(metric.exported_name, metric.description, labels=metric.labels)
    for labels, durations in values.items():
        buckets = list(zip(_BOUND_LABELS, accumulate(durations.counts), strict=True))
        family.add_metric(labels, buckets, durations.total_s)
    return family


def _pool_families(pools: list[Pool]) -> Iterator[Family]:
    shares = {(pool.name, verdict): pool.shares[verdict] for pool in pools for verdict in FINAL_VERDICTS}
    yield _family(Metric.SHARES_TOTAL, shares)
    yield _family(Metric.BLOCKS_TOTAL, {(pool.name,): pool.blocks_submitted for pool in pools})
    yield _family(Metric.POOL_STATE, {(pool.name, pool.state): 1 for pool in pools})
    kinds = [(pool.name, pool.algorithm.name, str(pool.spec.is_practice).lower()) for pool in pools]
    yield _family(Metric.POOL_INFO, dict.fromkeys(kinds, 1))
    yield _family(Metric.POOL_CONNECTIONS, {(pool.name,): len(pool.live_connections) for pool in pools})
    devices = {(pool.name,): sum(len(link.devices) for link in pool.connections) for pool in pools}
    yield _family(Metric.POOL_DEVICES, devices)
    yield _histogram(
        Metric.POOL_SUBMIT_LATENCY_SECONDS, {(pool.name,): pool.submit_latency for pool in pools}
    )


def _job_families(pools: list[Pool], now: float) -> Iterator[Family]:
    ages: dict[tuple[str], float] = {}
    difficulties: dict[tuple[str, str], float] = {}
    spaces: dict[tuple[str], float] = {}
    for pool in pools:
        if job := pool.job:
            algorithm = job.terms.algorithm
            ages[pool.name,] = now - job.arrived_at
            difficulties[pool.name, algorithm.name] = algorithm.work_at(job.terms.target)
            spaces[pool.name,] = min(link.job.space.part_left for link in pool.connections if link.job)
    yield _family(Metric.POOL_JOB_AGE_SECONDS, ages)
    yield _family(Metric.POOL_DIFFICULTY, difficulties)
    yield _family(Metric.POOL_LEASE_SPACE_LEFT_RATIO, spaces)


@dataclass(frozen=True, slots=True, eq=False)
class Exporter:
    fleet: Fleet
    history: HistoryBacklog
    revision: Callable[[], int]
    dropped_proof_shares: Callable[[], int]
    problems: Callable[[], Sequence[Problem]] = tuple
    earnings_series: Callable[[], Iterable[str]] = tuple

    def scrape(self) -> Iterator[str]:
        """Yield Prometheus's text format in pieces, each of which is quick to make."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(namespace="hashfleet", registry=registry)
        yield generate_latest(registry).decode()
        yield from problem_series(self.problems())
        yield from self.earnings_series()
        yield from member_series(list(self.fleet.agents.values()))

    def collect(self) -> Iterator[Family]:
        pools = list(self.fleet.pools.values())
        yield from _pool_families(pools)
        yield from _job_families(pools, time.monotonic())

        connected = [agent.stream is not None for agent in self.fleet.agents.values() if agent.is_listed]
        yield _family(
            Metric.AGENTS, {("connected",): connected.count(True), ("offline",): connected.count(False)}
        )
        yield _family(Metric.ALGORITHM_INFO, {(name, each.unit): 1 for name, each in ALGORITHMS.items()})
        yield _family(Metric.PROFILE_REVISION, {(): self.revision()})
        yield _family(Metric.BUILD_INFO, {(VERSION,): 1})

        timings = self.fleet.effects.timings
        switches = {pool.algorithm.name: DurationHistogram() for pool in pools} | timings.job_switch
        yield _histogram(Metric.JOB_SWITCH_SECONDS, {(name,): each for name, each in switches.items()})
        yield _histogram(Metric.JOB_FAN_OUT_SECONDS, {(): timings.job_fan_out})
        yield _family(Metric.DROPPED_PROOF_SHARES_TOTAL, {(): self.dropped_proof_shares()})

        yield _family(Metric.HISTORY_LAG_SECONDS, {(): self.history.lag_s})
        yield _family(Metric.HISTORY_QUEUED_RECORDS, {(): self.history.queued})
        yield _family(Metric.HISTORY_DROPPED_RECORDS_TOTAL, {(): self.history.dropped})

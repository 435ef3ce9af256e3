"""Turns sums of work into the figures that an operator reads."""

from dataclasses import dataclass, field
from typing import Self

from hashfleet_coordinator.history.work_sums import WorkSums
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.history_pb2 import Group, WorkTotals

_LARGEST_COUNT = 2**63


@dataclass(slots=True)
class PricedWork:
    sums: WorkSums = field(default_factory=WorkSums)
    cost: float = 0.0
    priced_j: float = 0.0

    def add(self, other: Self) -> None:
        self.sums.add(other.sums)
        self.cost += other.cost
        self.priced_j += other.priced_j


def _ratio(amount: float, per: float) -> float | None:
    return amount / per if per else None


def work_totals(group: Group, algorithm: str, work: PricedWork, spans_s: list[float]) -> WorkTotals:
    """Return a group's figures. `spans_s` has the time in which each of its devices could have mined."""
    sums = work.sums
    span_s = max(spans_s)
    is_metered = bool(sums.metered_s or sums.energy_j)
    return WorkTotals(
        group=group,
        algorithm=algorithm,
        unit=ALGORITHMS[algorithm].unit if algorithm in ALGORITHMS else "",
        devices=len(spans_s),
        claimed_work=sums.claimed_work,
        verified_work=sums.verified_work,
        claimed_rate=_ratio(sums.claimed_work, span_s) or 0,
        verified_rate=_ratio(sums.verified_work, span_s) or 0,
        mining_s=sums.mining_s,
        uptime=min(_ratio(sums.mining_s, sum(spans_s)) or 0, 1),
        proof_shares=min(round(sums.proof_shares), _LARGEST_COUNT),
        wrong_results=min(round(sums.wrong_results), _LARGEST_COUNT),
        energy_j=sums.energy_j if is_metered else None,
        power_w=_ratio(sums.energy_j, span_s) if is_metered else None,
        work_per_joule=_ratio(sums.metered_work, sums.energy_j) if algorithm else None,
        temperature_mean_c=_ratio(sums.temperature_sum_c, sums.temperature_readings),
        temperature_max_c=sums.temperature_max_c,
        cost=work.cost if work.priced_j else None,
        unpriced_energy_j=max(round(sums.energy_j - work.priced_j), 0),
    )

"""Work, energy and heat, added up over any stretch of time."""

from dataclasses import dataclass, fields
from operator import attrgetter
from struct import Struct
from typing import NamedTuple, Self

from hashfleet_coordinator.mining.records import WorkRecord

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86400
_LARGEST_AMOUNT = 1e30


def storable_amount(value: float) -> float:
    """Return 0 in place of a negative number, NaN, or a number so large that sums would overflow."""
    return float(value) if 0 < value <= _LARGEST_AMOUNT else 0.0


class Series(NamedTuple):
    agent: str
    device: str
    pool: str
    algorithm: str


@dataclass(slots=True)
class WorkSums:
    """Totals for a stretch of time. The fields are the columns of `work_minutes` and `work_hours`."""

    observed_s: float = 0.0
    mining_s: float = 0.0
    claimed_work: float = 0.0
    verified_work: float = 0.0
    proof_shares: float = 0.0
    wrong_results: float = 0.0
    energy_j: float = 0.0
    # The time and work that `energy_j` covers. Without these, a card with no meter would look efficient.
    metered_s: float = 0.0
    metered_work: float = 0.0
    temperature_sum_c: float = 0.0
    temperature_readings: float = 0.0
    temperature_max_c: float | None = None

    def add_record(self, record: WorkRecord) -> None:
        observed_s = storable_amount(record.observed_s)
        claimed_work = storable_amount(record.claimed_work)
        self.observed_s += observed_s
        self.mining_s += storable_amount(record.mining_s)
        self.claimed_work += claimed_work
        self.verified_work += storable_amount(record.verified_work)
        self.proof_shares += storable_amount(record.proof_shares)
        self.wrong_results += storable_amount(record.wrong_results)
        if record.energy_j is not None:
            self.energy_j += storable_amount(record.energy_j)
            self.metered_s += observed_s
            self.metered_work += claimed_work
        if temperature_c := storable_amount(record.temperature_c or 0):
            self.temperature_sum_c += temperature_c
            self.temperature_readings += 1
            self.temperature_max_c = max(self.temperature_max_c or 0, temperature_c)

    def add(self, other: Self) -> None:
        for name in ADDITIVE:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        if other.temperature_max_c is not None:
            self.temperature_max_c = max(self.temperature_max_c or 0, other.temperature_max_c)


COLUMNS = tuple(each.name for each in fields(WorkSums))
ADDITIVE = COLUMNS[:-1]
_additive_sums = attrgetter(*ADDITIVE)
_FIGURES = Struct(f"{1 + len(COLUMNS)}d")


class MinuteOfWork(NamedTuple):
    start: int
    series: Series
    # The start of the earliest record in the sum.
    first_seen: float
    sums: WorkSums


def pack_figures(first_seen: float, sums: WorkSums) -> bytes:
    # A highest temperature is above 0, so 0 can stand for none.
    return _FIGURES.pack(first_seen, *_additive_sums(sums), sums.temperature_max_c or 0)


def unpack_figures(figures: bytes) -> tuple[float, WorkSums]:
    values = _FIGURES.unpack(figures)
    sums = WorkSums(*values[1:])
    sums.temperature_max_c = sums.temperature_max_c or None
    return values[0], sums


class PackedMinute(NamedTuple):
    """A `MinuteOfWork` in a third of the memory. A large fleet has thousands open, and replaces them all."""

    start: int
    series: Series
    # From `pack_figures`.
    figures: bytes

    def unpack(self) -> MinuteOfWork:
        return MinuteOfWork(self.start, self.series, *unpack_figures(self.figures))

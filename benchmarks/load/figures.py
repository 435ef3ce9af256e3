"""What a run measured, and the targets that it is held to."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from statistics import mean
from typing import NamedTuple

MEDIAN_RATIO = 1.5
P99_RATIO = 2
CORES = 0.6
RSS_MB = 500
# Memory must level off under churn: after the warm-up, the rest of the run may add only this much.
GROWTH = 0.01
WARM_UP_MINUTES = 10
LEVEL_MINUTES = 20
# Scrapes, calls and the database's log come and go.
SPARE_FILES = 20
RESTART_S = 30
TARGET_AGENTS = 1000
# One every 20 s from each of 8,000 devices, less a tenth for chance and for agents that are joining.
SHARES_PER_S = 360
# With worker names, these replace the targets above, and the 99th percentile has none.
WORKER_NAMES_MEDIAN_RATIO = 2
WORKER_NAMES_RSS_MB = 600
# One every 10 s from each agent, less a tenth.
POOL_SHARES_PER_S = 90
# With open pages, for 95% of the loads of the first screen.
PAGE_MS = 300
PAGE_KB = 500


class Memory(NamedTuple):
    resident_mb: float
    # Without the pages of mapped files, which the kernel may evict and so hide growth.
    anonymous_mb: float


@dataclass(frozen=True, slots=True)
class Stretch:
    """One server over one stretch of time."""

    jobs: int
    deliveries: int
    median_s: float
    p99_s: float
    shares_per_s: float
    cores: float
    # One reading a second.
    memory: list[Memory]
    open_files: int
    streams_lost: int
    load_average: float
    pool_shares_per_s: float = 0

    def __str__(self) -> str:
        return (
            f"{self.deliveries} deliveries of {self.jobs} jobs, median {self.median_s * 1000:.1f} ms,"
            f" p99 {self.p99_s * 1000:.1f} ms; {self.shares_per_s:.1f} shares a second,"
            f" {self.pool_shares_per_s:.1f} of them pool shares;"
            f" {self.cores:.1%} of a core, {self.highest_mb:.0f} MB at most,"
            f" {self.open_files} open files; load average {self.load_average:.2f}"
        )

    @property
    def highest_mb(self) -> float:
        return max(reading.resident_mb for reading in self.memory)

    def anonymous_mb_by_minute(self) -> list[float]:
        readings = [reading.anonymous_mb for reading in self.memory]
        return [mean(readings[start : start + 60]) for start in range(0, len(readings), 60)]


@dataclass(frozen=True, slots=True)
class Credit:
    """The coordinator's own counts, against the shares that it was sent."""

    shares_sent: int
    shares_credited: int
    claimed_hashes: float
    verified_hashes: float


class PoolShares(NamedTuple):
    """What became of the pool shares that agents sent."""

    sent: int
    recorded: int
    accepted: int
    # A share is stale when its job was replaced while it was on its way.
    stale: int
    misdirected: int


class PageLoads(NamedTuple):
    """The loads of the first screen by all open pages."""

    pages: int
    loads: int
    # The load that found no page open, and so no figures ready.
    first_s: float
    median_s: float
    p95_s: float
    # The largest page with its style sheet, script and icon, before compression.
    size_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.loads} loads by {self.pages} pages, median {self.median_s * 1000:.0f} ms,"
            f" p95 {self.p95_s * 1000:.0f} ms, the very first {self.first_s * 1000:.0f} ms;"
            f" {self.size_bytes / 1e3:.0f} kB with its files"
        )


class Check(NamedTuple):
    is_met: bool
    text: str


@dataclass(frozen=True, slots=True)
class Figures:
    agents: int
    bare: Stretch
    steady: Stretch
    credit: Credit
    churn: Stretch | None
    restart_s: float
    # None for a run without worker names.
    pool_shares: PoolShares | None = None
    # None for a run without open pages.
    pages: PageLoads | None = None

    def soundness(self) -> Iterator[Check]:
        """Whether the fleet was served at all. The other figures mean nothing unless it was."""
        for name, stretch in (("bare server", self.bare), ("coordinator", self.steady)):
            due = stretch.jobs * self.agents
            yield Check(
                stretch.deliveries == due, f"the {name} made {stretch.deliveries} of {due} deliveries"
            )
        lost = sum(stretch.streams_lost for stretch in (self.bare, self.steady, self.churn) if stretch)
        yield Check(not lost, f"{lost} streams were lost or cut off")
        sent, credited = self.credit.shares_sent, self.credit.shares_credited
        yield Check(0 < sent == credited, f"{credited} of {sent} proof shares were credited")
        if shares := self.pool_shares:
            yield Check(
                0 < shares.sent == shares.recorded == shares.accepted + shares.stale
                and not shares.misdirected,
                f"of {shares.sent} pool shares, {shares.recorded} are in the history; {shares.accepted} were"
                f" accepted, {shares.stale} stale, and {shares.misdirected} sent on a wrong connection",
            )
        yield Check(isfinite(self.restart_s), "every device must mine again after the restart")

    def targets(self) -> Iterator[Check]:
        """They are set for TARGET_AGENTS."""
        stretches = [stretch for stretch in (self.steady, self.churn) if stretch]
        median, p99 = self.steady.median_s / self.bare.median_s, self.steady.p99_s / self.bare.p99_s
        cores = max(stretch.cores for stretch in stretches)
        rss_mb = max(stretch.highest_mb for stretch in stretches)
        most_median, most_mb = (
            (WORKER_NAMES_MEDIAN_RATIO, WORKER_NAMES_RSS_MB) if self.pool_shares else (MEDIAN_RATIO, RSS_MB)
        )
        yield Check(median <= most_median, f"median: {median:.2f} times the bare server's, of {most_median}")
        if self.pool_shares:
            flow = min(stretch.pool_shares_per_s for stretch in stretches)
            yield Check(
                flow >= POOL_SHARES_PER_S,
                f"pool shares: {flow:.0f} a second, of {POOL_SHARES_PER_S} at least",
            )
        else:
            yield Check(p99 <= P99_RATIO, f"p99: {p99:.2f} times the bare server's, of {P99_RATIO}")
        if self.pages:
            page_ms, page_kb = self.pages.p95_s * 1000, self.pages.size_bytes / 1e3
            yield Check(page_ms <= PAGE_MS, f"first screen: p95 {page_ms:.0f} ms, of {PAGE_MS}")
            yield Check(page_kb < PAGE_KB, f"first screen: {page_kb:.0f} kB, of {PAGE_KB}")
        shares_per_s = min(stretch.shares_per_s for stretch in stretches)
        yield Check(
            shares_per_s >= SHARES_PER_S,
            f"load: {shares_per_s:.0f} proof shares a second, of {SHARES_PER_S} at least",
        )
        yield Check(cores < CORES, f"CPU: {cores:.1%} of a core, of {CORES:.0%}")
        yield Check(rss_mb < most_mb, f"memory: {rss_mb:.0f} MB, of {most_mb}")
        if self.churn:
            minutes = self.churn.anonymous_mb_by_minute()
            warm, later = minutes[:WARM_UP_MINUTES][-1], minutes[WARM_UP_MINUTES:]
            growth = minutes[-1] / warm - 1
            yield Check(
                len(later) >= LEVEL_MINUTES and growth < GROWTH,
                f"growth: {growth:.1%}, of {GROWTH:.0%}, in the {len(later)} minutes of churn after"
                f" a warm-up of {WARM_UP_MINUTES}, of {LEVEL_MINUTES} at least",
            )
            more_files = self.churn.open_files - self.steady.open_files
            yield Check(
                more_files <= SPARE_FILES, f"open files added by the churn: {more_files}, of {SPARE_FILES}"
            )
        yield Check(self.restart_s <= RESTART_S, f"restart: {self.restart_s:.1f} s, of {RESTART_S}")

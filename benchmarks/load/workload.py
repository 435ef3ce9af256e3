"""What a run asks of the coordinator."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Workload:
    agents: int
    # How long each server is measured, once the whole fleet has joined it.
    steady_s: float
    churn_s: float
    devices: int = 8
    job_interval_s: float = 10
    scrape_interval_s: float = 15
    # Each device tries one nonce this often. Half of the tries meet its report target.
    hash_interval_s: float = 10
    # Agents start over this long, which spreads their reports evenly.
    joining_s: float = 10
    # While agents join and leave, each stays this long on average.
    stay_s: float = 200
    # With worker names, each agent has its own pool connection, and sends pool shares on it.
    worker_names: bool = False
    # Browsers that show the first screen while the coordinator is steady.
    pages: int = 0
    # The coordinator's --database. None gives it SQLite.
    database: str | None = None

    @property
    def difficulty(self) -> int:
        """The pool's share difficulty: one share from each agent in each hash interval, or none at all."""
        return self.devices if self.worker_names else 2**60

    @property
    def pool_connections(self) -> int:
        return self.agents if self.worker_names else 1

    @property
    def hush_s(self) -> float:
        """How long before each job the simulated devices are told to stop hashing."""
        return self.job_interval_s / 10

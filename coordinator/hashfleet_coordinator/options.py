"""How a coordinator is to run."""

from dataclasses import dataclass, field
from pathlib import Path

from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_proto.channels import DEFAULT_PORT, Address

DEFAULT_METRICS_PORT = 9433


@dataclass(frozen=True, slots=True)
class CoordinatorOptions:
    state_dir: Path
    listen: Address = Address("127.0.0.1", DEFAULT_PORT)  # noqa: RUF009
    metrics_listen: Address = Address("127.0.0.1", DEFAULT_METRICS_PORT)  # noqa: RUF009
    # None for SQLite in the state folder.
    database: str | None = field(default=None, repr=False)
    # How other hosts reach this coordinator. None to work it out from `listen`.
    advertise: Address | None = None
    credentials_dir: Path | None = None
    retention: Retention = field(default_factory=Retention)

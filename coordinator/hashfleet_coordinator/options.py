"""The options of a coordinator."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.pools.config import PoolConfig, practice_pool
from hashfleet_kernels.registry import choose
from hashfleet_proto.channels import DEFAULT_PORT, Address

DEFAULT_METRICS_PORT = 9433
DEFAULT_WEB_PORT = 8433
DEFAULT_INVITE_PORT = 7434
DEFAULT_ALGORITHM = "quantus"
_DEFAULT_PRACTICE = practice_pool(*choose(DEFAULT_ALGORITHM))


def parse_web_url(typed: str) -> str:
    """Read the address by which browsers reach the pages. Return it as they send it in an Origin header."""
    with suppress(ValueError):
        parts = urlsplit(typed.strip().rstrip("/"))
        default_port = {"http": 80, "https": 443}.get(parts.scheme)
        if default_port and parts.hostname and not (parts.path or parts.query or "@" in typed):
            address = Address(parts.hostname.encode("idna").decode(), parts.port or default_port)
            return f"{parts.scheme}://{address}".removesuffix(f":{default_port}")
    raise ValueError("write it like https://rigs.example.org or http://hub.example:8433, with no path")


@dataclass(frozen=True, slots=True)
class WebOptions:
    """How the pages and the JSON API are served."""

    # None for the default port on loopback, or any free port if that one is taken.
    listen: Address | None = None
    # From `parse_web_url`. Empty to work it out from `listen`.
    url: str = ""
    cert_file: Path | None = None
    # None when `cert_file` holds the key too.
    key_file: Path | None = None
    # A proxy or a VPN encrypts the traffic, so no address needs HTTPS.
    plain_http: bool = False

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise BadInput("--web-key-file needs its certificate; add --web-cert-file")
        if self.cert_file and self.plain_http:
            raise BadInput("--web-plain-http would leave --web-cert-file unused; keep one of them")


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
    web: WebOptions = field(default_factory=WebOptions)
    # Where invited rigs download. None for the host of `listen`, with the default port.
    invite_listen: Address | None = None


@dataclass(frozen=True, slots=True)
class StartupConfiguration:
    """The fleet file or the pools that a coordinator was given on its command line."""

    # None when there was neither --config nor a pool flag. The stored configuration is then left alone.
    file: FleetFile | None = None
    # Devices mine this pool while no other is defined. It is never stored, so it cannot outrank a later one.
    practice: PoolConfig = _DEFAULT_PRACTICE

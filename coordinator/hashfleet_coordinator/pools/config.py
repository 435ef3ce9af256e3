"""One pool's settings. A `PoolConfig` that exists has been checked."""

import re
import ssl
from dataclasses import dataclass, field, fields

from hashfleet_coordinator.pools.dialects.table import Dialect, dialect_for
from hashfleet_coordinator.pools.urls import PRACTICE_URL, PoolUrl, Proxy, Scheme
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.decred.targets import NETWORK_LIMITS

NETWORKS = tuple(NETWORK_LIMITS)
# A Quantus node's longest token, and far more than any pool's login.
LONGEST_LOGIN_BYTES = 512
# dcrpool's default cap for one host.
MOST_CONNECTIONS = 100

_EVERY_POOL = ("name", "algorithm", "url", "personalization", "max_job_age_s", "failback_after_s")


class BadPoolKey(ValueError):
    """`key` names the field of `PoolConfig` that is wrong or missing."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True, slots=True)
class PoolConfig:
    name: str
    algorithm: Algorithm
    url: PoolUrl
    # Empty for the algorithm's default. A pool that names one in a job overrides it.
    personalization: bytes = b""
    user: str = ""
    password: str = field(default="", repr=False)
    # As `parse_pin` returns it. A pin replaces every other check of the certificate.
    cert_sha256: str = ""
    # PEM text, which becomes the only trust root.
    ca_certificate: str = field(default="", repr=False)
    network: str = "mainnet"
    # These three are None or empty for the dialect's default.
    max_job_age_s: float | None = None
    max_submit_rate: float | None = None
    user_agent: str = ""
    failback_after_s: float = 60
    proxy: Proxy | None = None
    # Hosts besides the pool's own that `client.reconnect` may name, as `parse_host` returns them.
    reconnect_hosts: tuple[str, ...] = ()
    extranonce_subscribe: bool = False
    max_connections: int = 64

    def __post_init__(self) -> None:
        self._check_keys()
        self._check_values()
        self._check_trust()

    @property
    def dialect(self) -> Dialect:
        return dialect_for(self.algorithm, self.url.scheme)

    @property
    def display_url(self) -> str:
        return str(self.url)

    @property
    def is_practice(self) -> bool:
        return self.url.scheme is Scheme.PRACTICE

    @property
    def job_age_limit_s(self) -> float:
        return self.max_job_age_s or self.dialect.max_job_age_s

    @property
    def job_personalization(self) -> bytes:
        return self.personalization or self.algorithm.default_personalization

    def _check_keys(self) -> None:
        usable = usable_keys(self.algorithm, self.url)
        for key in fields(self):
            if key.name not in usable and getattr(self, key.name) != key.default:
                place = f"{self.algorithm.name} over {self.url.scheme}://"
                raise BadPoolKey(key.name, f"this has no effect on {place}; remove it, or change the URL")
        for keys, advice in self.dialect.needs:
            if not any(getattr(self, key) for key in keys):
                raise BadPoolKey(keys[0], f"{keys[0]} is missing; {advice}")

    def _check_values(self) -> None:
        size = len(self.algorithm.default_personalization)
        if self.personalization and len(self.personalization) != size:
            wanted = f"one of {size} bytes, such as {self.algorithm.default_personalization.decode()}"
            advice = f"give {wanted}" if size else "it takes none, so remove this"
            raise BadPoolKey("personalization", f"this does not suit {self.algorithm.name}; {advice}")
        if self.network not in NETWORKS:
            raise BadPoolKey("network", f"the network is unknown; choose one of {', '.join(NETWORKS)}")
        for key in ("user", "password", "user_agent"):
            text: str = getattr(self, key)
            if not text.isprintable() or len(text.encode()) > LONGEST_LOGIN_BYTES:
                raise BadPoolKey(key, f"{key} must be one line of at most {LONGEST_LOGIN_BYTES} bytes")
        for key in ("max_job_age_s", "max_submit_rate"):
            if (limit := getattr(self, key)) is not None and not limit > 0:
                raise BadPoolKey(key, "this must be above 0; leave it out for the default")
        if not 1 <= self.max_connections <= MOST_CONNECTIONS:
            raise BadPoolKey("max_connections", f"max_connections must be from 1 to {MOST_CONNECTIONS}")

    def _check_trust(self) -> None:
        if not self.ca_certificate:
            return
        if self.cert_sha256:
            raise BadPoolKey("ca_certificate", "cert_sha256 already decides what is trusted; give only one")
        try:
            ssl.create_default_context(cadata=self.ca_certificate)
        except (ssl.SSLError, ValueError, TypeError):
            message = "this holds no PEM certificate; give one such as dcrd's rpc.cert"
            raise BadPoolKey("ca_certificate", message) from None


def usable_keys(algorithm: Algorithm, url: PoolUrl) -> frozenset[str]:
    """The fields of `PoolConfig` that such a pool reads. Raises BadPoolKey if the two do not go together."""
    try:
        keys = {*_EVERY_POOL, *dialect_for(algorithm, url.scheme).keys}
    except ValueError as error:
        raise BadPoolKey("url", str(error)) from None
    if url.scheme.is_encrypted:
        keys.add("cert_sha256")
        if url.scheme is not Scheme.QUIC:
            keys.add("ca_certificate")
    return frozenset(keys)


def parse_pin(text: str) -> str:
    """64 lower-case hex digits, from any case, with or without colons or OpenSSL's label."""
    digits = re.sub(r"[:\s]", "", text.rpartition("=")[2]).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("a certificate's SHA-256 has 64 hex digits; check that all of it was copied")
    return digits


def practice_pool(algorithm: Algorithm, personalization: bytes = b"") -> PoolConfig:
    return PoolConfig("practice", algorithm, PRACTICE_URL, personalization)

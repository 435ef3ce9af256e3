"""A pool's settings, and the one declaration of its keys.

Each field of `PoolConfig` that carries a `PoolKey` is also a key of the fleet file and a flag. To add a
key, add such a field at the end, and describe it in docs/pools.md.
"""

import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator

from hashfleet_coordinator.config.fleetfile import values
from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.mining.connection_planner import MOST_CONNECTIONS
from hashfleet_coordinator.mining.pools import PoolSpec
from hashfleet_coordinator.pools.dialects.table import Dialect, Feature, dialect_for
from hashfleet_coordinator.pools.urls import PRACTICE_URL, PoolUrl, Proxy, Scheme, parse_host, parse_proxy
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.decred.targets import NETWORK_LIMITS

NETWORKS = tuple(NETWORK_LIMITS)
# This is a Quantus node's longest token, and far more than any pool's login.
LONGEST_LOGIN_BYTES = 512

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_NO_CERTIFICATE = "this holds no PEM certificate; give one such as dcrd's rpc.cert"


@dataclass(frozen=True, slots=True)
class PoolKey:
    """How one setting is written in the fleet file and on the command line."""

    # The key's position in a stored entry. It must never change, since the digest of a start-up file depends
    # on the order.
    position: int
    # The pydantic type that reads what people type, and gives the form that is stored.
    syntax: Any
    # The flag's placeholder, which is empty for a switch.
    metavar: str
    help: str
    needs: Feature = Feature.NONE
    # Turns the stored form into the field's value, where the two differ.
    load: Callable[[Any], Any] | None = None
    # The key and the help for giving this setting in a file. Only the file's content is stored or sent.
    file_key: str = ""
    file_help: str = ""
    is_secret: bool = False


class BadPoolKey(ValueError):
    """A wrong or missing setting. `key` names its field in `PoolConfig`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def parse_pin(text: str) -> str:
    """Return 64 lower-case hex digits, from any case, with or without colons or OpenSSL's label."""
    digits = re.sub(r"[:\s]", "", text.rpartition("=")[2]).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("a certificate's SHA-256 has 64 hex digits; check that all of it was copied")
    return digits


def _read_network(name: str) -> str:
    if name.lower() not in NETWORKS:
        raise ValueError(f"{shown(name)} is not a network; {nearest(name, NETWORKS)}")
    return name.lower()


def _read_certificates(pem: str) -> str:
    """Keep only the certificates. They are never redacted, and their file may also hold a private key."""
    if not (found := _CERTIFICATE.findall(pem)):
        raise ValueError(_NO_CERTIFICATE)
    return "\n".join(found).replace("\r", "") + "\n"


def _read_hosts(hosts: object) -> list[str]:
    return [parse_host(host) for host in values.comma_separated(hosts)]


@dataclass(frozen=True, slots=True)
class PoolConfig:
    """One pool's settings, which are checked as it is made. An empty value or None means the default."""

    name: str
    algorithm: Algorithm
    url: PoolUrl
    # A pool that names a personalization in its jobs overrides this.
    personalization: Annotated[
        bytes,
        PoolKey(
            3,
            values.Personalization,
            "TEXT",
            "Equihash's 8 characters, where no coin name gives them.",
            load=str.encode,
        ),
    ] = b""
    user: Annotated[
        str,
        PoolKey(
            1, values.Text, "NAME", "The pool's login. WALLET.{agent} makes each rig a worker.", Feature.LOGIN
        ),
    ] = ""
    password: Annotated[
        str,
        PoolKey(
            2,
            values.Text,
            "TEXT",
            "The pool's password. Other users can read a flag, so prefer --password-file.",
            Feature.LOGIN,
            file_key="password_file",
            file_help="A file with the password, or a Quantus node's miner token.",
            is_secret=True,
        ),
    ] = field(default="", repr=False)
    # A pinned fingerprint replaces every other check of the certificate.
    cert_sha256: Annotated[
        str,
        PoolKey(
            4,
            Annotated[values.Text, AfterValidator(parse_pin)],
            "HEX",
            "Trust only the TLS certificate with this SHA-256.",
            Feature.PIN,
            file_key="cert_sha256_file",
            file_help="A file with that SHA-256.",
        ),
    ] = ""
    # PEM text, which becomes the only trust root. It has no help, since only its file has a flag.
    ca_certificate: Annotated[
        str,
        PoolKey(
            5,
            Annotated[values.Text, AfterValidator(_read_certificates)],
            "PEM",
            "",
            Feature.CA,
            file_key="ca_file",
            file_help="Trust this PEM certificate, such as dcrd's rpc.cert.",
        ),
    ] = field(default="", repr=False)
    network: Annotated[
        str,
        PoolKey(
            6,
            Annotated[values.Word, AfterValidator(_read_network)],
            "NAME",
            "Decred's mainnet, testnet3, simnet or regnet.",
            Feature.NETWORKS,
        ),
    ] = "mainnet"
    max_job_age_s: Annotated[
        float | None,
        PoolKey(7, values.Seconds, "TIME", "A pool whose newest job is older than this counts as down."),
    ] = None
    max_submit_rate: Annotated[
        float | None,
        PoolKey(
            9,
            Annotated[float, values.number(0.001, 1e6, {"/s": 1})],
            "N",
            "The shares a second that one connection may send.",
            Feature.LINE_PROTOCOL,
        ),
    ] = None
    user_agent: Annotated[
        str,
        PoolKey(
            11,
            values.Word,
            "TEXT",
            "What the coordinator calls itself to a stratum pool.",
            Feature.LINE_PROTOCOL,
        ),
    ] = ""
    failback_after_s: Annotated[
        float,
        PoolKey(
            8, values.Seconds, "TIME", "How long a preferred pool must stay healthy before devices return."
        ),
    ] = 60
    proxy: Annotated[
        Proxy | None,
        PoolKey(
            12,
            Annotated[values.Text, AfterValidator(lambda typed: parse_proxy(typed).with_password())],
            "URL",
            "Connect through socks5://HOST:PORT.",
            Feature.PROXY,
            load=parse_proxy,
            is_secret=True,
        ),
    ] = None
    reconnect_hosts: Annotated[
        tuple[str, ...],
        PoolKey(
            13,
            Annotated[tuple[str, ...], BeforeValidator(_read_hosts)],
            "LIST",
            "Other hosts that the pool may redirect to, with commas.",
            Feature.STRATUM,
        ),
    ] = ()
    extranonce_subscribe: Annotated[
        bool,
        PoolKey(14, values.Switch, "", "Ask a stratum pool to announce extranonce changes.", Feature.STRATUM),
    ] = False
    max_connections: Annotated[
        int | None,
        PoolKey(
            10,
            Annotated[int, values.number(1, MOST_CONNECTIONS, whole=True)],
            "N",
            "The most connections to one pool.  [default: 64 for each login]",
            Feature.WORKERS,
        ),
    ] = None
    # These two only give the pool's work a value, so a change to them must not make it reconnect.
    coin: Annotated[
        str,
        PoolKey(15, values.Word, "NAME", "The coin that the pool mines, where --algorithm does not name it."),
    ] = field(default="", compare=False)
    fee_percent: Annotated[
        float,
        PoolKey(
            16,
            Annotated[float, values.number(0, 100, values.PERCENT)],
            "N",
            "The pool's fee, for the profit estimate.",
        ),
    ] = field(default=0, compare=False)
    # This only decides what agents are sent, so a change to it must not make the pool reconnect either.
    direct_fallback: Annotated[
        bool,
        PoolKey(17, values.Switch, "", "Rigs keep this login, and mine here when no coordinator answers."),
    ] = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.url.has_xnsub and "extranonce_subscribe" in usable_fields(self.algorithm, self.url):
            object.__setattr__(self, "extranonce_subscribe", True)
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

    @property
    def paid_login(self) -> str:
        """The `user` that a pool pays. It is empty for a node, whose login only gives access."""
        is_node = Feature.WORKERS not in self.dialect.features or (
            self.url.scheme is Scheme.QUIC and self.password
        )
        return "" if is_node else self.user

    def spec(self) -> PoolSpec:
        """Return the settings that the core needs."""
        return PoolSpec(
            name=self.name,
            url=self.display_url,
            algorithm=self.algorithm,
            failback_after_s=self.failback_after_s,
            max_connections=self.max_connections,
            is_practice=self.is_practice,
            login=self.paid_login,
            dropped_from_names=self.dialect.dropped_from_names,
        )

    def _check_keys(self) -> None:
        usable = usable_fields(self.algorithm, self.url)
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
        if self.max_connections is not None and not 1 <= self.max_connections <= MOST_CONNECTIONS:
            raise BadPoolKey("max_connections", f"max_connections must be from 1 to {MOST_CONNECTIONS}")

    def _check_trust(self) -> None:
        if not self.ca_certificate:
            return
        if self.cert_sha256:
            raise BadPoolKey("ca_certificate", "cert_sha256 already decides what is trusted; give only one")
        try:
            ssl.create_default_context(cadata=self.ca_certificate)
        except (ssl.SSLError, ValueError, TypeError):
            raise BadPoolKey("ca_certificate", _NO_CERTIFICATE) from None


_DECLARED: dict[str, PoolKey] = {
    each.name: key for each in fields(PoolConfig) for key in get_args(each.type) if isinstance(key, PoolKey)
}
# Each key's field in `PoolConfig`, in stored order. A key drops its field's unit, since people type the unit.
FIELD_OF_KEY = {
    name.removesuffix("_s"): name for name in sorted(_DECLARED, key=lambda n: _DECLARED[n].position)
}
POOL_KEYS = {key: _DECLARED[name] for key, name in FIELD_OF_KEY.items()}


def usable_fields(algorithm: Algorithm, url: PoolUrl) -> frozenset[str]:
    """Return the fields of `PoolConfig` that such a pool reads. Raise BadPoolKey if no dialect serves it."""
    try:
        features = dialect_for(algorithm, url.scheme).features
    except ValueError as error:
        raise BadPoolKey("url", str(error)) from None
    if url.scheme.is_encrypted:
        features |= Feature.PIN if url.scheme is Scheme.QUIC else Feature.PIN | Feature.CA
    return frozenset(
        {"name", "algorithm", "url", *(name for name, key in _DECLARED.items() if key.needs in features)}
    )


def practice_pool(algorithm: Algorithm, personalization: bytes = b"") -> PoolConfig:
    return PoolConfig("practice", algorithm, PRACTICE_URL, personalization)

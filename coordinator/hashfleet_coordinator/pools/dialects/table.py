"""Which dialect serves each algorithm and scheme, and which of a pool's keys it reads."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Flag, auto

from hashfleet_coordinator.pools.urls import Scheme
from hashfleet_kernels import decred, equihash, quantus
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.equihash.reference import AION_HEADER_BYTES
from hashfleet_kernels.registry import ALGORITHMS


class Feature(Flag):
    """Something that a dialect or a URL scheme can do. Each pool key names the feature that it needs."""

    NONE = 0
    LOGIN = auto()
    # The pool credits each connection to one user, so each worker name can have its own connection.
    WORKERS = auto()
    # The dialect sends a user agent, and its submits are rate-limited.
    LINE_PROTOCOL = auto()
    # The dialect receives `mining.*` and `client.*` notifications.
    STRATUM = auto()
    PROXY = auto()
    NETWORKS = auto()
    # These two come from the URL's scheme, not from the dialect.
    PIN = auto()
    CA = auto()


@dataclass(frozen=True, slots=True)
class Dialect:
    """A protocol for getting work, and the pools that it is used for."""

    # The module in this package whose CONNECTION speaks the dialect. It is imported only when needed, so
    # that reading a fleet file loads no network library.
    module: str
    algorithms: Collection[Algorithm]
    schemes: tuple[Scheme, ...]
    max_job_age_s: float
    features: Feature = Feature.NONE
    # The required keys. Each entry has keys of which at least one must be given, and advice on what to write.
    needs: tuple[tuple[tuple[str, ...], str], ...] = ()
    # Characters that some of its pools drop from a worker name.
    dropped_from_names: str = ""


_STRATUM = (Scheme.TCP, Scheme.TLS)
_LINE_POOL = Feature.LOGIN | Feature.WORKERS | Feature.LINE_PROTOCOL | Feature.PROXY
_STRATUM_POOL = _LINE_POOL | Feature.STRATUM
_NEEDS_ADDRESS = ((("user",), "give the login that the pool asks for, usually WALLET.{agent}"),)
_AION = [algorithm for algorithm in equihash.ALGORITHMS if algorithm.header_bytes == AION_HEADER_BYTES]
_ZCASH_FAMILY = [algorithm for algorithm in equihash.ALGORITHMS if algorithm not in _AION]

DIALECTS = (
    Dialect("practice", ALGORITHMS.values(), (Scheme.PRACTICE,), 60),
    Dialect(
        "quantus_node",
        quantus.ALGORITHMS,
        (Scheme.QUIC,),
        180,
        Feature.LOGIN | Feature.WORKERS,
        (
            (("cert_sha256",), "give the contents of the node's miner-tls-cert-sha256 file"),
            (("password", "user"), "give the contents of the node's miner-auth-token file"),
        ),
    ),
    Dialect("quantus_pool", quantus.ALGORITHMS, _STRATUM, 180, _LINE_POOL, _NEEDS_ADDRESS),
    Dialect(
        "dcrd",
        decred.ALGORITHMS,
        (Scheme.WSS, Scheme.HTTPS, Scheme.WS, Scheme.HTTP),
        3600,
        Feature.LOGIN | Feature.NETWORKS | Feature.PROXY,
        ((("user",), "give the node's rpcuser"), (("password",), "give the node's rpcpass")),
    ),
    Dialect(
        "decred_pool", decred.ALGORITHMS, _STRATUM, 900, _STRATUM_POOL | Feature.NETWORKS, _NEEDS_ADDRESS
    ),
    Dialect("zip301", _ZCASH_FAMILY, _STRATUM, 1800, _STRATUM_POOL, _NEEDS_ADDRESS, dropped_from_names="-_"),
    Dialect("aion", _AION, _STRATUM, 300, _STRATUM_POOL, _NEEDS_ADDRESS),
)


def dialect_for(algorithm: Algorithm, scheme: Scheme) -> Dialect:
    """Return the dialect for that pair, or raise ValueError if there is none."""
    served = [dialect for dialect in DIALECTS if algorithm in dialect.algorithms]
    for dialect in served:
        if scheme in dialect.schemes:
            return dialect
    usable = ", ".join(f"{usable}://" for dialect in served for usable in dialect.schemes)
    raise ValueError(f"{algorithm.name} is not mined over {scheme}://; change the algorithm, or use {usable}")

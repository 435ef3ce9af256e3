"""Which dialect serves each algorithm and scheme, and which of a pool's keys it reads."""

from collections.abc import Collection
from dataclasses import dataclass

from hashfleet_coordinator.pools.urls import Scheme
from hashfleet_kernels import decred, equihash, quantus
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.equihash.reference import AION_HEADER_BYTES
from hashfleet_kernels.registry import ALGORITHMS


@dataclass(frozen=True, slots=True)
class Dialect:
    # The module in this package whose CONNECTION speaks it. It is named, not imported, so that reading a
    # fleet file loads no network library.
    module: str
    algorithms: Collection[Algorithm]
    schemes: tuple[Scheme, ...]
    max_job_age_s: float
    # The keys that it reads, besides those that every pool and every TLS pool has.
    keys: tuple[str, ...] = ()
    # Each entry lists keys of which at least one must be given, and says what to put there.
    needs: tuple[tuple[tuple[str, ...], str], ...] = ()


_STRATUM = (Scheme.TCP, Scheme.TLS)
_LOGIN_KEYS = ("user", "password", "user_agent", "proxy", "max_connections", "max_submit_rate")
_STRATUM_KEYS = (*_LOGIN_KEYS, "reconnect_hosts", "extranonce_subscribe")
_NEEDS_ADDRESS = ((("user",), "give the login that the pool asks for, usually ADDRESS.WORKER"),)
_AION = [algorithm for algorithm in equihash.ALGORITHMS if algorithm.header_bytes == AION_HEADER_BYTES]
_ZCASH_FAMILY = [algorithm for algorithm in equihash.ALGORITHMS if algorithm not in _AION]

DIALECTS = (
    Dialect("practice", ALGORITHMS.values(), (Scheme.PRACTICE,), 60),
    Dialect(
        "quantus_node",
        quantus.ALGORITHMS,
        (Scheme.QUIC,),
        180,
        ("user", "password"),
        (
            (("cert_sha256",), "give the contents of the node's miner-tls-cert-sha256 file"),
            (("password", "user"), "give the contents of the node's miner-auth-token file"),
        ),
    ),
    Dialect("quantus_pool", quantus.ALGORITHMS, _STRATUM, 180, _LOGIN_KEYS, _NEEDS_ADDRESS),
    Dialect(
        "dcrd",
        decred.ALGORITHMS,
        (Scheme.WSS, Scheme.HTTPS, Scheme.WS, Scheme.HTTP),
        3600,
        ("user", "password", "network", "proxy"),
        ((("user",), "give the node's rpcuser"), (("password",), "give the node's rpcpass")),
    ),
    Dialect("decred_pool", decred.ALGORITHMS, _STRATUM, 900, (*_STRATUM_KEYS, "network"), _NEEDS_ADDRESS),
    Dialect("zip301", _ZCASH_FAMILY, _STRATUM, 1800, _STRATUM_KEYS, _NEEDS_ADDRESS),
    Dialect("aion", _AION, _STRATUM, 300, _STRATUM_KEYS, _NEEDS_ADDRESS),
)


def dialect_for(algorithm: Algorithm, scheme: Scheme) -> Dialect:
    """Raises ValueError when no dialect serves that pair."""
    served = [dialect for dialect in DIALECTS if algorithm in dialect.algorithms]
    for dialect in served:
        if scheme in dialect.schemes:
            return dialect
    usable = ", ".join(f"{usable}://" for dialect in served for usable in dialect.schemes)
    raise ValueError(f"{algorithm.name} is not mined over {scheme}://; change the algorithm, or use {usable}")

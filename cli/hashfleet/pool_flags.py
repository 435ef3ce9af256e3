"""POOL FLAGS: --config, or pools given on the command line, which act as a small fleet file."""

import inspect
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from hashfleet.option_groups import option_group
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import Document
from hashfleet_coordinator.config.fleetfile.errors import KeyPath
from hashfleet_coordinator.config.fleetfile.loading import (
    FleetFile,
    read_fleet_file,
    read_named_file,
    validate,
)
from hashfleet_coordinator.config.fleetfile.pool import CONFIG_FIELDS, FILE_KEYS, Pool
from hashfleet_coordinator.config.startup import DEFAULT_ALGORITHM, StartupConfiguration
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.pools.config import usable_keys
from hashfleet_coordinator.pools.urls import PRACTICE_URL, PoolUrl, authority, parse_url
from hashfleet_kernels.registry import choose

# Each pool key's placeholder and help.
_KEYS = {
    "user": ("NAME", "The pool's login: usually ADDRESS.WORKER."),
    "password": ("TEXT", "The pool's password. Other users can read a flag, so prefer --password-file."),
    "password_file": ("FILE", "A file with the password, or a Quantus node's miner token."),
    "cert_sha256": ("HEX", "Trust only the TLS certificate with this SHA-256."),
    "cert_sha256_file": ("FILE", "A file with that SHA-256."),
    "ca_file": ("FILE", "Trust this PEM certificate, such as dcrd's rpc.cert."),
    "network": ("NAME", "Decred's mainnet, testnet3, simnet or regnet."),
    "personalization": ("TEXT", "Equihash's 8 characters, where no coin name gives them."),
    "proxy": ("URL", "Connect through socks5://HOST:PORT."),
    "max_job_age": ("TIME", "A pool whose newest job is older than this counts as down."),
    "failback_after": ("TIME", "How long a preferred pool must stay healthy before devices return."),
    "max_submit_rate": ("N", "The shares a second that one connection may send."),
    "max_connections": ("N", "The most connections to one pool."),
    "user_agent": ("TEXT", "What the coordinator calls itself to a stratum pool."),
    "reconnect_hosts": ("LIST", "Other hosts that the pool may redirect to, with commas."),
}


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _parameter(key: str, kind: Any, metavar: str | None, help_text: str) -> inspect.Parameter:
    option = typer.Option(_flag(key), metavar=metavar, help=help_text)
    default = False if kind is bool else None
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


_PARAMETERS = [
    _parameter(
        "config", Path | None, "FILE", "A fleet file. It is applied whenever its content has changed."
    ),
    _parameter("algorithm", str | None, "NAME", f"An algorithm or a coin.  [default: {DEFAULT_ALGORITHM}]"),
    _parameter(
        "pool", list[str] | None, "URL", "A pool or a node. Repeat it for backups, in failover order."
    ),
    *(_parameter(key, str | None, metavar, help_text) for key, (metavar, help_text) in _KEYS.items()),
    _parameter("extranonce_subscribe", bool, None, "Ask a stratum pool to announce extranonce changes."),
]


def startup_configuration(
    config: Path | None = None, algorithm: str | None = None, pool: list[str] | None = None, **keys: Any
) -> StartupConfiguration:
    given = {key: value for key, value in keys.items() if value not in (None, False)}
    if config and pool:
        raise BadInput("--config and --pool cannot go together; put the pool in the file")
    if stray := [key for key in given if not pool and key != "personalization"]:
        raise BadInput(f"{_flag(stray[0])} has no --pool to go with; add --pool URL, or remove it")
    chosen = algorithm or DEFAULT_ALGORITHM
    choose(chosen)
    practice = _pool(chosen, PRACTICE_URL, {} if pool else given, {}).config("practice")
    if config:
        return StartupConfiguration(read_fleet_file(config), practice)
    if not (algorithm or pool or given):
        return StartupConfiguration(None, practice)
    configuration = Configuration(pools=_pools(chosen, pool or [], given))
    return StartupConfiguration(FleetFile(configuration, Document("pool flags"), b"", {}, None), practice)


with_pool_flags = option_group("startup", startup_configuration, _PARAMETERS)


def _pools(algorithm: str, typed_urls: list[str], given: dict[str, Any]) -> dict[str, Pool]:
    try:
        urls = list(dict.fromkeys(map(parse_url, typed_urls)))
        usable = {url: usable_keys(choose(algorithm).algorithm, url) for url in urls}
    except ValueError as error:
        raise BadInput(f"--pool: {error}") from None
    keys, flags = _with_files_read(given)
    # A flag goes to each pool that reads it. One that none reads goes to all, and so is refused.
    readers = {
        key: [url for url in urls if CONFIG_FIELDS.get(key, key) in usable[url]] or urls for key in keys
    }
    return {
        name: _pool(algorithm, url, {key: value for key, value in keys.items() if url in readers[key]}, flags)
        for name, url in zip(_names(urls), urls, strict=True)
    }


def _with_files_read(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The pool keys, and the flag behind each one that came from a file."""
    keys, flags = dict(given), {"ca_certificate": "--ca-file"}
    for file_key, key in FILE_KEYS.items():
        if file_key in keys:
            if key in keys:
                raise BadInput(f"{_flag(key)} and {_flag(file_key)} cannot go together; keep one")
            try:
                keys[key], flags[key] = read_named_file(Path.cwd(), keys.pop(file_key)), _flag(file_key)
            except ValueError as error:
                raise BadInput(f"{_flag(file_key)} {given[file_key]}: {error}") from None
    return keys, flags


def _pool(algorithm: str, url: PoolUrl, keys: dict[str, Any], flags: dict[str, str]) -> Pool:
    def locate(path: KeyPath, _is_valid_key: bool) -> str:
        return flags.get(str(path[0]), _flag(str(path[0])))

    return validate(Pool, {"algorithm": algorithm, "url": str(url), **keys}, locate)


def _names(urls: list[PoolUrl]) -> list[str]:
    """HOST:PORT, so that the history tells pools apart from one start to the next."""
    short = [authority(url.host, url.port) or str(url.scheme) for url in urls]
    counts = Counter(short)
    return [name if counts[name] == 1 else str(url) for name, url in zip(short, urls, strict=True)]

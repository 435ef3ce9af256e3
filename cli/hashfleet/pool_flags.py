"""The --config flag and the pool flags. Pools given on the command line act as a small fleet file."""

import inspect
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from hashfleet.options import option_group
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import Document
from hashfleet_coordinator.config.fleetfile.errors import KeyPath
from hashfleet_coordinator.config.fleetfile.loading import (
    FleetFile,
    read_named_file,
    read_startup_file,
    validate,
)
from hashfleet_coordinator.config.fleetfile.pool import FILE_KEYS, PoolEntry
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.options import DEFAULT_ALGORITHM, StartupConfiguration
from hashfleet_coordinator.pools.config import FIELD_OF_KEY, POOL_KEYS, usable_fields
from hashfleet_coordinator.pools.urls import PRACTICE_URL, PoolUrl, authority, parse_url
from hashfleet_kernels.registry import choose


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _whole_variable(context: typer.Context, option: typer.CallbackParam, values: Any) -> Any:
    """Undo Click's splitting of a repeatable flag's variable, since a password or a path may hold spaces."""
    source = context.get_parameter_source(option.name or "")
    return [os.environ[str(option.envvar)]] if source and source.name == "ENVIRONMENT" else values


def _parameter(key: str, metavar: str, help_text: str, *, splits_variable: bool = False) -> inspect.Parameter:
    """Return a repeatable flag, or a switch if there is no `metavar`."""
    callback = _whole_variable if metavar and not splits_variable else None
    option = typer.Option(_flag(key), metavar=metavar or None, help=help_text, callback=callback)
    kind: Any = list[str] | None if metavar else bool
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if metavar else False,
        annotation=Annotated[kind, option],
    )


def _key_parameters() -> Iterator[inspect.Parameter]:
    for name, key in POOL_KEYS.items():
        if key.help:
            yield _parameter(name, key.metavar, key.help)
        if key.file_key:
            yield _parameter(key.file_key, "FILE", key.file_help)


_POOL_HELP = (
    "A pool or a node. Repeat it for backups, in failover order. Give each flag below once for all pools,"
    " or once for each pool in the same order."
)
_PARAMETERS = [
    _parameter("config", "FILE", "A fleet file. What you have edited in it is applied at each start."),
    _parameter("algorithm", "NAME", f"An algorithm or a coin.  [default: {DEFAULT_ALGORITHM}]"),
    # A URL holds no space, so HASHFLEET_POOL can list several.
    _parameter("pool", "URL", _POOL_HELP, splits_variable=True),
    *_key_parameters(),
]


@dataclass(slots=True)
class _FlagPool:
    """One --pool, and the other flags' values that belong to it."""

    algorithm: str
    typed_url: str
    url: PoolUrl
    values: dict[str, Any] = field(default_factory=dict)

    def reads(self, flag_key: str) -> bool:
        usable = usable_fields(choose(self.algorithm).algorithm, self.url)
        return FIELD_OF_KEY[FILE_KEYS.get(flag_key, flag_key)] in usable

    def entry(self) -> PoolEntry:
        keys, flag_keys = dict(self.values), {"ca_certificate": "ca_file"}
        for file_key, key in FILE_KEYS.items():
            if file_key in keys:
                if key in keys:
                    raise BadInput(f"{_flag(key)} and {_flag(file_key)} cannot go together; keep one")
                keys[key], flag_keys[key] = _read_file(file_key, keys.pop(file_key)), file_key

        def locate(path: KeyPath, _is_valid_key: bool) -> str:
            return _flag(flag_keys.get(str(path[0]), str(path[0])))

        return validate(PoolEntry, {"algorithm": self.algorithm, "url": self.typed_url, **keys}, locate)


def startup_configuration(
    config: Path | list[str] | None = None,
    algorithm: str | list[str] | None = None,
    pool: list[str] | None = None,
    **keys: Any,
) -> StartupConfiguration:
    """Turn the flags into what a coordinator starts with. Each may be one value, or a list of repeats."""
    given = {key: _as_list(value) for key, value in keys.items() if _as_list(value)}
    files, algorithms = _as_list(config), _as_list(algorithm)
    if len(files) > 1:
        raise BadInput("--config is given more than once; put everything in one file")
    if files and pool:
        raise BadInput("--config and --pool cannot go together; put the pool in the file")
    if stray := [key for key in given if not pool and key != "personalization"]:
        raise BadInput(f"{_flag(stray[0])} has no --pool to go with; add --pool URL, or remove it")
    for name in algorithms:
        choose(name)
    chosen = algorithms or [DEFAULT_ALGORITHM]
    practice_flags = (chosen[:1], {}) if pool else (chosen, given)
    (practice_entry,) = _pools([str(PRACTICE_URL)], *practice_flags).values()
    practice = practice_entry.config("practice")
    if files:
        return StartupConfiguration(read_startup_file(Path(files[0])), practice)
    if not (algorithms or pool or given):
        return StartupConfiguration(None, practice)
    configuration = Configuration(pools=_pools(pool, chosen, given) if pool else {})
    return StartupConfiguration(FleetFile(configuration, Document("pool flags"), b"", {}, None), practice)


with_pool_flags = option_group("startup", startup_configuration, _PARAMETERS)


def _as_list(value: Any) -> list[Any]:
    """Return a flag's values. One value that is merely repeated counts once."""
    if isinstance(value, list | tuple):
        return list(value[:1] if len(set(value)) == 1 else value)
    return [] if value is None or value is False else [value]


def _pools(typed_urls: list[str], algorithms: list[str], given: dict[str, list[Any]]) -> dict[str, PoolEntry]:
    if len(algorithms) not in (1, len(typed_urls)):
        raise _unpaired("algorithm", len(algorithms), len(typed_urls))
    try:
        pools = [
            _FlagPool(algorithms[number % len(algorithms)], typed, parse_url(typed))
            for number, typed in enumerate(typed_urls)
        ]
        for each in pools:
            usable_fields(choose(each.algorithm).algorithm, each.url)
    except ValueError as error:
        raise BadInput(f"--pool: {error}") from None
    for key, values in given.items():
        _hand_out(key, values, pools)
    entries: list[PoolEntry] = []
    for entry in (each.entry() for each in pools):
        if entry not in entries:
            entries.append(entry)
    return dict(zip(_names([parse_url(entry.url) for entry in entries]), entries, strict=True))


def _hand_out(key: str, values: list[Any], pools: list[_FlagPool]) -> None:
    """Give a single value to each pool that reads it, or pair several values with the pools in order."""
    # If no pool reads the flag, give it to all of them, so that validation refuses it.
    readers = [pool for pool in pools if pool.reads(key)] or pools
    if len(values) == 1:
        pairs = [(pool, values[0]) for pool in readers]
    elif len(values) in (len(pools), len(readers)):
        pairs = list(zip(pools if len(values) == len(pools) else readers, values, strict=True))
    else:
        raise _unpaired(key, len(values), len(pools))
    for pool, value in pairs:
        if value != "" or len(values) == 1:
            pool.values[key] = value


def _unpaired(key: str, values: int, pools: int) -> BadInput:
    return BadInput(
        f"{_flag(key)} is given {values} times for {pools} pool{'s' * (pools > 1)}; give it once for all"
        ' pools, or once for each --pool in the same order ("" leaves a pool out)'
    )


def _read_file(file_key: str, path: str) -> str:
    try:
        return read_named_file(Path.cwd(), path)
    except ValueError as error:
        # People type the password itself after --password-file, so that path is never printed.
        shown_path = "" if POOL_KEYS[FILE_KEYS[file_key]].is_secret else f" {path}"
        raise BadInput(f"{_flag(file_key)}{shown_path}: {error}") from None


def _names(urls: list[PoolUrl]) -> list[str]:
    """Name each pool HOST:PORT, so that the history tells pools apart from one start to the next.

    Pools on one port are named by their whole URL, and further logins at one URL get a number too.
    """
    short = {url: authority(url.host, url.port) or str(url.scheme) for url in urls}
    urls_by_short_name, seen = Counter(short.values()), Counter[PoolUrl]()
    names = []
    for url in urls:
        seen[url] += 1
        name = short[url] if urls_by_short_name[short[url]] == 1 else str(url)
        names.append(name if seen[url] == 1 else f"{name}/{seen[url]}")
    return names

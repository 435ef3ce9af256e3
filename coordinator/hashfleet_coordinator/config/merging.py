"""A three-way merge, which carries the edits of a --config file into the live configuration.

The merge compares the file with its content at the last start, key by key. A key that was not edited keeps
its live value, so an edit to a price cannot bring back a wallet that `apply` has replaced.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from hashfleet_coordinator.config.fleetfile.configuration import SECTIONS, Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath, dotted
from hashfleet_coordinator.config.fleetfile.pool import REDACTED, PoolEntry
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.fleetfile.values import Entry

T = TypeVar("T")

_FILE_WINS = "was changed both in the file and by a command; the file's change is in force"
_COMMAND_WINS = "was changed by a command after the file was saved, so the file's change is not in force"


@dataclass(frozen=True, slots=True)
class Merge:
    configuration: Configuration
    # A sentence for each key or entry that both sides changed. These hold no values, and so no secrets.
    clashes: list[str]

    @property
    def clashing_keys(self) -> list[str]:
        """Return the key or entry that each clash is about."""
        return [re.split(" (?:was|stays|replaces) ", clash)[0] for clash in self.clashes]


def merge_edits(
    base: Configuration, edited: Configuration, live: Configuration, live_when_saved: Configuration
) -> Merge:
    """Apply the differences between `base` and `edited` to `live`.

    If both sides changed a key, the later change wins. `live_when_saved` is the configuration that was live
    when `edited` was saved, and tells which change came later.
    """
    merger = _Merger()
    sections: dict[str, dict[str, Any]] = {}
    for section in SECTIONS:
        old, new, now, then = (getattr(each, section) for each in (base, edited, live, live_when_saved))
        renames = _renamed_entries(old, new, now)
        merger.clashes += [
            f"{section}.{to} is taken for {section}.{name} renamed, so what a command did to that still holds"
            for name, to in renames.items()
        ]
        old, now, then = (
            {renames.get(name, name): entry for name, entry in each.items()} for each in (old, now, then)
        )
        entries = {
            name: merger.entry(f"{section}.{name}", *(each.get(name) for each in (old, new, now, then)))
            for name in _merged_order(list(old), list(new), list(now))
        }
        sections[section] = {name: entry for name, entry in entries.items() if entry is not None}

    # Keep a removed pool if a profile still names it. It moves to the end of the failover order.
    for name in [pool for profile in sections["profiles"].values() for pool in profile.pools or ()]:
        if name not in sections["pools"] and (pool := live.pools.get(name) or edited.pools.get(name)):
            sections["pools"][name] = pool
    return Merge(live.model_copy(update=sections), merger.clashes)


def login_of(pool: PoolEntry) -> tuple[str | None, str | None]:
    return pool.user, pool.password


def _renamed_entries(
    old: Mapping[str, Entry], new: Mapping[str, Entry], live: Mapping[str, Entry]
) -> dict[str, str]:
    """Find entries that the file has renamed after a command had changed or removed them.

    Treating them as new entries would bring back the wallet or the overclock that the command had replaced.
    """
    renames = {}
    added = {name: entry for name, entry in new.items() if name not in old and name not in live}
    for name, entry in old.items():
        if name in new or live.get(name) == entry:
            continue
        for to, candidate in added.items():
            if candidate == entry or _has_replaced_login(candidate, entry, live.get(name)):
                renames[name] = to
                del added[to]
                break
    return renames


def _has_replaced_login(added: Entry, old: Entry, live: Entry | None) -> bool:
    """Whether `added` has the login of `old`, which a command has since replaced with that of `live`.

    Flags name a pool by its address, so a change of port looks like a new pool too.
    """
    if not (isinstance(added, PoolEntry) and isinstance(old, PoolEntry) and isinstance(live, PoolEntry)):
        return False
    return (
        login_of(live) != login_of(old) and added.user == old.user and bool(old.user or added.url == old.url)
    )


def _merged_order(old: list[str], new: list[str], live: list[str]) -> list[str]:
    """Return every name in order. The live order stays, unless the file has reordered its own entries."""
    in_old, in_new, in_live = set(old), set(new), set(live)
    if [name for name in old if name in in_new] != [name for name in new if name in in_old] or not old:
        in_new_order = (name for name in new if name in in_live)
        live = [next(in_new_order) if name in in_new else name for name in live]
    # An entry that is not live goes in front of the entry that follows it in the file.
    in_front_of: dict[str, list[str]] = {}
    waiting: list[str] = []
    for name in new:
        if name in in_live:
            in_front_of[name], waiting = waiting, []
        else:
            waiting.append(name)
    return [each for name in live for each in (*in_front_of.get(name, ()), name)] + waiting


@dataclass(slots=True)
class _Merger:
    clashes: list[str] = field(default_factory=list)

    def entry(
        self,
        name: str,
        old: Entry | None,
        new: Entry | None,
        live: Entry | None,
        live_when_saved: Entry | None,
    ) -> Entry | None:
        """Merge one entry. None stands for an entry that does not exist."""
        if new in (old, live):
            return live
        if old == live:
            return new
        if new is None:
            return self._settle(name, new, live, command_is_later=live != live_when_saved)
        if live is None:
            self.clashes.append(
                f"{name} was edited in the file, but a command had removed it, so it stays out"
            )
            return None
        earlier = list(self.clashes)
        with suppress(ValidationError):
            keys = self._keys(name, *map(keys_of, (old, new, live, live_when_saved)))
            merged = type(new).model_validate(_nested(keys))
            if len(list(merged.objections())) <= len(list(live.objections())):
                return merged
        self.clashes = [*earlier, f"{name} stays as it is, since the file's edit conflicts with a command's"]
        return live

    def _keys(self, name: str, *versions: dict[KeyPath, Any]) -> dict[KeyPath, Any]:
        old, new, live, live_when_saved = versions
        merged = dict(live)
        for path in old | new:
            value, live_value = new.get(path), live.get(path)
            if isinstance(value, str) and REDACTED in value:
                # The caller puts the stored password back, after checking where it would be sent.
                merged[path] = value
            elif value not in (old.get(path), live_value):
                if live_value != old.get(path):
                    is_later = live_value != live_when_saved.get(path)
                    value = self._settle(
                        f"{name}.{dotted(path)}", value, live_value, command_is_later=is_later
                    )
                merged[path] = value
        if all(merged.get((key,)) is not None for key in FAN_KEYS):
            from_command = next(key for key in FAN_KEYS if (key,) in live)
            merged[from_command,] = None
            self.clashes.append(f"{name}.{from_command} {_FILE_WINS}")
        return merged

    def _settle(self, name: str, from_file: T, from_command: T, *, command_is_later: bool) -> T:
        self.clashes.append(f"{name} {_COMMAND_WINS if command_is_later else _FILE_WINS}")
        return from_command if command_is_later else from_file


def keys_of(entry: Entry | None) -> dict[KeyPath, Any]:
    """Return an entry's values by their paths, with nested mappings flattened."""

    def flattened(keys: Mapping[str, Any], parents: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        for key, value in keys.items():
            if isinstance(value, dict):
                yield from flattened(value, (*parents, key))
            else:
                yield (*parents, key), value

    return dict(flattened(entry.stated(), ())) if entry else {}


def _nested(keys: Mapping[KeyPath, Any]) -> dict[Any, Any]:
    entry: dict[Any, Any] = {}
    for (*parents, key), value in keys.items():
        if value is not None:
            holder = entry
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[key] = value
    return entry

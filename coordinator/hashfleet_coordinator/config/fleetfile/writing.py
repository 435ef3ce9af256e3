"""Writes a configuration as a fleet file, and lists the differences between two configurations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from hashfleet_coordinator.config.fleetfile.configuration import SECTIONS, Configuration
from hashfleet_coordinator.config.fleetfile.values import Entry

_LONGEST_VALUE = 80


@dataclass(frozen=True, slots=True)
class Change:
    """One changed key. Its values are redacted text for people, and empty where the key is not set."""

    # An entry's full name, or a section's name when the order of its entries changed.
    entry: str
    key: str
    before: str
    after: str


def to_yaml(configuration: Configuration, revision: int) -> str:
    """Write a revision as a fleet file, without its secrets."""
    return keys_to_yaml({"revision": revision, **configuration.redacted().stated()})


def keys_to_yaml(keys: Mapping[str, Any]) -> str:
    yaml, output = YAML(), StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_tidy(dict(keys)), output)
    return output.getvalue()


def _tidy(value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {name: _tidy(item, name) for name, item in value.items()}
        case [only] if key != "pools":
            return only
        case float() if value.is_integer():
            return int(value)
        case str() if "\n" in value:
            return LiteralScalarString(value)
    return value


def value_text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.12g}"
        case list() | tuple():
            return ", ".join(value)
    text = " ".join(str(value).split("\n"))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def changes_between(older: Configuration, newer: Configuration) -> list[Change]:
    old, new = older.entries(), newer.entries()
    old_shown, new_shown = older.redacted().entries(), newer.redacted().entries()
    changes = []
    for name in old | new:
        if old.get(name) == new.get(name):
            continue
        before, after = _keys(old.get(name)), _keys(new.get(name))
        shown = _keys(old_shown.get(name)), _keys(new_shown.get(name))
        changes += [
            Change(name, key, value_text(shown[0].get(key)), value_text(shown[1].get(key)))
            for key in before | after
            if before.get(key) != after.get(key)
        ]
    for section in SECTIONS:
        was, now = getattr(older, section), getattr(newer, section)
        if [name for name in was if name in now] != [name for name in now if name in was]:
            changes.append(Change(section, "order", ", ".join(was), ", ".join(now)))
    return changes


def _keys(entry: Entry | None) -> dict[str, object]:
    """Return an entry's values by key. An empty entry gets a placeholder, so adding it is a change."""
    return {} if entry is None else dict(_flattened(entry.stated())) or {"keys": "none"}


def _flattened(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

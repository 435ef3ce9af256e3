"""Reads a fleet file's bytes into a checked `Configuration`."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import LARGEST_FILE_BYTES, Document, parse_document
from hashfleet_coordinator.config.fleetfile.errors import BadKey, FieldError, KeyPath, dotted, walk
from hashfleet_coordinator.config.fleetfile.notifications import URL_FILE_KEYS, unusable_targets
from hashfleet_coordinator.config.fleetfile.pasted import describe_pasted, pasted_characters
from hashfleet_coordinator.config.fleetfile.pool import FILE_KEYS
from hashfleet_coordinator.config.fleetfile.values import Entry
from hashfleet_coordinator.errors import BadInput

Model = TypeVar("Model", bound=Entry)
# Says where the value at a path is, for a message. The second argument is False to leave out the last key.
Locate = Callable[[KeyPath, bool], str]

_MOST_ERRORS = 20
# For each section, the keys that name a file, and the key that gets each file's content.
_FILE_KEYS: Mapping[str | int, Mapping[str, str]] = {"pools": FILE_KEYS, "notifications": URL_FILE_KEYS}
_SHAPES = {
    "missing": "this key is missing; add it",
    "dict_type": "this must be indented `name: value` lines, with no dashes before them",
}


@dataclass(frozen=True)
class FleetFile:
    configuration: Configuration
    document: Document
    data: bytes = field(repr=False)
    # The content of each file that a `*_file` key names, by the path as typed.
    attachments: Mapping[str, str] = field(repr=False)
    # The revision that the file was based on, from the `revision` key that `coordinatorctl get` prints.
    seen_revision: int | None
    # Where it can be read again on this host. None for flags, a pipe, or a file that a caller sent.
    path: Path | None = None
    # Errors that would refuse the file as new input. Only `read_startup_file` returns a file that has any.
    objections: tuple[FieldError, ...] = ()

    def refuse(self, errors: Iterable[FieldError]) -> None:
        """Raise BadInput with the file and line of each error, if there are any."""
        refuse(errors, self.document.locate)

    def with_secrets(self, configuration: Configuration, stored: Configuration) -> Configuration:
        """Replace each `<redacted>` that came from this file with the stored password."""
        try:
            return configuration.with_secrets_of(stored)
        except FieldError as error:
            raise BadInput(f"{self.document.locate(error.path)}: {error}") from None


def read_fleet_file(path: Path) -> FleetFile:
    """Read a file on this host, or standard input for "-", and the files that it names."""
    return _as_new_input(read_startup_file(path))


def read_startup_file(path: Path) -> FleetFile:
    """Read a --config file, and leave its objections to the caller, who knows whether its text is new."""
    is_stdin = str(path) == "-"
    try:
        data = sys.stdin.buffer.read(LARGEST_FILE_BYTES + 1) if is_stdin else _read_bounded(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    file = _load(data, "stdin" if is_stdin else str(path), lambda typed: read_named_file(path.parent, typed))
    return replace(file, path=path.absolute()) if not is_stdin and path.is_file() else file


def receive_fleet_file(data: bytes, name: str, attachments: Mapping[str, str]) -> FleetFile:
    """Read a fleet file that a client sent.

    Its `*_file` keys are read from `attachments`, never from disk.
    """

    def attached(typed: str) -> str:
        if typed not in attachments:
            raise ValueError(
                "that file was not sent, and a coordinator does not read its own disk for a caller"
            )
        return attachments[typed]

    return _as_new_input(_load(data, name, attached))


def _as_new_input(file: FleetFile) -> FleetFile:
    file.refuse(file.objections)
    return file


def read_named_file(folder: Path, typed: str) -> str:
    """Return a `*_file`'s content. Errors leave out the path, in case the secret itself was typed there."""
    try:
        data = _read_bounded(folder / Path(typed).expanduser())
        content = data.decode("utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"cannot read that file: {error.strerror}; check the path, from {folder}/") from None
    except (ValueError, RuntimeError):
        raise ValueError("that is not a file of UTF-8 text; check the path, or save it as UTF-8") from None
    if not content or len(data) > LARGEST_FILE_BYTES:
        raise ValueError(f"that file is {'over 1 MiB' if content else 'empty'}; check the path")
    return content


def load_stored(document: str) -> tuple[Configuration, list[str]]:
    """Read a revision's JSON. Return it with a warning for each thing that would refuse it as new input.

    An entry that this version cannot read is left out, so that the rest of the fleet still starts.
    Raises ValueError if the JSON itself is damaged.
    """
    content, left_out = json.loads(document), []
    try:
        configuration = Configuration.model_validate(content)
    except ValidationError as error:
        for each in map(_field_error, error.errors()):
            if not each.path:
                raise ValueError("it is not a fleet file") from None
            left_out.append(f"{dotted(each.path[:2])} cannot be read, and is left out: {each}")
            holder = content.get(each.path[0], {}) if len(each.path) > 1 else content
            holder.pop(each.path[:2][-1], None)
        configuration = Configuration.model_validate(content)
        # Leave out a profile whose pools are missing, or its devices would mine pools that nobody chose for
        # them.
        for each in list(configuration.undefined_pools()):
            name = str(each.path[1])
            kept = tuple(
                pool for pool in configuration.profiles[name].pools or () if pool in configuration.pools
            )
            update = {"pools": kept} if kept else {"pools": None, "enabled": False}
            configuration.profiles[name] = configuration.profiles[name].model_copy(update=update)
    return configuration, [*left_out, *warnings_about(configuration)]


def warnings_about(configuration: Configuration) -> list[str]:
    return [f"{dotted(each.path)}: {each}" for each in objections_to(configuration)]


def validate(model: type[Model], content: object, locate: Locate) -> Model:
    """Check new input. Raises BadInput with a line for each error."""
    entry, errors = _check(model, content)
    refuse(errors, locate)
    assert entry is not None
    return entry


def objections_to(entry: Entry) -> list[FieldError]:
    """Return the errors that refuse `entry` as new input, although it can be loaded."""
    return [*pasted_characters(entry.stated()), *entry.objections()]


def refuse(errors: Iterable[FieldError], locate: Locate) -> None:
    """Raise BadInput with a line for each error, if there are any."""
    errors = list(errors)
    lines = [f"{locate(each.path, not isinstance(each, BadKey))}: {each}" for each in errors[:_MOST_ERRORS]]
    if len(errors) > _MOST_ERRORS:
        lines.append(f"and {len(errors) - _MOST_ERRORS} more errors")
    if lines:
        raise BadInput("\n".join(lines))


def _check(model: type[Model], content: object) -> tuple[Model | None, list[FieldError]]:
    try:
        entry = model.model_validate(content)
    except ValidationError as error:
        typed = dict(walk(content))
        errors = [_blaming_pasted_text(_field_error(each), typed) for each in error.errors()]
        return None, [*errors, *_pasted_elsewhere(typed, errors)]
    # Reading a pool's address encodes its host name, after which a pasted character no longer shows.
    addresses = [
        (path, each)
        for path, each in walk(content)
        if path and path[-1] in ("url", "reconnect_hosts") and path[0] != "notifications"
    ]
    causes = [(describe_pasted(each.strip()), path) for path, each in addresses if isinstance(each, str)]
    return entry, [*objections_to(entry), *(FieldError(cause, *path) for cause, path in causes if cause)]


def _field_error(error: ErrorDetails) -> FieldError:
    cause, path = error.get("ctx", {}).get("error"), error["loc"]
    if isinstance(cause, FieldError):
        return cause.under(*path)
    if path[-1:] == ("[key]",):
        return BadKey(str(cause), *path[:-1])
    return FieldError(str(cause or _SHAPES.get(error["type"], error["msg"])), *path)


def _blaming_pasted_text(error: FieldError, typed: Mapping[KeyPath, object]) -> FieldError:
    """Name a pasted character in the wrong key or value, since the text looks right to its author."""
    value = error.path[-1] if isinstance(error, BadKey) else typed.get(error.path)
    text = "".join(each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))
    # A number may start with a minus sign and a range may hold any dash, so these are seldom the cause.
    if "when" in error.path or text.startswith("\N{MINUS SIGN}"):
        text = re.sub("[\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}]", "", text)
    return type(error)(cause, *error.path) if (cause := describe_pasted(text)) else error


def _pasted_elsewhere(typed: Mapping[KeyPath, object], errors: Iterable[FieldError]) -> Iterator[FieldError]:
    """Yield the pasted characters outside `errors`, so that one round of editing can mend everything."""
    blamed = {error.path for error in errors}
    for found in pasted_characters(typed[()]):
        holder = found.path[:-1]
        if found.path in blamed or (holder in blamed and isinstance(typed[holder], list)):
            continue
        # Only logins and names are kept as typed. A number or a time may rightly hold a minus sign or a dash.
        is_login = found.path[-1] in ("user", "password")
        is_text = is_login or ("match" in found.path[2:] and "when" not in found.path)
        if isinstance(found, BadKey) or (is_text and not str(typed[found.path]).strip().isascii()):
            yield found


def _read_bounded(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(LARGEST_FILE_BYTES + 1)


def _load(data: bytes, name: str, read: Callable[[str], str]) -> FleetFile:
    document = parse_document(data, name)
    content = document.content if isinstance(document.content, dict) else {}
    for key in [key for key in content if key.startswith("x-")]:
        del content[key]
    seen_revision = _take_revision(content, document)
    attachments, unread = _inline_files(content, document, read)
    configuration, errors = _check(Configuration, document.content)
    if configuration and not errors:
        errors = list(unusable_targets(configuration.notifications))
    # Skip an entry whose file could not be read, or it would get a second error for the missing content.
    lacking = {(*each.path[:2], _FILE_KEYS[each.path[0]][str(each.path[2])]) for each in unread}
    errors = [*unread, *(each for each in errors if each.path not in lacking)]
    errors.sort(key=lambda each: document.line_of(each.path))
    if unread or configuration is None:
        refuse(errors, document.locate)
    assert configuration is not None
    return FleetFile(configuration, document, data, attachments, seen_revision, objections=tuple(errors))


def _take_revision(content: dict[str, Any], document: Document) -> int | None:
    typed = content.pop("revision", None)
    if typed is not None and not (isinstance(typed, str) and typed.isdecimal() and len(typed) < 10):
        raise BadInput(f"{document.locate(('revision',))}: this must be the number that `get` printed")
    return None if typed is None else int(typed)


def _inline_files(
    content: dict[str, Any], document: Document, read: Callable[[str], str]
) -> tuple[dict[str, str], list[FieldError]]:
    """Replace each `*_file` key with its file's content. Return the contents by path, and any errors."""
    attachments: dict[str, str] = {}
    errors = []
    sections = {section: named for section, named in content.items() if isinstance(named, dict)}
    entries = [(section, *each) for section in _FILE_KEYS for each in sections.get(str(section), {}).items()]
    for section, name, entry in entries:
        for file_key, key in _FILE_KEYS[section].items():
            if not isinstance(entry, dict) or file_key not in entry:
                continue
            typed, path = entry.pop(file_key), (section, name, file_key)
            try:
                if key in entry:
                    raise ValueError(f"{key} is given too; keep one")
                if not isinstance(typed, str):
                    raise ValueError("this must be a file's path")
                entry[key] = attachments[typed] = attachments.get(typed) or read(typed)
            except ValueError as error:
                errors.append(FieldError(describe_pasted(str(typed)) or str(error), *path))
            document.lines.setdefault((section, name, key), document.line_of(path))
    return attachments, errors

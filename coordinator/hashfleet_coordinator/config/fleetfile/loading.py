"""From a fleet file's bytes to a checked `Configuration`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import LARGEST_FILE_BYTES, Document, parse_document
from hashfleet_coordinator.config.fleetfile.pool import FILE_KEYS
from hashfleet_coordinator.config.fleetfile.problems import KeyPath, Problem
from hashfleet_coordinator.config.fleetfile.values import UnknownKey
from hashfleet_coordinator.errors import BadInput

Model = TypeVar("Model", bound=BaseModel)

_MOST_PROBLEMS = 10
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
    # From the `revision` key that `get` prints: what the file's author last saw.
    seen_revision: int | None

    @contextmanager
    def locating_problems(self) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            raise BadInput(f"{self.document.locate(problem.path)}: {problem}") from None


def read_fleet_file(path: Path) -> FleetFile:
    """Read a file on this host, or standard input for "-", and the files that it names."""
    try:
        if str(path) == "-":
            data, name = sys.stdin.buffer.read(LARGEST_FILE_BYTES + 1), "stdin"
        else:
            data, name = _read_bounded(path), str(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    return _load(data, name, lambda typed: read_named_file(path.parent, typed))


def receive_fleet_file(data: bytes, name: str, attachments: Mapping[str, str]) -> FleetFile:
    """Read a file that an operator sent. It cannot name anything on this host's disk."""

    def attached(typed: str) -> str:
        if typed not in attachments:
            raise ValueError(
                "that file was not sent, and a coordinator does not read its own disk for a caller"
            )
        return attachments[typed]

    return _load(data, name, attached)


def read_named_file(folder: Path, typed: str) -> str:
    """The content of a `*_file`. Errors leave out the path, in case the secret itself was typed there."""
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


def validate(model: type[Model], content: object, locate: Callable[[KeyPath, bool], str]) -> Model:
    """`locate(path, is_valid_key)` says where a problem is. Raises BadInput with a line for each."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        lines = [_describe(each, locate) for each in error.errors()[:_MOST_PROBLEMS]]
        raise BadInput("\n".join(lines)) from None


def _describe(error: ErrorDetails, locate: Callable[[KeyPath, bool], str]) -> str:
    cause = error.get("ctx", {}).get("error")
    path = (*error["loc"], *cause.path) if isinstance(cause, Problem) else error["loc"]
    if path[-1:] == ("[key]",):
        return f"{locate(path[:-1], False)}: {cause}"
    message = cause or _SHAPES.get(error["type"], error["msg"])
    return f"{locate(path, not isinstance(cause, UnknownKey))}: {message}"


def _read_bounded(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(LARGEST_FILE_BYTES + 1)


def _load(data: bytes, name: str, read: Callable[[str], str]) -> FleetFile:
    document = parse_document(data, name)
    content = document.content if isinstance(document.content, dict) else {}
    for key in [key for key in content if key.startswith("x-")]:
        del content[key]
    seen_revision = _take_revision(content, document)
    attachments = _inline_files(content, document, read)
    configuration = validate(Configuration, document.content, document.locate)
    file = FleetFile(configuration, document, data, attachments, seen_revision)
    with file.locating_problems():
        configuration.check_knobs()
    return file


def _take_revision(content: dict[str, Any], document: Document) -> int | None:
    typed = content.pop("revision", None)
    if typed is not None and not (isinstance(typed, str) and typed.isdecimal() and len(typed) < 10):
        raise BadInput(f"{document.locate(('revision',))}: this must be the number that `get` printed")
    return None if typed is None else int(typed)


def _inline_files(content: dict[str, Any], document: Document, read: Callable[[str], str]) -> dict[str, str]:
    attachments: dict[str, str] = {}
    pools = content.get("pools")
    for name, pool in pools.items() if isinstance(pools, dict) else ():
        for file_key, key in FILE_KEYS.items():
            if not isinstance(pool, dict) or file_key not in pool:
                continue
            typed, path = pool.pop(file_key), ("pools", name, file_key)
            try:
                if key in pool:
                    raise ValueError(f"{key} is given too; keep one")
                if not isinstance(typed, str):
                    raise ValueError("this must be a file's path")
                pool[key] = attachments[typed] = attachments.get(typed) or read(typed)
            except ValueError as error:
                raise BadInput(f"{document.locate(path)}: {error}") from None
            document.lines["pools", name, key] = document.line_of(path)
    return attachments

"""The `coordinatorctl backup` command, which saves the database to a file."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.ctl.profiles_wait import say
from hashfleet.failures import CommandError
from hashfleet_proto.v1.profiles_pb2 import BackupRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

BACKUP_EXAMPLES = examples("coordinatorctl backup fleet-backup.db")

_SQLITE_HEADER = b"SQLite format 3\0"


def backup(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Where to write it. An earlier backup there is replaced.")],
) -> None:
    """Save the fleet's settings, keys and history to one file, while mining goes on."""
    connection = connection_of(context)
    try:
        _check_replaceable(file)
        parts = connection.stream(ProfileServiceStub(connection.channel).Backup, BackupRequest())
        size = _write_whole(file, (part.data for part in parts))
    except OSError as error:
        raise CommandError(f"cannot write {file}: {error.strerror}; choose another place") from None
    say(f"wrote {file} ({size / 1e6:.1f} MB); keep it private, since it holds the fleet's keys and passwords")


def _check_replaceable(file: Path) -> None:
    """Refuse to replace anything but an earlier backup."""
    if not file.exists():
        return
    real = file.resolve()
    if any(real.with_name(real.name + suffix).exists() for suffix in ("-wal", ".lock")):
        raise CommandError(f"{file} is a coordinator's own database; give another name", status=2)
    if file.is_file():
        with file.open("rb") as existing:
            if existing.read(len(_SQLITE_HEADER)) in (_SQLITE_HEADER, b""):
                return
    raise CommandError(f"{file} exists and is not a backup; give the name of a new file", status=2)


def _write_whole(file: Path, parts: Iterable[bytes]) -> int:
    """Write a private file and return its size. An earlier file stays until the new one is complete."""
    with TemporaryDirectory(prefix=".backup-", dir=file.resolve().parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        with draft.open("wb") as output:
            size = sum(map(output.write, parts))
            output.flush()
            os.fsync(output)
        draft.replace(file.resolve())
    return size

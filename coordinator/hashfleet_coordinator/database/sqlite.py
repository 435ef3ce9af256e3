"""One coordinator's database, in a file."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.dialects import sqlite

from hashfleet_coordinator.database import schema
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.errors import CoordinatorError

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_S = 3
_LOG_SIZE_LIMIT = 16 << 20
_DAMAGED = "restore it from a backup (see docs/history.md), or move it away to start a new fleet"
_NEXT_STEPS = {
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_BUSY: "end the other program that is writing to it",
}


def _create_private(path: Path) -> None:
    """SQLite gives its -wal and -shm files the mode of the database."""
    # Closing a descriptor drops this process's locks on the file, so one that exists is not opened.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif path.is_file() and path.stat().st_uid == os.geteuid():
        path.chmod(0o600)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # A share is acknowledged, and a lease range used, on the strength of a commit.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE_LIMIT}")


class SqliteDatabase(Database):
    is_shared = False

    def __init__(self, path: Path) -> None:
        self.path = path
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_TIMEOUT_S},
            hide_parameters=True,
        )
        event.listen(engine, "connect", _configure)
        super().__init__(engine, str(path), writer_threads=1)

    def insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def _begin(self, connection: Connection, *, read_only: bool) -> None:
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")

    def _explain(self, error: BaseException) -> str:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        next_step = _NEXT_STEPS.get(primary_code, "check its permissions and the free space on its disk")
        return f"{error}; {next_step}"

    def prepare(self) -> None:
        try:
            _create_private(self.path)
        except OSError as error:
            raise CoordinatorError(
                f"cannot open the database {self.path}: {error.strerror}; check its folder"
            ) from None
        with self.transaction(read_only=True) as connection:
            revision = schema.stored_revision(connection, self.name)
        with self.explaining_failures(), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        if revision == schema.known_revisions()[0]:
            return
        if revision is not None:
            self._back_up(self.path.with_name(f"{self.path.name}.schema-{revision}.backup"))
        with self.transaction() as connection:
            schema.migrate(connection)

    def _back_up(self, backup: Path) -> None:
        draft = backup.with_name(f".{backup.name}.new")
        try:
            draft.unlink(missing_ok=True)
            _create_private(draft)
            with closing(sqlite3.connect(self.path)) as source, closing(sqlite3.connect(draft)) as copy:
                source.backup(copy)
            draft.replace(backup)
        except (OSError, sqlite3.Error) as error:
            draft.unlink(missing_ok=True)
            raise CoordinatorError(
                f"cannot back the database up to {backup}, so its schema was not upgraded: {error};"
                " check the folder's permissions and free space"
            ) from None
        log.info("backed the database up to %s before upgrading its schema", backup)

"""The SQLite database, which serves a single coordinator."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.dialects import sqlite

from hashfleet_coordinator.database import schema
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_proto.state_files import take_lock

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_S = 3
_LOG_SIZE_LIMIT = 16 << 20
_DAMAGED = (
    "restore it from a backup (see docs/history.md), or move it and its tokens away to start a new fleet"
)
_NEXT_STEPS = {
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_BUSY: "end the other program that is writing to it",
}


def _create_private(path: Path) -> None:
    """Make the file readable by its owner alone. SQLite gives its -wal and -shm files the same mode."""
    # Closing a descriptor drops this process's locks on the file, so an existing file is not opened.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif path.is_file() and path.stat().st_uid == os.geteuid():
        path.chmod(0o600)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # A commit must survive a power cut, since shares are acknowledged and lease ranges used once it returns.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE_LIMIT}")


def _free_page_cache(connection: sqlite3.Connection | None, _record: object) -> None:
    """Each pooled connection would keep up to 2 MB of pages, which the system's file cache holds anyway."""
    if connection:
        connection.execute("PRAGMA shrink_memory")


class SqliteDatabase(Database):
    is_shared = False

    def __init__(self, path: Path) -> None:
        self.path = path
        # The file's device and inode, once it has been opened.
        self._identity: tuple[int, int] | None = None
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # Each length of an `IN (...)` list makes a new statement, and Python would keep 128 of them for
            # each connection. One with 800 values takes about 100 kB.
            connect_args={"timeout": _BUSY_TIMEOUT_S, "cached_statements": 0},
            hide_parameters=True,
        )
        event.listen(engine, "do_connect", self._refuse_another_file)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "checkin", _free_page_cache)
        super().__init__(engine, str(path), writer_threads=1)

    def _refuse_another_file(self, *_: object) -> None:
        """Refuse to connect once the file is deleted, since SQLite would create an empty database or open a
        different one.
        """
        if self._identity and not self._is_same_file():
            raise sqlite3.OperationalError("its file has been deleted or replaced")

    def _is_same_file(self) -> bool:
        try:
            status = self.path.stat()
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return self._identity in (None, (status.st_dev, status.st_ino))

    def claimed(self) -> IO[str]:
        """Keep other coordinators away from the file until the result is closed.

        A coordinator on SQLite never looks for changes by others, so a second one would miss a revocation.
        """
        real = self.path.resolve()
        if not real.parent.is_dir():
            raise CoordinatorError(f"cannot open the database {self.path}: its folder does not exist")
        try:
            return take_lock(real.with_name(f"{real.name}.lock"))
        except BlockingIOError:
            raise CoordinatorError(
                f"another coordinator is using the database {self.path}; stop it, or move both to PostgreSQL,"
                " which coordinators can share (see docs/history.md)"
            ) from None
        except OSError as error:
            raise CoordinatorError(
                f"cannot open the database {self.path}: {error.strerror}; check its folder"
            ) from None

    @property
    def is_deleted(self) -> bool:
        """Whether the file is missing or empty, or has been replaced since it was opened."""
        with suppress(OSError):
            if not self.path.stat().st_size:
                return True
        return not self._is_same_file()

    def problems(self) -> Iterator[Problem]:
        if self.is_deleted:
            yield Problem(
                "database-deleted",
                Severity.CRITICAL,
                f"{self.path} was deleted or replaced while the coordinator was using it",
                "Run `coordinatorctl backup FILE` now, before the coordinator stops. Then restore that file,"
                " as docs/history.md describes.",
            )

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy. It reads through an open connection, so it can rescue a deleted file."""
        with self.transaction(read_only=True) as connection, closing(sqlite3.connect(path)) as copy:
            source = connection.connection.driver_connection
            assert source is not None
            source.backup(copy)

    def insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def _begin(self, connection: Connection, *, read_only: bool) -> None:
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")

    def _explain(self, error: BaseException) -> str:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # Python raises this itself, with no code, for stored text that is damaged.
        if "Could not decode to UTF-8" in str(error):
            primary_code = sqlite3.SQLITE_CORRUPT
        next_step = _NEXT_STEPS.get(primary_code, "check its permissions and the free space on its disk")
        return f"{error}; {next_step}"

    def prepare(self) -> None:
        try:
            _create_private(self.path)
            status = self.path.stat()
            self._identity = status.st_dev, status.st_ino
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
            self.copy_to(draft)
            draft.replace(backup)
        except (OSError, sqlite3.Error) as error:
            draft.unlink(missing_ok=True)
            raise CoordinatorError(
                f"cannot back the database up to {backup}, so its schema was not upgraded: {error};"
                " check the folder's permissions and free space"
            ) from None
        log.info("backed the database up to %s before upgrading its schema", backup)

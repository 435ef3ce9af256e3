"""A consistent copy of a running coordinator's database, as one SQLite file.

A PostgreSQL database is copied into the same form, so every backup is restored in the same way.
"""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.sqlite import SqliteDatabase
from hashfleet_coordinator.database.tables import whole_schema
from hashfleet_coordinator.errors import Conflict
from hashfleet_coordinator.process import in_daemon_thread

_CHUNK_BYTES = 1 << 20
_CHUNK_ROWS = 5000


async def backup_chunks(database: Database) -> AsyncIterator[bytes]:
    """Yield the file in parts. Taking the copy holds up no write, so mining goes on."""
    # Write the copy beside the database, since the temporary folder is often in memory and may be too small.
    parent = database.path.parent if isinstance(database, SqliteDatabase) else None
    try:
        with TemporaryDirectory(prefix=".backup-", dir=parent, ignore_cleanup_errors=True) as folder:
            path = Path(folder, "history.db")
            await in_daemon_thread(lambda: _copy(database, path))
            file = path.open("rb")
        # The folder is gone by now, so a caller that hangs up leaves nothing behind.
        with file:
            while chunk := await in_daemon_thread(lambda: file.read(_CHUNK_BYTES)):
                yield chunk
    except (OSError, sqlite3.Error) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        place = parent or "its temporary folder"
        raise Conflict(
            f"the coordinator cannot make the copy: {cause}; it needs room for the whole database in {place}"
        ) from None


def _copy(database: Database, path: Path) -> None:
    if isinstance(database, SqliteDatabase):
        database.copy_to(path)
    else:
        _copy_tables(database, path)
    # Out of WAL mode, the file is whole by itself and can be opened on a read-only disk.
    with closing(sqlite3.connect(path)) as copy:
        copy.execute("PRAGMA journal_mode = DELETE")


def _copy_tables(source: Database, path: Path) -> None:
    tables = whole_schema().sorted_tables
    with closing(SqliteDatabase(path)) as target:
        target.prepare()
        with source.transaction(read_only=True) as reader, target.transaction() as writer:
            # Delete the rows that migrations inserted, since the source has its own versions of them.
            for table in reversed(tables):
                writer.execute(table.delete())
            for table in tables:
                query = select(table).execution_options(yield_per=_CHUNK_ROWS)
                for rows in reader.execute(query).mappings().partitions():
                    writer.execute(table.insert(), [dict(row) for row in rows])

"""Copies a SQLite database into an empty PostgreSQL database."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, Table, exc, func, inspect, select

from hashfleet_coordinator.database import schema
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.opening import database_at
from hashfleet_coordinator.database.sqlite import SqliteDatabase
from hashfleet_coordinator.database.tables import whole_schema
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError
from hashfleet_coordinator.state_folder import StateFolder

_CHUNK_ROWS = 5000


def copy_to_postgres(source_location: str | Path, target_url: str) -> dict[str, int]:
    """Copy every table in one transaction. Return the number of rows in each."""
    if isinstance(source_location, Path) and source_location.is_dir():
        source_location = StateFolder(source_location).database
    with closing(database_at(source_location)) as source, closing(database_at(target_url)) as target:
        if not isinstance(source, SqliteDatabase) or not target.is_shared:
            raise BadInput("--from must be a state folder or a SQLite file, and --to a postgresql:// URL")
        if not source.path.is_file():
            raise BadInput(
                f"there is no database at {source.path}; give --from the coordinator's state folder"
            )
        try:
            # Lock the source, because records that a running coordinator wrote during the copy would be lost.
            with StateFolder(source.path.parent).locked(), source.claimed():
                source.prepare()
                return _copy(source, target)
        except (exc.DataError, exc.IntegrityError) as error:
            cause = str(error.orig).partition("\n")[0]
            raise CoordinatorError(f"{target.name} refused a row, so nothing was copied: {cause}") from None


def _copy(source: Database, target: Database) -> dict[str, int]:
    from hashfleet_coordinator.database.postgres import lock_schema

    tables = whole_schema().sorted_tables
    with target.transaction() as writer:
        lock_schema(writer)
        schema.stored_revision(writer, target.name)
        existing = inspect(writer).get_table_names()
        for table in tables:
            if table.name in existing and writer.scalar(select(select(table).exists())):
                raise Conflict(
                    f"the database {target.name} is not empty (its table {table.name} has rows), so nothing"
                    " was copied; make a new one, and copy before any coordinator starts on it"
                )
        schema.migrate(writer)
        # Delete the rows that migrations inserted, since the source has its own versions of them.
        for table in reversed(tables):
            writer.execute(table.delete())
        with source.transaction(read_only=True) as reader:
            return {table.name: _copy_table(table, reader, writer, target) for table in tables}


def _copy_table(table: Table, reader: Connection, writer: Connection, target: Database) -> int:
    count = 0
    for rows in reader.execute(select(table)).mappings().partitions(_CHUNK_ROWS):
        with target.explaining_failures():
            writer.execute(table.insert(), [dict(row) for row in rows])
        count += len(rows)
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        writer.execute(select(func.setval(sequence, func.coalesce(func.max(serial), 0) + 1, False)))
    return count

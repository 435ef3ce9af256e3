"""The PostgreSQL database, which several coordinators can share. Importing it needs the `postgres` extra."""

import threading
import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import URL, Connection, Table, create_engine, event, func, select
from sqlalchemy.dialects import postgresql

from hashfleet_coordinator.database import schema
from hashfleet_coordinator.database.database import READER_THREADS, AdvisoryLock, Database

T = TypeVar("T")

STATEMENT_TIMEOUT_S = 4
_LONG_STATEMENT_TIMEOUT_S = 120
_MIGRATION_TIMEOUT_S = 3600
# A coordinator that freezes inside a transaction holds its row locks for no longer than this.
_IDLE_IN_TRANSACTION_S = 20
_WRITER_THREADS = 4
# The URL's own parameters win over these.
_CONNECTION_DEFAULTS = {
    "application_name": "hashfleet",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}


class _WatchedConnection(psycopg.Connection[Any]):
    """A connection that times out on a frozen server.

    TCP keepalives cannot detect one, since its kernel still answers.
    """

    statement_timeout_s = STATEMENT_TIMEOUT_S
    database_closed: threading.Event

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        try:
            return super().wait(self._until_silent(gen), *args, **kwargs)
        except TimeoutError:
            self.pgconn.finish()
            raise psycopg.OperationalError("the server does not answer") from None

    def _until_silent(self, operation: PQGen[T]) -> PQGen[T]:
        heard_at = time.monotonic()
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                if ready:
                    heard_at = time.monotonic()
                elif (
                    time.monotonic() - heard_at > self.statement_timeout_s + 1
                    or self.database_closed.is_set()
                ):
                    raise TimeoutError
                wanted = operation.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result


def _allow_statements_of(connection: Connection, timeout_s: int) -> None:
    """Set the statement timeout for the rest of the transaction."""
    connection.exec_driver_sql(f"SET LOCAL statement_timeout = '{timeout_s}s'")
    watched = connection.connection.driver_connection
    assert watched is not None
    watched.statement_timeout_s = timeout_s


def lock_schema(connection: Connection) -> None:
    """Lock the schema, so that no coordinator can start until this transaction ends."""
    _allow_statements_of(connection, _MIGRATION_TIMEOUT_S)
    connection.execute(select(func.pg_advisory_xact_lock(AdvisoryLock.MIGRATION.value)))


class PostgresDatabase(Database):
    is_shared = True

    def __init__(self, url: URL) -> None:
        self._closed = threading.Event()
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query}),
            pool_size=_WRITER_THREADS + READER_THREADS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(engine, "do_connect", self._connect)
        event.listen(engine, "checkin", self._restore_timeout)
        name = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        super().__init__(engine, str(name), _WRITER_THREADS)

    def _connect(self, _dialect: object, _record: object, args: Any, kwargs: Any) -> _WatchedConnection:
        connection = _WatchedConnection.connect(*args, **kwargs)
        connection.database_closed = self._closed
        connection.execute(
            f"SET statement_timeout = '{STATEMENT_TIMEOUT_S}s';"
            f" SET idle_in_transaction_session_timeout = '{_IDLE_IN_TRANSACTION_S}s'"
        )
        connection.commit()
        return connection

    @staticmethod
    def _restore_timeout(connection: _WatchedConnection | None, _record: object) -> None:
        if connection is not None:
            connection.statement_timeout_s = STATEMENT_TIMEOUT_S

    def insert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def _begin(self, connection: Connection, *, read_only: bool) -> None:
        if read_only:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            _allow_statements_of(connection, _LONG_STATEMENT_TIMEOUT_S)

    def _explain(self, error: BaseException) -> str:
        cause = " ".join(str(error).partition("\n")[0].split())
        return f"{cause}; check the server and the URL"

    def prepare(self) -> None:
        with self.transaction() as connection:
            lock_schema(connection)
            if schema.stored_revision(connection, self.name) != schema.known_revisions()[0]:
                schema.migrate(connection)

    def close(self) -> None:
        self._closed.set()
        super().close()

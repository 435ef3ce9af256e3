"""An open database, whose transactions run on threads so that the event loop never waits."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum
from json import JSONDecodeError
from typing import ClassVar, TypeVar

from sqlalchemy import Connection, Engine, Table, exc
from sqlalchemy.dialects import postgresql, sqlite

from hashfleet_coordinator.errors import CoordinatorError, DatabaseUnavailable
from hashfleet_coordinator.queries.problems import Problem

T = TypeVar("T")

READER_THREADS = 2
_LOCK_PREFIX = int.from_bytes(b"hfleet") << 8


class AdvisoryLock(IntEnum):
    """PostgreSQL's advisory locks. Coordinators of different versions must agree on these numbers."""

    MIGRATION = _LOCK_PREFIX + 1
    LEADER = _LOCK_PREFIX + 2


def damaged(what: str) -> CoordinatorError:
    """Return the error for a stored value that cannot be read."""
    return CoordinatorError(
        f"the database is damaged: {what} cannot be read; restore it from a backup (see docs/history.md)"
    )


class Database(ABC):
    # Whether other coordinators may be using it too.
    is_shared: ClassVar[bool]

    def __init__(self, engine: Engine, name: str, writer_threads: int) -> None:
        self.engine = engine
        # The name for messages. It holds no password.
        self.name = name
        self._writers = ThreadPoolExecutor(writer_threads, "database")
        self._readers = ThreadPoolExecutor(READER_THREADS, "database-reader")
        self._last_outage = (float("-inf"), "")

    def problems(self) -> Iterator[Problem]:
        """Yield what is wrong with the database, other than an outage."""
        yield from ()

    @abstractmethod
    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """Return an INSERT that has `on_conflict_do_nothing`, `on_conflict_do_update` and `excluded`."""

    @abstractmethod
    def prepare(self) -> None:
        """Migrate the schema to the current version. This call blocks."""

    @abstractmethod
    def _begin(self, connection: Connection, *, read_only: bool) -> None:
        """Start a transaction."""

    @abstractmethod
    def _explain(self, error: BaseException) -> str:
        """Return the cause of a driver's error, and what to do about it."""

    async def run(self, function: Callable[[Connection], T]) -> T:
        """Call `function` in one transaction, on a thread. May raise DatabaseUnavailable.

        SQLite runs these transactions one at a time. PostgreSQL runs them as READ COMMITTED, so a function
        that reads and then writes needs `with_for_update()` or a unique key.
        """
        return await self._submit(self._writers, function, read_only=False)

    async def read(self, function: Callable[[Connection], T]) -> T:
        """Like `run`, for a long read-only query. It sees one snapshot, and delays no call of `run`."""
        return await self._submit(self._readers, function, read_only=True)

    async def _submit(
        self, threads: ThreadPoolExecutor, function: Callable[[Connection], T], *, read_only: bool
    ) -> T:
        queued_at = time.monotonic()

        def call() -> T:
            # If an outage was found while this call was queued, fail at once and skip another timeout.
            outage_at, problem = self._last_outage
            if outage_at > queued_at:
                raise DatabaseUnavailable(problem)
            with self.transaction(read_only=read_only) as connection:
                return function(connection)

        return await asyncio.get_running_loop().run_in_executor(threads, call)

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[Connection]:
        """Open a transaction on the calling thread. This is the blocking form of `run` and `read`."""
        with self.explaining_failures(), self.engine.connect() as connection:
            self._begin(connection, read_only=read_only)
            yield connection
            connection.commit()

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Convert database outages to DatabaseUnavailable.

        Errors about invalid values pass through unchanged.
        """
        try:
            yield
        except (exc.IntegrityError, exc.DataError):
            raise
        except exc.DBAPIError as error:
            problem = f"cannot use the database {self.name}: {self._explain(error.orig or error)}"
            if error.connection_invalidated or error.statement is None:
                self._last_outage = (time.monotonic(), problem)
            raise DatabaseUnavailable(problem) from None
        except JSONDecodeError:
            # SQLite does not check JSON columns, so damage there shows only when a row is read.
            raise DatabaseUnavailable(str(damaged("a stored value"))) from None

    def close(self) -> None:
        for threads in (self._writers, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

"""Leader election: picks the one coordinator that runs rollouts and retention."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Connection, func, select

from hashfleet_coordinator.database.database import AdvisoryLock, Database
from hashfleet_coordinator.errors import DatabaseUnavailable

log = logging.getLogger(__name__)

# Tells whether this coordinator now leads. Only the leader runs rollouts, budgets and retention.
IsLeader = Callable[[], bool]

_CHECK_INTERVAL_S = 1
# A frozen or cut-off leader must step down before the server frees its lock, or two would lead.
_TRUSTED_FOR_S = 8
_SESSION_TIMEOUT_S = 12


class Leadership:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._session: Connection | None = None
        self._leads_until: float | None = None

    def is_leader(self) -> bool:
        if not self._database.is_shared:
            return True
        leads_until = self._leads_until
        return leads_until is not None and time.monotonic() < leads_until

    async def run(self) -> None:
        """Compete for the lock until cancelled."""
        if not self._database.is_shared:
            await asyncio.Event().wait()
        thread = ThreadPoolExecutor(1, "leadership")
        try:
            while True:
                await asyncio.wrap_future(thread.submit(self._check))
                await asyncio.sleep(_CHECK_INTERVAL_S)
        finally:
            self._leads_until = None
            thread.submit(self._resign)
            thread.shutdown(wait=False)

    def _check(self) -> None:
        asked_at = time.monotonic()
        try:
            with self._database.explaining_failures():
                if self._holds_lock():
                    self._leads_until = asked_at + _TRUSTED_FOR_S
        except DatabaseUnavailable as error:
            if self._leads_until is not None:
                log.warning("this coordinator no longer leads: %s", error)
            self._resign()

    def _holds_lock(self) -> bool:
        if self._session is None:
            self._session = self._database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            self._session.exec_driver_sql(f"SET idle_session_timeout = '{_SESSION_TIMEOUT_S}s'")
        if self._leads_until is not None:
            # Check that the session is alive, since the lock ends with it.
            self._session.execute(select(1))
            return True
        won = bool(self._session.scalar(select(func.pg_try_advisory_lock(AdvisoryLock.LEADER.value))))
        if won:
            log.info("this coordinator now leads: it runs rollouts and retention")
        return won

    def _resign(self) -> None:
        self._leads_until = None
        if self._session is not None:
            # Close the session, since it would keep the lock if it went back to the connection pool.
            self._session.invalidate()
            self._session.close()
            self._session = None

"""Keeps the notifications' state in the database, for a restart and for whoever leads next."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.notifications.decisions import TargetState

log = logging.getLogger(__name__)

T = TypeVar("T")

_STATE_NAME = "notifications"


class NotificationState(BaseModel):
    """The stored state. It holds no URL."""

    targets: dict[str, TargetState] = {}
    # How far the events have been searched for blocks: an `EventCursor`'s two fields.
    cursor: tuple[int, list[int]] | None = None


class StateStore:
    """The `NotificationState`, as one row of `fleet_values`.

    While the database is down, changes are kept in memory, so that the outage itself can be announced.
    """

    def __init__(self, database: Database) -> None:
        # None until it has been read.
        self.state: NotificationState | None = None
        # False when the database failed during the last change.
        self.is_reachable = True
        self._database = database
        # The row as this coordinator last read or wrote it.
        self._stored = ""
        self._turn = asyncio.Lock()

    async def change(self, apply: Callable[[NotificationState], T]) -> T:
        """Change the state and store it. If another coordinator wrote first, `apply` runs again on that."""
        async with self._turn:
            self.is_reachable = True
            while True:
                state = await self._refreshed()
                result = apply(state)
                try:
                    if await self._write(state.model_dump_json(exclude_defaults=True)):
                        return result
                except DatabaseUnavailable:
                    self.is_reachable = False
                    return result
                self.state = None

    async def _refreshed(self) -> NotificationState:
        if self.state and not self._database.is_shared:
            return self.state
        query = select(fleet_values.c.value).where(fleet_values.c.name == _STATE_NAME)
        try:
            stored = await self._database.run(lambda connection: connection.scalar(query)) or "{}"
        except DatabaseUnavailable:
            self.is_reachable = False
            if self.state is None:
                raise
            return self.state
        if self.state is None or stored != self._stored:
            self.state, self._stored = self._parsed(stored), stored
        return self.state

    def _parsed(self, stored: str) -> NotificationState:
        try:
            state = NotificationState.model_validate_json(stored)
        except ValidationError:
            log.warning("the record of sent notifications is damaged, so present problems are sent again")
            return NotificationState()
        # With no other coordinator, nobody can still be sending.
        for target in () if self._database.is_shared else state.targets.values():
            if target.outgoing:
                target.outgoing.next_try_at = 0
        return state

    async def _write(self, value: str) -> bool:
        """Store `value`. Return False, and store nothing, if the row is not as it was last seen."""
        if value == self._stored:
            return True
        upsert = self._database.insert(fleet_values).values(name=_STATE_NAME, value=value)
        upsert = upsert.on_conflict_do_update(
            index_elements=["name"],
            set_={"value": value},
            where=fleet_values.c.value == self._stored if self._database.is_shared else None,
        )

        def write(connection: Connection) -> bool:
            return connection.scalar(upsert.returning(fleet_values.c.name)) is not None

        if is_written := await self._database.run(write):
            self._stored = value
        return is_written

"""Lease cursors in the database.

A restored database holds cursors that have gone back in time. So a witness is stored beside them: a value
that lives outside the database's rows and that no backup brings back. When the two differ, the cursors are
dropped and start at random again.
"""

import asyncio
import time
from pathlib import Path

from sqlalchemy import Connection, delete, select, text, update

from hashfleet_coordinator.core.cursors import Cursor, Reservation, ReservationRequest, reserve
from hashfleet_coordinator.core.fleet import Fleet
from hashfleet_coordinator.core.spaces import NarrowSpace
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values, lease_cursors
from hashfleet_coordinator.errors import DatabaseUnavailable

# Devices may be idle while they wait for a reservation.
_PATIENCE_S = 3
_KEPT_S = 90 * 86400
_WITNESS = "cursor-witness"
# A dump and restore gives the table a new oid; a recovery or a promotion begins a new timeline.
_SERVER_WITNESS = text(
    "SELECT 'lease_cursors'::regclass::oid || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8)"
)


class CursorStore:
    fleet: Fleet

    def __init__(self, database: Database, witness_file: Path) -> None:
        self._database = database
        self._witness_file = witness_file
        self._reserving: set[asyncio.Task[None]] = set()

    def reserve(self, space: NarrowSpace, request: ReservationRequest) -> None:
        task = asyncio.create_task(self._reserve(space, request))
        self._reserving.add(task)
        task.add_done_callback(self._reserving.discard)

    async def _reserve(self, space: NarrowSpace, request: ReservationRequest) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                reservation, was_restored = await self._database.run(lambda each: self.advance(each, request))
        except (DatabaseUnavailable, OSError):
            self.fleet.reservation_failed(space, time.monotonic())
            return
        if was_restored:
            self.fleet.overlap_possible("the database has been restored or moved", time.monotonic())
        self.fleet.reserved(space, reservation, time.monotonic())

    def advance(self, connection: Connection, request: ReservationRequest) -> tuple[Reservation, bool]:
        """Also tells whether the cursors had to be dropped."""
        was_restored = self._drop_if_restored(connection)
        connection.execute(delete(lease_cursors).where(lease_cursors.c.changed < time.time() - _KEPT_S))
        row = connection.execute(select(lease_cursors).where(lease_cursors.c.space == request.key)).first()
        stored = Cursor(int(row.start), int(row.used), row.generation, row.headers) if row else None
        reservation = reserve(stored, request)
        cursor = reservation.cursor
        values = {"start": str(cursor.start), "used": str(cursor.used), "generation": cursor.generation}
        upsert = self._database.insert(lease_cursors)
        columns = {**values, "headers": cursor.headers, "changed": time.time()}
        connection.execute(
            upsert.values(space=request.key, **columns).on_conflict_do_update(
                index_elements=["space"], set_=columns
            )
        )
        return reservation, was_restored

    def _drop_if_restored(self, connection: Connection) -> bool:
        """The lock on the witness's row also makes coordinators take turns."""
        is_witness = fleet_values.c.name == _WITNESS
        connection.execute(
            self._database.insert(fleet_values).values(name=_WITNESS, value="").on_conflict_do_nothing()
        )
        stored = connection.scalar(select(fleet_values.c.value).where(is_witness).with_for_update())
        witness = self._witness(connection)
        was_restored = stored != witness and connection.execute(delete(lease_cursors)).rowcount > 0
        if not self._database.is_shared:
            # A backup from earlier in this run must differ too.
            self._witness_file.touch()
            witness = self._witness(connection)
        connection.execute(update(fleet_values).where(is_witness).values(value=witness))
        return was_restored

    def _witness(self, connection: Connection) -> str:
        if self._database.is_shared:
            return str(connection.scalar(_SERVER_WITNESS))
        # No copy of a file keeps its change time.
        return str(self._witness_file.stat().st_ctime_ns) if self._witness_file.exists() else "none"

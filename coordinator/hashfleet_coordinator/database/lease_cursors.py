"""Stores lease cursors in the database, and detects when a restore has set them back.

A witness value is stored with the cursors. It is copied from something that a backup does not restore, so
after a restore the two differ. The cursors are then dropped and start at random again.

For SQLite the witness is a marker file's change time. Each reservation makes a new file, and removes the
previous one only after its commit. A crash or a full disk is therefore not mistaken for a restore.
"""

import asyncio
import secrets
import time
from pathlib import Path

from sqlalchemy import Connection, delete, select, text, update

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values, lease_cursors
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.mining.cursors import Cursor, Reservation, ReservationRequest, reserve
from hashfleet_coordinator.mining.effects import ReservationListener
from hashfleet_coordinator.mining.spaces import NarrowSpace

# The timeout is short, because devices may be idle while they wait for a reservation.
_TIMEOUT_S = 3
# A cursor is deleted only when it is old and not among the newest, so a clock jump deletes none in use.
_KEPT_S = 90 * 86400
_ALWAYS_KEPT = 1000
_WITNESS = "cursor-witness"
# This value changes when PostgreSQL is restored. A dump and restore gives the table a new oid, and a recovery
# or a promotion starts a new timeline.
_SERVER_WITNESS = text(
    "SELECT 'lease_cursors'::regclass::oid || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8)"
)


def _drop_abandoned(connection: Connection) -> None:
    newest = select(lease_cursors.c.space).order_by(lease_cursors.c.changed.desc()).limit(_ALWAYS_KEPT)
    is_old = lease_cursors.c.changed < time.time() - _KEPT_S
    connection.execute(delete(lease_cursors).where(is_old, lease_cursors.c.space.not_in(newest)))


def _file_witness(file: Path) -> str:
    return f"{file.name}/{file.stat().st_ctime_ns}"


class CursorStore:
    """Reserves extranonces from the stored cursors, without blocking the core."""

    def __init__(self, database: Database, witness_folder: Path) -> None:
        self._database = database
        self._witness_folder = witness_folder
        self._reserving: set[asyncio.Task[None]] = set()

    def reserve(self, space: NarrowSpace, request: ReservationRequest, listener: ReservationListener) -> None:
        task = asyncio.create_task(self._reserve(space, request, listener))
        self._reserving.add(task)
        task.add_done_callback(self._reserving.discard)

    async def _reserve(
        self, space: NarrowSpace, request: ReservationRequest, listener: ReservationListener
    ) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                reservation, was_restored = await self.advance(request)
        except (DatabaseUnavailable, OSError):
            listener.reservation_failed(space, time.monotonic())
            return
        if was_restored:
            listener.overlap_possible("the database has been restored or moved", time.monotonic())
        listener.reserved(space, reservation, time.monotonic())

    async def advance(self, request: ReservationRequest) -> tuple[Reservation, bool]:
        """Return a reservation, and whether the cursors were dropped because of a restore."""

        def transact(connection: Connection) -> tuple[Path | None, bool, Reservation]:
            return *self._renew_witness(connection), self._move_cursor(connection, request)

        outdated_witness, was_restored, reservation = await self._database.run(transact)
        if outdated_witness:
            outdated_witness.unlink(missing_ok=True)
        return reservation, was_restored

    def _move_cursor(self, connection: Connection, request: ReservationRequest) -> Reservation:
        row = connection.execute(select(lease_cursors).where(lease_cursors.c.space == request.key)).first()
        if not row:
            _drop_abandoned(connection)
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
        return reservation

    def _renew_witness(self, connection: Connection) -> tuple[Path | None, bool]:
        """Return the file that the commit makes outdated, and whether the database has been restored.

        The lock on the witness's row also makes coordinators take turns.
        """
        is_witness = fleet_values.c.name == _WITNESS
        connection.execute(
            self._database.insert(fleet_values).values(name=_WITNESS, value="").on_conflict_do_nothing()
        )
        stored = connection.scalar(select(fleet_values.c.value).where(is_witness).with_for_update())
        if self._database.is_shared:
            witness, outdated = str(connection.scalar(_SERVER_WITNESS)), None
            was_restored = stored not in ("", witness)
        else:
            witness, outdated, was_restored = self._renew_file(str(stored))
        if was_restored:
            connection.execute(delete(lease_cursors))
        connection.execute(update(fleet_values).where(is_witness).values(value=witness))
        return outdated, was_restored

    def _renew_file(self, stored: str) -> tuple[str, Path | None, bool]:
        self._witness_folder.mkdir(exist_ok=True)
        files = list(self._witness_folder.iterdir())
        current = next((file for file in files if stored.startswith(f"{file.name}/")), None)
        is_intact = _file_witness(current) == stored if current else not (stored or files)
        for file in files:
            if file != current:
                file.unlink(missing_ok=True)
        renewed = self._witness_folder / secrets.token_hex(8)
        renewed.touch()
        return _file_witness(renewed), current, not is_intact

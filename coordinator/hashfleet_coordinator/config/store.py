"""Stores revisions and the `steering` row (pauses, watt grants and the canary) in the database."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import NoResultFound

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.loading import load_stored, warnings_about
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.config.state import Snapshot, State, SuppliedFile
from hashfleet_coordinator.database.database import Database, damaged
from hashfleet_coordinator.database.tables.configuration import revisions, steering
from hashfleet_coordinator.database.tables.fleet import fleet_values
from hashfleet_coordinator.errors import NotFound, listed
from hashfleet_coordinator.mining.records import EventKind, EventRecord

T = TypeVar("T")

_SUPPLIED_FILES = "supplied-files"


@dataclass(frozen=True, slots=True)
class Revision:
    number: int
    time: float
    actor: str
    source: str
    changed: list[str]


def changed_entries(changes: list[Change]) -> list[str]:
    return list(dict.fromkeys(change.entry for change in changes))


class Edit:
    """One transaction on the configuration. No other coordinator can change it meanwhile."""

    def __init__(self, connection: Connection, before: Snapshot) -> None:
        self._connection = connection
        self.now = time.time()
        self.state = before.state
        self.configuration = before.configuration
        self.base = before.base
        self.warnings = before.warnings
        # These are recorded once the transaction has committed.
        self.events: list[EventRecord] = []

    @property
    def settled_configuration(self) -> Configuration:
        """The live configuration without the change that a running canary is trying."""
        return self.base if self.state.running_rollout else self.configuration

    def set(self, **fields: Any) -> None:
        self.state = self.state.model_copy(update=fields)

    def note(self, kind: EventKind, message: str, actor: str, devices: Sequence[str] = ()) -> None:
        """Record an event. If it concerns one agent or one device, it can be looked up by that name."""
        agents = {name.rpartition("/")[0] for name in devices}
        agent = agents.pop() if len(agents) == 1 else ""
        address = devices[0].rpartition("/")[2] if len(devices) == 1 else ""
        self.events.append(EventRecord(self.now, kind, message, agent, address, actor=actor))

    def revise(
        self, configuration: Configuration, actor: str, source: str, changes: list[Change] | None = None
    ) -> list[Change]:
        """Make `configuration` the live revision, unless it changes nothing. `changes` saves work."""
        changes = changes_between(self.configuration, configuration) if changes is None else changes
        if changes:
            number, changed = self.state.revision + 1, changed_entries(changes)
            row = {"number": number, "time": self.now, "actor": actor, "source": source, "changed": changed}
            document = json.dumps(configuration.stated())
            self._connection.execute(insert(revisions).values(**row, document=document))
            self.set(revision=number)
            self.configuration, self.warnings = configuration, tuple(warnings_about(configuration))
            self.note(EventKind.PROFILE_CHANGED, f"revision {number} ({source}): {listed(changed)}", actor)
        return changes

    def configuration_at(self, number: int) -> Configuration:
        return _configuration_at(self._connection, number)

    def revisions_after(self, number: int) -> list[Revision]:
        """Return the later revisions, newest first."""
        return _revisions(self._connection, after=number)

    def supplied_files(self) -> list[SuppliedFile]:
        """Return what each coordinator was last started with, oldest first."""
        query = select(fleet_values.c.value).where(fleet_values.c.name == _SUPPLIED_FILES)
        try:
            return list(map(SuppliedFile.model_validate, json.loads(self._connection.scalar(query) or "[]")))
        except (ValueError, TypeError):
            # The last file can be rebuilt from the revisions.
            return []

    def store_supplied_files(self, files: Sequence[SuppliedFile]) -> None:
        value = json.dumps([each.model_dump() for each in files])
        self._connection.execute(delete(fleet_values).where(fleet_values.c.name == _SUPPLIED_FILES))
        self._connection.execute(insert(fleet_values).values(name=_SUPPLIED_FILES, value=value))


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def load(self, known: Snapshot | None) -> Snapshot:
        """Return the current snapshot. While that is still `known`, this costs one small query."""
        return await self.database.run(lambda connection: _load(connection, known))

    async def read(self, known: Snapshot | None, look: Callable[[Edit], T]) -> T:
        """Call `look` on a thread, with an `Edit` that it must not change."""
        return await self.database.read(lambda connection: look(Edit(connection, _load(connection, known))))

    async def edit(
        self, known: Snapshot | None, change: Callable[[Edit], T]
    ) -> tuple[T, Snapshot, list[EventRecord]]:
        """Call `change` on a thread, in one transaction. If it raises, nothing is stored."""

        def transact(connection: Connection) -> tuple[T, Snapshot, list[EventRecord]]:
            connection.execute(select(steering.c.id).with_for_update())
            before = _load(connection, known)
            edit = Edit(connection, before)
            result = change(edit)
            if edit.state == before.state:
                return result, before, edit.events
            state = edit.state.model_dump_json(exclude_defaults=True)
            connection.execute(update(steering).values(version=before.version + 1, state=state))
            base = edit.settled_configuration
            after = Snapshot(before.version + 1, edit.state, edit.configuration, base, edit.warnings)
            return result, after, edit.events

        return await self.database.run(transact)

    async def configuration_at(self, number: int) -> Configuration:
        return await self.database.read(lambda connection: _configuration_at(connection, number))

    async def revisions(self, limit: int | None) -> list[Revision]:
        return await self.database.read(lambda connection: _revisions(connection, limit=limit))


def _load(connection: Connection, known: Snapshot | None) -> Snapshot:
    if known and known.version == connection.scalar(select(steering.c.version)):
        return known
    try:
        version, stored = connection.execute(select(steering.c.version, steering.c.state)).one()
        state = State.model_validate_json(stored)
    except (ValueError, NoResultFound):
        raise damaged("its record of the live revision and the pauses") from None
    # A lower version means that a backup was restored, and its revision numbers may mean other content.
    if known and known.version < version and known.state.revision == state.revision:
        configuration, warnings = known.configuration, list(known.warnings)
    else:
        configuration, warnings = _load_revision(connection, state.revision)
    rollout = state.running_rollout
    base = _configuration_at(connection, rollout.base_revision) if rollout else configuration
    return Snapshot(version, state, configuration, base, tuple(warnings))


def _configuration_at(connection: Connection, number: int) -> Configuration:
    return _load_revision(connection, number)[0]


def _load_revision(connection: Connection, number: int) -> tuple[Configuration, list[str]]:
    if number == 0:
        return Configuration(), []
    document = connection.scalar(select(revisions.c.document).where(revisions.c.number == number))
    if document is None:
        raise NotFound(f"there is no revision {number}; `coordinatorctl revisions` lists them")
    try:
        return load_stored(document)
    except (ValueError, TypeError):
        raise damaged(f"revision {number}") from None


def _revisions(connection: Connection, *, after: int = 0, limit: int | None = None) -> list[Revision]:
    """Return revisions without their content, newest first."""
    columns = [column for column in revisions.c if column is not revisions.c.document]
    query = select(*columns).where(revisions.c.number > after).order_by(revisions.c.number.desc())
    return [Revision(*row) for row in connection.execute(query.limit(limit))]

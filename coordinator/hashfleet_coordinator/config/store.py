"""Revisions and the steering row, in the database that coordinators share."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, insert, select, update

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.config.state import Snapshot, State
from hashfleet_coordinator.config.summaries import listed
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.configuration import revisions, steering
from hashfleet_coordinator.errors import NotFound
from hashfleet_coordinator.mining.records import EventKind, EventRecord

T = TypeVar("T")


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
    """One transaction, during which no other coordinator can change anything."""

    def __init__(self, connection: Connection, before: Snapshot) -> None:
        self._connection = connection
        self.now = time.time()
        self.state = before.state
        self.configuration = before.configuration
        self.base = before.base
        # They are recorded once the transaction has committed.
        self.events: list[EventRecord] = []

    def set(self, **fields: Any) -> None:
        self.state = self.state.model_copy(update=fields)

    def note(self, kind: EventKind, message: str, actor: str, devices: Sequence[str] = ()) -> None:
        """An event about one agent, or one device, can be found by that name."""
        agents = {name.rpartition("/")[0] for name in devices}
        agent = agents.pop() if len(agents) == 1 else ""
        address = devices[0].rpartition("/")[2] if len(devices) == 1 else ""
        self.events.append(EventRecord(self.now, kind, message, agent, address, actor=actor))

    def revise(self, configuration: Configuration, actor: str, source: str) -> list[Change]:
        """Make `configuration` the live revision, unless it changes nothing."""
        if changes := changes_between(self.configuration, configuration):
            number, changed = self.state.revision + 1, changed_entries(changes)
            row = {"number": number, "time": self.now, "actor": actor, "source": source, "changed": changed}
            document = json.dumps(configuration.stated())
            self._connection.execute(insert(revisions).values(**row, document=document))
            self.set(revision=number)
            self.configuration = configuration
            self.note(EventKind.PROFILE_CHANGED, f"revision {number} ({source}): {listed(changed)}", actor)
        return changes

    def configuration_at(self, number: int) -> Configuration:
        return _configuration_at(self._connection, number)

    def revisions_after(self, number: int) -> list[Revision]:
        return _revisions(self._connection, after=number)


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, known: Snapshot | None) -> Snapshot:
        """`known` itself, for the cost of one small query, while nothing has changed."""
        return await self._database.run(lambda connection: _load(connection, known))

    async def edit(
        self, known: Snapshot | None, change: Callable[[Edit], T]
    ) -> tuple[T, Snapshot, list[EventRecord]]:
        """`change` runs on a thread. If it raises, nothing is stored."""

        def transact(connection: Connection) -> tuple[T, Snapshot, list[EventRecord]]:
            connection.execute(select(steering.c.id).with_for_update())
            before = _load(connection, known)
            edit = Edit(connection, before)
            result = change(edit)
            if edit.state == before.state:
                return result, before, edit.events
            state = edit.state.model_dump_json(exclude_defaults=True)
            connection.execute(update(steering).values(version=before.version + 1, state=state))
            base = edit.base if edit.state.running_rollout else edit.configuration
            return result, Snapshot(before.version + 1, edit.state, edit.configuration, base), edit.events

        return await self._database.run(transact)

    async def configuration_at(self, number: int) -> Configuration:
        return await self._database.read(lambda connection: _configuration_at(connection, number))

    async def revisions(self, limit: int | None) -> list[Revision]:
        return await self._database.read(lambda connection: _revisions(connection, limit=limit))


def _load(connection: Connection, known: Snapshot | None) -> Snapshot:
    if known and known.version == connection.scalar(select(steering.c.version)):
        return known
    version, stored = connection.execute(select(steering.c.version, steering.c.state)).one()
    state = State.model_validate_json(stored)
    # A version that fell means a restored backup, in which a number may stand for another revision.
    if known and known.version < version and known.state.revision == state.revision:
        configuration = known.configuration
    else:
        configuration = _configuration_at(connection, state.revision)
    rollout = state.running_rollout
    base = _configuration_at(connection, rollout.base_revision) if rollout else configuration
    return Snapshot(version, state, configuration, base)


def _configuration_at(connection: Connection, number: int) -> Configuration:
    if number == 0:
        return Configuration()
    document = connection.scalar(select(revisions.c.document).where(revisions.c.number == number))
    if document is None:
        raise NotFound(f"there is no revision {number}; `coordinatorctl revisions` lists them")
    return Configuration.model_validate(json.loads(document))


def _revisions(connection: Connection, *, after: int = 0, limit: int | None = None) -> list[Revision]:
    """Newest first."""
    columns = [column for column in revisions.c if column is not revisions.c.document]
    query = select(*columns).where(revisions.c.number > after).order_by(revisions.c.number.desc())
    return [Revision(*row) for row in connection.execute(query.limit(limit))]

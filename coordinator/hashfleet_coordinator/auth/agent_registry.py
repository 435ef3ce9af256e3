"""The enrolled agents. A copy in memory lets them reconnect while the database is down."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from operator import attrgetter

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, bindparam, delete, select, update

from hashfleet_coordinator.auth import removals
from hashfleet_coordinator.auth.tokens import Role, TokenStore, digest, has_digest
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import agents
from hashfleet_coordinator.errors import (
    Conflict,
    CoordinatorError,
    DatabaseUnavailable,
    Forbidden,
    NotFound,
    Unauthenticated,
    did_you_mean,
)
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.limits import vet_hello
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_proto.protocol import NAME_PATTERN, NAME_RULE
from hashfleet_proto.v1.agent_pb2 import Hello

log = logging.getLogger(__name__)

_MIN_KEY_LENGTH = 32
# An agent counts as silent after this time, which is longer than any report interval.
_SILENCE_S = 12


@dataclass(frozen=True, slots=True)
class Enrolment:
    key_sha256: str
    revoked: bool
    coordinator: str


_ENROLMENTS = select(agents.c.name, agents.c.key_sha256, agents.c.revoked, agents.c.coordinator)
_SAVE = update(agents).where(agents.c.name == bindparam("agent"))
# A revoked agent's stream is about to end, and must not take the row from a coordinator that has refused it.
_SAVE_CONNECTED = _SAVE.where(~agents.c.revoked)
# Update a departed agent's row only if it is still ours. The agent may have moved to another coordinator.
_SAVE_DEPARTED = _SAVE.where(agents.c.coordinator == bindparam("departed_from"))


def _revoked(name: str) -> Forbidden:
    return Forbidden(
        f"agent {name} has been revoked; `coordinatorctl agents forget {name}` lets it enrol again"
    )


def _forgotten(name: str) -> NotFound:
    return NotFound(f"an operator had the coordinator forget agent {name}")


class AgentRegistry:
    def __init__(
        self,
        database: Database,
        tokens: TokenStore,
        fleet: Fleet,
        coordinator: str,
        answers_for: Callable[[str], bool],
    ) -> None:
        """Create the registry.

        `answers_for(name)` says whether we list the offline agents of coordinator `name`.
        """
        self._database = database
        self._tokens = tokens
        self._fleet = fleet
        self._coordinator = coordinator
        self._answers_for = answers_for
        self._enrolled: dict[str, Enrolment] = {}
        self._unsaved: set[Agent] = set()
        # The revoked agents that have been refused here since the last `save`.
        self._refused: set[str] = set()
        # The agents that changed here during a refresh. The refresh must not overwrite them with older rows.
        self._changed_here: set[str] | None = None

    def is_revoked(self, name: str) -> bool:
        return name in self._enrolled and self._enrolled[name].revoked

    async def admit(self, name: str, key: str, authorization: str) -> bool:
        """Check an agent's key, enrolling it if its name is new. Return whether it was enrolled just now."""
        if not NAME_PATTERN.fullmatch(name) or len(key) < _MIN_KEY_LENGTH:
            raise Unauthenticated(f"an agent needs its own key, and a name of {NAME_RULE}")
        if is_new := not self._holds_key(name, key):
            await self._enrol(name, key, authorization)
        if self.is_revoked(name):
            # This refusal makes the agent erase its plan, and it cannot connect to say so. Ending its stream
            # proved nothing, because the stream of a rig that is cut off looks open for a while.
            if agent := self._fleet.agents.get(name):
                self._fleet.set_standby_logins(agent, {})
            self._refused.add(name)
            raise _revoked(name)
        return is_new

    def _holds_key(self, name: str, key: str) -> bool:
        return name in self._enrolled and has_digest(key, self._enrolled[name].key_sha256)

    async def _enrol(self, name: str, key: str, authorization: str) -> None:
        try:
            token = await self._tokens.authenticate(authorization)
            if token.role != Role.JOIN:
                raise Forbidden(f"token {token.name} cannot enrol agents; give the agent a join token")
        except (Unauthenticated, Forbidden):
            # Check the database first. The agent needs no token if another coordinator has just enrolled it.
            await self._look_up(name)
            if not self._holds_key(name, key):
                raise
            return
        row = {"key_sha256": digest(key), "revoked": False, "coordinator": self._coordinator}
        row |= {"name": name, "last_heard": time.time(), "hello": b""}

        def enrol(connection: Connection) -> None:
            connection.execute(self._database.insert(agents).values(row).on_conflict_do_nothing())
            # The insert waits for a removal that is under way, so the check must come after it.
            removals.refuse_if_removed(connection, name, digest(key), token.created)

        await self._look_up(name, after=enrol)
        if not self._holds_key(name, key):
            raise Conflict(
                f"the name {name} belongs to another agent; pass another --name or, if that one is gone or"
                f" has lost its state folder, run `coordinatorctl agents forget {name}`"
            )

    async def _look_up(self, name: str, after: Callable[[Connection], None] | None = None) -> None:
        def look_up(connection: Connection) -> Enrolment | None:
            if after is not None:
                after(connection)
            row = connection.execute(_ENROLMENTS.where(agents.c.name == name)).first()
            return Enrolment(*row[1:]) if row else None

        if enrolment := await self._database.run(look_up):
            self._apply(name, enrolment)
            self._note_change(name)

    def note(self, agent: Agent) -> None:
        """Have the next `save` store an agent that has connected, left or changed its description."""
        self._unsaved.add(agent)

    async def forget(self, name: str, actor: str) -> None:
        """Drop an agent, or the record that it was removed, so that its name can enrol again."""

        def forget(connection: Connection) -> int:
            was_enrolled = connection.execute(delete(agents).where(agents.c.name == name)).rowcount
            return was_enrolled + removals.lift(connection, name)

        await self._change(name, forget)
        self._apply(name, None)
        message = f"agent {name} was forgotten"
        self._fleet.effects.event(
            time.monotonic(), EventKind.AGENT_FORGOTTEN, message, agent=name, actor=actor
        )

    async def remove(self, name: str, actor: str) -> None:
        """Drop an agent, and keep it from enrolling again."""

        def remove(connection: Connection) -> bool:
            is_it = agents.c.name == name
            if key_sha256 := connection.scalar(select(agents.c.key_sha256).where(is_it).with_for_update()):
                connection.execute(delete(agents).where(is_it))
                removals.record(connection, name, key_sha256)
            return bool(key_sha256) or removals.is_recorded(connection, name)

        await self._change(name, remove)
        self._fleet.forget(name, removals.refusal(name), time.monotonic())
        self._apply(name, None)
        message = f"agent {name} was removed"
        self._fleet.effects.event(time.monotonic(), EventKind.AGENT_REMOVED, message, agent=name, actor=actor)

    async def revoke(self, name: str, actor: str) -> None:
        revoking = update(agents).where(agents.c.name == name).values(revoked=True)
        await self._change(name, lambda connection: connection.execute(revoking).rowcount)
        if name in self._enrolled:
            self._apply(name, replace(self._enrolled[name], revoked=True))
        message = f"agent {name} was revoked"
        self._fleet.effects.event(time.monotonic(), EventKind.REVOKED, message, agent=name, actor=actor)

    async def _change(self, name: str, change: Callable[[Connection], int]) -> None:
        """Run `change`, which returns how many records of this agent it found."""
        if not await self._database.run(change):
            hint = did_you_mean(name, self._enrolled)
            raise NotFound(f'there is no agent named "{name}"; {hint}`coordinatorctl agents` lists them')
        self._note_change(name)

    def _note_change(self, name: str) -> None:
        if self._changed_here is not None:
            self._changed_here.add(name)

    def _apply(self, name: str, enrolment: Enrolment | None) -> None:
        earlier = self._enrolled.pop(name, None)
        if earlier and (not enrolment or enrolment.key_sha256 != earlier.key_sha256):
            self._fleet.forget(name, _forgotten(name), time.monotonic())
        if enrolment:
            self._enrolled[name] = enrolment
            if enrolment.revoked and (agent := self._fleet.agents.get(name)):
                self._fleet.end_stream(agent, _revoked(name), time.monotonic())

    async def save(self) -> None:
        batch, self._unsaved = self._unsaved, set()
        refused, self._refused = self._refused, set()
        # Sort by name, so that coordinators that save at the same time seldom deadlock.
        current = sorted(
            (agent for agent in batch if self._fleet.agents.get(agent.name) is agent), key=attrgetter("name")
        )
        connected = [self._row(agent) for agent in current if agent.stream]
        departed = [
            self._row(agent) | {"departed_from": self._coordinator} for agent in current if not agent.stream
        ]

        def store(connection: Connection) -> None:
            for statement, rows in ((_SAVE_CONNECTED, connected), (_SAVE_DEPARTED, departed)):
                if rows:
                    connection.execute(statement, rows)
            for name in sorted(refused):
                self._store_refusal(connection, name)

        try:
            if current or refused:
                await self._database.run(store)
        except DatabaseUnavailable:
            self._unsaved |= batch
            self._refused |= refused
            raise

    def _store_refusal(self, connection: Connection, name: str) -> None:
        """Record that a revoked agent has erased its logins.

        This also takes its row over, so that its last coordinator neither lists it nor stores them again.
        """
        is_it = (agents.c.name == name) & agents.c.revoked
        stored = connection.scalar(select(agents.c.hello).where(is_it).with_for_update())
        hello = Hello()
        with suppress(DecodeError, TypeError):
            hello = Hello.FromString(stored or b"")
        hello.ClearField("standby_logins")
        connection.execute(
            update(agents).where(is_it).values(coordinator=self._coordinator, hello=hello.SerializeToString())
        )

    def _row(self, agent: Agent) -> dict[str, object]:
        return {
            "agent": agent.name,
            "coordinator": self._coordinator,
            "last_heard": agent.since + self._fleet.effects.unix_offset,
            "hello": agent.hello.SerializeToString(),
        }

    async def refresh(self) -> None:
        """Load the agents that other coordinators or earlier runs have stored."""
        changed = self._changed_here = set()
        try:
            rows = await self._database.run(lambda connection: connection.execute(_ENROLMENTS).all())
        finally:
            self._changed_here = None
        # A row whose name is damaged belongs to no agent. Its agent enrols again with its token.
        stored = {row.name: Enrolment(*row[1:]) for row in rows if isinstance(row.name, str)}
        for name in (stored.keys() | self._enrolled.keys()) - changed:
            if stored.get(name) != self._enrolled.get(name):
                self._apply(name, stored.get(name))
        unlisted = [name for name in self._enrolled if self._update_listing(name)]
        if unlisted:
            await self._list_departed(set(unlisted))

    def _update_listing(self, name: str) -> bool:
        """Decide whether this coordinator lists an agent. Return True if it should, but must load it."""
        holder, agent = self._enrolled[name].coordinator, self._fleet.agents.get(name)
        is_ours = holder == self._coordinator or self._answers_for(holder)
        # While another coordinator listed the agent, it may have heard of new logins.
        if not agent or not agent.is_listed:
            return is_ours
        if agent.stream and holder != self._coordinator:
            self._reclaim_or_release(agent, holder)
        self._fleet.set_listed(agent, is_ours)
        return False

    def _reclaim_or_release(self, agent: Agent, holder: str) -> None:
        """Decide which coordinator has an agent when the database says that `holder` has it.

        A broken stream looks open for a while, during which both coordinators would count the agent's
        devices.
        """
        now = time.monotonic()
        heard_at = max((device.reported_at for device in agent.devices.values()), default=now)
        if now - heard_at < _SILENCE_S:
            self._unsaved.add(agent)
        else:
            self._fleet.end_stream(agent, CoordinatorError(f"it has moved to coordinator {holder}"), now)

    async def _list_departed(self, names: set[str]) -> None:
        query = select(agents.c.name, agents.c.last_heard, agents.c.hello)
        for row in await self._database.run(lambda connection: connection.execute(query).all()):
            if row.name in names and row.name in self._enrolled:
                self._remember(row.name, row.hello, row.last_heard)

    def _remember(self, name: str, hello: bytes, last_heard: float) -> None:
        """List an agent that is away. A damaged row costs only its details, which the agent sends again."""
        try:
            described = Hello.FromString(hello)
            vet_hello(described)
            since = datetime.fromtimestamp(last_heard, UTC).timestamp() - self._fleet.effects.unix_offset
        except (DecodeError, CoordinatorError, TypeError, ValueError, OverflowError, OSError):
            log.warning("the record of agent %s is damaged; it is repaired when the agent connects", name)
            described, since = Hello(), time.monotonic()
        agent = self._fleet.remember(name, described, since)
        if not agent.stream:
            self._fleet.set_standby_logins(agent, {} if name in self._refused else described.standby_logins)
            self._fleet.set_listed(agent, True)

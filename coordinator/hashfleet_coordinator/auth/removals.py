"""The record of agents that `coordinatorctl agents remove` has retired.

A removed host may still be running with a join token. Tokens from before the removal therefore cannot enrol
that host's key or its name. A newer token can, since the owner made it knowingly.
"""

import time
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from hashfleet_coordinator.database.tables.fleet import fleet_values
from hashfleet_coordinator.errors import Forbidden

# Each removal is a fleet value. Its name is this prefix and AGENT/KEY_SHA256, and it holds a Unix time.
_PREFIX = "removed-agent/"


class _Removal(NamedTuple):
    row_name: str
    agent: str
    key_sha256: str
    time: float


def refusal(name: str) -> Forbidden:
    return Forbidden(
        f"agent {name} was removed from this fleet; to let it join again, give it a new invitation or"
        f" token, or run `coordinatorctl agents forget {name}`"
    )


def record(connection: Connection, name: str, key_sha256: str) -> None:
    row_name = f"{_PREFIX}{name}/{key_sha256}"
    connection.execute(delete(fleet_values).where(fleet_values.c.name == row_name))
    connection.execute(insert(fleet_values).values(name=row_name, value=str(time.time())))


def is_recorded(connection: Connection, name: str) -> bool:
    return any(removal.agent == name for removal in _read(connection))


def lift(connection: Connection, name: str) -> int:
    """Delete the removals of this name, and return how many there were."""
    row_names = [removal.row_name for removal in _read(connection) if removal.agent == name]
    return connection.execute(delete(fleet_values).where(fleet_values.c.name.in_(row_names))).rowcount


def refuse_if_removed(connection: Connection, name: str, key_sha256: str, token_created: float) -> None:
    for removal in _read(connection):
        if token_created <= removal.time and (removal.agent == name or removal.key_sha256 == key_sha256):
            raise refusal(removal.agent)


def _read(connection: Connection) -> list[_Removal]:
    query = select(fleet_values.c.name, fleet_values.c.value).where(fleet_values.c.name.startswith(_PREFIX))
    removals = []
    for row_name, value in connection.execute(query):
        agent, _, key_sha256 = row_name.removeprefix(_PREFIX).partition("/")
        removals.append(_Removal(row_name, agent, key_sha256, float(value)))
    return removals

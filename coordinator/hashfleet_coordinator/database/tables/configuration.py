"""Revisions of the fleet file, and the steering state."""

from sqlalchemy import JSON, BigInteger, Column, Double, Integer, Table, Text

from hashfleet_coordinator.database.tables import metadata

revisions = Table(
    "revisions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("actor", Text, nullable=False),
    # The file's name, or the command that made the revision.
    Column("source", Text, nullable=False),
    # The full names of the entries that differ from the revision before.
    Column("changed", JSON, nullable=False),
    # The whole fleet file as JSON, passwords included. It is text because the order of its keys matters.
    Column("document", Text, nullable=False),
)

# This table has one row. Every change locks the row and increments `version`, the only column that
# coordinators poll.
steering = Table(
    "steering",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("version", BigInteger, nullable=False),
    # JSON: the live revision's number, pauses, restarts, the rollout and each device's budgeted watts.
    Column("state", Text, nullable=False),
)

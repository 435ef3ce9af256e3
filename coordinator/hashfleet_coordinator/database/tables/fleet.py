"""Credentials, agents, coordinators and lease cursors. Times are Unix seconds."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, LargeBinary, Table, Text

from hashfleet_coordinator.database.tables import metadata

# Single values that coordinators share: the CA with its key, the witness of the lease cursors, and
# the --config file that each coordinator last started with.
fleet_values = Table(
    "fleet_values",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("secret_sha256", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("revoked", Boolean, nullable=False),
)

agents = Table(
    "agents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key_sha256", Text, nullable=False),
    Column("revoked", Boolean, nullable=False),
    # The coordinator that the agent last connected to.
    Column("coordinator", Text, nullable=False),
    Column("last_heard", Double, nullable=False),
    # A serialised hashfleet.v1.Hello.
    Column("hello", LargeBinary, nullable=False),
)

coordinators = Table(
    "coordinators",
    metadata,
    Column("name", Text, primary_key=True),
    Column("address", Text, nullable=False),
    # The time is taken from the database server's clock.
    Column("last_heard", Double, nullable=False),
)

lease_cursors = Table(
    "lease_cursors",
    metadata,
    # ALGORITHM/POOL-EXTRANONCE/WIDTH
    Column("space", Text, primary_key=True),
    # `start` and `used` are decimal text, since both can exceed 64 bits.
    Column("start", Text, nullable=False),
    Column("used", Text, nullable=False),
    Column("generation", BigInteger, nullable=False),
    Column("headers", JSON, nullable=False),
    Column("changed", Double, nullable=False),
)

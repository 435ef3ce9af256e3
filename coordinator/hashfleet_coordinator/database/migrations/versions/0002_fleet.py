"""Credentials, agents, coordinators and lease cursors."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "fleet_values",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("secret_sha256", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("expires", Double),
        Column("revoked", Boolean, nullable=False),
    )
    op.create_table(
        "agents",
        Column("name", Text, primary_key=True),
        Column("key_sha256", Text, nullable=False),
        Column("revoked", Boolean, nullable=False),
        Column("coordinator", Text, nullable=False),
        Column("last_heard", Double, nullable=False),
        Column("hello", LargeBinary, nullable=False),
    )
    op.create_table(
        "coordinators",
        Column("name", Text, primary_key=True),
        Column("address", Text, nullable=False),
        Column("last_heard", Double, nullable=False),
    )
    op.create_table(
        "lease_cursors",
        Column("space", Text, primary_key=True),
        Column("start", Text, nullable=False),
        Column("used", Text, nullable=False),
        Column("generation", BigInteger, nullable=False),
        Column("headers", JSON, nullable=False),
        Column("changed", Double, nullable=False),
    )

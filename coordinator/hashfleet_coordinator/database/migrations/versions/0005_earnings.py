"""Price feeds, the value of work over time, hourly earnings, and each device's rate and watts."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_AMOUNTS = (
    "coins",
    "revenue",
    "expected_revenue",
    "wall_energy_j",
    "cost",
    "expected_blocks",
    "blocks_found",
)


def upgrade() -> None:
    op.create_table(
        "coin_feeds",
        sa.Column("coin", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.create_table(
        "market_samples",
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("pools", sa.JSON, nullable=False),
        sa.Column("is_settled", sa.Boolean, nullable=False),
    )
    op.create_index("ix_market_samples_is_settled", "market_samples", ["is_settled"])
    op.create_table(
        "earnings_series",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("agent", "device", "coin")),
        sa.UniqueConstraint("agent", "device", "coin", name="uq_earnings_series_names"),
    )
    op.create_table(
        "earnings_hours",
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("series", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Double) for name in _AMOUNTS),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "device_figures",
        sa.Column("device", sa.Text, primary_key=True),
        sa.Column("figures", sa.Text, nullable=False),
    )

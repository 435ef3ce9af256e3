"""Shares, events and work."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_WORK_SUMS = (
    "observed_s",
    "mining_s",
    "claimed_work",
    "verified_work",
    "proof_shares",
    "wrong_results",
    "energy_j",
    "metered_s",
    "metered_work",
    "temperature_sum_c",
    "temperature_readings",
)


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "shares",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        *_texts("agent", "device", "pool", "algorithm", "verdict", "reason", "pool_job_id"),
        sa.Column("target", sa.LargeBinary, nullable=False),
        sa.Column("difficulty", sa.Double, nullable=False),
        sa.Column("is_block", sa.Boolean, nullable=False),
        sa.Column("latency_s", sa.Double),
        sa.Column("awaited_by", sa.BigInteger),
    )
    pending = sa.text("verdict = 'pending'")
    op.create_index(
        "ix_shares_pending", "shares", ["awaited_by"], sqlite_where=pending, postgresql_where=pending
    )
    op.create_table(
        "events",
        sa.Column("id", _SERIAL, primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        *_texts("kind", "message", "agent", "device", "pool", "actor"),
    )
    op.create_table(
        "work_series",
        sa.Column("id", _SERIAL, primary_key=True),
        *_texts("agent", "device", "pool", "algorithm"),
        sa.Column("first_seen", sa.Double, nullable=False),
        sa.Column("last_seen", sa.Double, nullable=False),
        sa.UniqueConstraint("agent", "device", "pool", "algorithm", name="uq_work_series_names"),
    )
    for name in ("work_minutes", "work_hours"):
        op.create_table(
            name,
            sa.Column("start", sa.BigInteger, primary_key=True),
            sa.Column("series", sa.BigInteger, primary_key=True),
            *(sa.Column(each, sa.Double, nullable=False) for each in _WORK_SUMS),
            sa.Column("temperature_max_c", sa.Double),
            sqlite_with_rowid=False,
        )
    op.create_table(
        "agent_labels",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("labels", sa.JSON, nullable=False),
    )
    op.create_table(
        "recorder_runs",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )

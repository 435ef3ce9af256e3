"""The results of fleet benches."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "benchmarks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("agent", "device", "model", "driver", "version", "actor", "algorithm")
        ),
        sa.Column("measurement", sa.JSON, nullable=False),
    )
    op.create_index("ix_benchmarks_device", "benchmarks", ["agent", "device", "algorithm"])

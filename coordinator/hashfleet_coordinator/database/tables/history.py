"""The history's tables, which docs/database.md describes. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from hashfleet_coordinator.database.tables import metadata

# SQLite assigns ids only to a column declared as INTEGER. Its INTEGER has 64 bits.
_SERIAL = BigInteger().with_variant(Integer, "sqlite")

shares = Table(
    "shares",
    metadata,
    Column("hash", LargeBinary, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("agent", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("algorithm", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("pool_job_id", Text, nullable=False),
    Column("target", LargeBinary, nullable=False),
    Column("difficulty", Double, nullable=False),
    Column("is_block", Boolean, nullable=False),
    Column("latency_s", Double),
    # The coordinator run that is waiting for the share's verdict. Cleared once the verdict is recorded.
    Column("awaited_by", BigInteger),
    Index(
        "ix_shares_pending",
        "awaited_by",
        sqlite_where=text("verdict = 'pending'"),
        postgresql_where=text("verdict = 'pending'"),
    ),
)

events = Table(
    "events",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("actor", Text, nullable=False),
)

# Each combination of agent, device, pool and algorithm is stored here once. Rows of work refer to its id.
work_series = Table(
    "work_series",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("algorithm", Text, nullable=False),
    Column("first_seen", Double, nullable=False),
    # This is updated once an hour, so it can be an hour behind.
    Column("last_seen", Double, nullable=False),
    UniqueConstraint("agent", "device", "pool", "algorithm", name="uq_work_series_names"),
)


def _work_table(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("start", BigInteger, primary_key=True),
        Column("series", BigInteger, primary_key=True),
        Column("observed_s", Double, nullable=False),
        Column("mining_s", Double, nullable=False),
        Column("claimed_work", Double, nullable=False),
        Column("verified_work", Double, nullable=False),
        Column("proof_shares", Double, nullable=False),
        Column("wrong_results", Double, nullable=False),
        Column("energy_j", Double, nullable=False),
        Column("metered_s", Double, nullable=False),
        Column("metered_work", Double, nullable=False),
        Column("temperature_sum_c", Double, nullable=False),
        Column("temperature_readings", Double, nullable=False),
        Column("temperature_max_c", Double),
        sqlite_with_rowid=False,
    )


work_minutes = _work_table("work_minutes")
work_hours = _work_table("work_hours")

agent_labels = Table(
    "agent_labels",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("labels", JSON, nullable=False),
)

recorder_runs = Table(
    "recorder_runs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    # The number of the run's last committed batch. It rises even while the run has nothing to record.
    Column("batch", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
)


# The longest stored name. Four names must fit in one entry of a PostgreSQL index.
NAME_BYTES = 512
TEXT_BYTES = 4096
LATEST_TIME = 2**33


def storable_text(text: str, limit_bytes: int = NAME_BYTES) -> str:
    """Cut text from a pool or an agent down to what both databases can store."""
    encoded = text[:limit_bytes].replace("\0", "\\x00").encode(errors="backslashreplace")
    return encoded[:limit_bytes].decode(errors="ignore")


def storable_time(time: float) -> float:
    return float(min(time, LATEST_TIME)) if time > 0 else 0.0

"""Coin values and what was earned, which docs/database.md describes. Times are Unix seconds."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, Table, Text, UniqueConstraint

from hashfleet_coordinator.database.tables import metadata

coin_feeds = Table(
    "coin_feeds",
    metadata,
    Column("coin", Text, primary_key=True),
    # A FeedState, as JSON.
    Column("state", Text, nullable=False),
)

# Each sample holds until the next one, and at most until the end of its hour.
market_samples = Table(
    "market_samples",
    metadata,
    Column("time", Double, primary_key=True),
    # The live revision, which holds the tariff.
    Column("revision", Integer, nullable=False),
    # By pool name: its coin, price, block reward, work per block and fee, and whether it is solo.
    Column("pools", JSON, nullable=False),
    # Whether its hour has been summed into `earnings_hours`.
    Column("is_settled", Boolean, nullable=False, index=True),
)

# The names behind the rows of `earnings_hours`, stored once.
earnings_series = Table(
    "earnings_series",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("device", Text, nullable=False),
    # Empty for time with no pool.
    Column("coin", Text, nullable=False),
    UniqueConstraint("agent", "device", "coin", name="uq_earnings_series_names"),
)

# NULL stands for unknown. The two counts of blocks are NULL except in solo mining.
earnings_hours = Table(
    "earnings_hours",
    metadata,
    Column("start", BigInteger, primary_key=True),
    Column("series", BigInteger, primary_key=True),
    Column("coins", Double),
    Column("revenue", Double),
    Column("expected_revenue", Double),
    Column("wall_energy_j", Double),
    Column("cost", Double),
    Column("expected_blocks", Double),
    Column("blocks_found", Double),
    sqlite_with_rowid=False,
)

# What each device does on each algorithm, so that an idle card can still be judged after a restart.
device_figures = Table(
    "device_figures",
    metadata,
    # AGENT/ADDRESS
    Column("device", Text, primary_key=True),
    # A DeviceFigures, as JSON.
    Column("figures", Text, nullable=False),
)

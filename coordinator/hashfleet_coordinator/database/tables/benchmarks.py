"""The results of fleet benches."""

from sqlalchemy import JSON, Column, Double, Index, Integer, Table, Text

from hashfleet_coordinator.database.tables import metadata

benchmarks = Table(
    "benchmarks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("agent", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("driver", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("algorithm", Text, nullable=False),
    # The Measurement message, in protobuf's JSON form.
    Column("measurement", JSON, nullable=False),
    Index("ix_benchmarks_device", "agent", "device", "algorithm"),
)

"""Formats benchmark measurements as table rows and columns."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from google.protobuf.message import Message

from hashfleet.display import rate, scaled
from hashfleet.listing import Column, Format, Row, print_rows
from hashfleet_proto.v1.tasks_pb2 import Measurement

_SOLUTIONS = "solutions"
_FIGURES = (
    Column("algorithm"),
    Column("backend"),
    Column("rate", render=lambda row: rate(row["rate"], row["unit"])),
    Column("spread", render=lambda row: f"{row['spread']:.1%}"),
    Column("relative_rate", "change", lambda row: f"{row['relative_rate'] - 1:+.2%}"),
    Column("power_w", "power", lambda row: f"{row['power_w']:.0f} W"),
    Column("power_limit_w", "limit", lambda row: f"{row['power_limit_w']:.0f} W"),
    Column("rate_per_watt", "per watt", lambda row: rate(row["rate_per_watt"], row["unit"])),
    Column("core_clock_mhz", "clock", lambda row: f"{row['core_clock_mhz']:.0f} MHz"),
    Column("host_share", "host", lambda row: f"{row['host_share']:.1%}"),
    Column("solutions_per_nonce", "sol/nonce", lambda row: f"{row['solutions_per_nonce']:.3f}"),
    Column("rows_dropped_per_nonce", "dropped/nonce", lambda row: scaled(row["rows_dropped_per_nonce"])),
    Column("parity", render=lambda row: f"{row['parity']} ({row['hits_checked']:,} hits)"),
    Column("driver"),
)


def _field(measurement: Message, name: str) -> Any:
    field, value = Measurement.DESCRIPTOR.fields_by_name[name], getattr(measurement, name)
    if field.message_type:
        return dict(sorted(value.items()))
    if field.has_presence and not measurement.HasField(name):
        return None
    return value if isinstance(value, str | int | float) else list(value)


def figures_row(measurement: Measurement) -> dict[str, Any]:
    """Return a measurement as a row: the derived figures first, then every field.

    The derived figures are None if the measurement has no window.
    """
    rates, nonces = measurement.window_rates, measurement.positions
    middle = median(rates) if rates else None
    is_solver = measurement.unit == _SOLUTIONS and nonces
    return {
        "rate": middle,
        "spread": (max(rates) - min(rates)) / middle if middle else None,
        "relative_rate": None,
        "rate_per_watt": middle / measurement.power_w if middle and measurement.power_w else None,
        "parity": ("failed" if measurement.parity_fault else "ok") if rates else None,
        "solutions_per_nonce": measurement.work / nonces if is_solver else None,
        "rows_dropped_per_nonce": measurement.rows_dropped / nonces if is_solver else None,
        **{name: _field(measurement, name) for name in Measurement.DESCRIPTOR.fields_by_name},
    }


def print_figures(
    rows: Sequence[Row], leading: Sequence[Column], output_format: Format, blank: Row | None = None
) -> None:
    """Print measurements. A table leaves out the columns that are empty in every row."""
    filled = [each for each in (*leading, *_FIGURES) if any(row[each.key] not in (None, "") for row in rows)]
    print_rows(rows, filled or leading, output_format, blank)

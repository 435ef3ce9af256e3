"""The database's flags for `up` and `coordinator`, and `hashfleet copy-database`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hashfleet.application import examples
from hashfleet.options import DEFAULT_STATE_DIR, seconds
from hashfleet_coordinator.history.retention_limits import Retention

DEFAULT_RETENTION = Retention()


def _keep(flag: str, what: str, default_s: float) -> Any:
    return typer.Option(
        flag,
        parser=seconds,
        metavar="TIME",
        help=f"How long to keep {what}.",
        show_default=f"{default_s / 86400:g}d",
    )


KeepMinutesOption = Annotated[
    float, _keep("--keep-minutes", "work by the minute", DEFAULT_RETENTION.minutes_s)
]
KeepHoursOption = Annotated[float, _keep("--keep-hours", "work by the hour", DEFAULT_RETENTION.hours_s)]
KeepSharesOption = Annotated[float, _keep("--keep-shares", "pool shares", DEFAULT_RETENTION.shares_s)]
KeepEventsOption = Annotated[float, _keep("--keep-events", "events and blocks", DEFAULT_RETENTION.events_s)]
KeepRowsOption = Annotated[
    int, typer.Option("--keep-rows", min=1, max=10**15, help="The most shares, and the most events, to keep.")
]

COPY_EXAMPLES = examples(
    "hashfleet copy-database --from /var/lib/hashfleet --to postgresql://hashfleet@db/hashfleet"
)


def copy_database(
    target: Annotated[str, typer.Option("--to", metavar="URL", help="An empty PostgreSQL database.")],
    source: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="PATH",
            help="A state folder, or its history.db as a path or a sqlite:// URL.",
            show_default="~/.local/state/hashfleet",
        ),
    ] = str(DEFAULT_STATE_DIR),
) -> None:
    """Copy a stopped coordinator's history, configuration and credentials into PostgreSQL."""
    from hashfleet_coordinator.database.copying import copy_to_postgres

    for table, rows in copy_to_postgres(
        source if "://" in source else Path(source).expanduser(), target
    ).items():
        print(f"{table}: {rows} rows")


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=COPY_EXAMPLES)(copy_database)

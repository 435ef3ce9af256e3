"""Prints listings as tables, JSON or CSV."""

import csv
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated

import rich
import typer
from rich.cells import cell_len

from hashfleet.display import local_time, plain
from hashfleet.failures import NoAnswer
from hashfleet_coordinator.queries.rows import Row as Row
from hashfleet_coordinator.queries.rows import to_json

log = logging.getLogger(__name__)

WATCH_INTERVAL_S = 2
# Column widths are measured on the first rows only, so that a longer table can stream.
_MEASURED_ROWS = 10_000


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


FormatOption = Annotated[
    Format,
    typer.Option("--format", case_sensitive=False, help="A table for people; JSON or CSV for programs."),
]
WatchOption = Annotated[
    bool, typer.Option("--watch", help=f"List again every {WATCH_INTERVAL_S} s until Ctrl-C.")
]


@dataclass(frozen=True, slots=True)
class Column:
    """A column of a table. JSON and CSV ignore columns and print every key of a row, in base units."""

    key: str
    heading: str = ""
    # Called only for a row whose value is not None.
    render: Callable[[Row], str] | None = None

    def cell(self, row: Row) -> str:
        value = row[self.key]
        if value is None or value == "":
            return "-"
        if self.render:
            return plain(self.render(row))
        return plain(local_time(value) if isinstance(value, datetime) else _flat(value))


def _flat(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return value.isoformat()
        case Mapping():
            return ",".join(f"{key}={item}" for key, item in value.items())
        case list() | tuple():
            return ",".join(map(str, value))
    return str(value)


def table_lines(rows: Iterable[Row], columns: Sequence[Column]) -> Iterable[str]:
    lines = ([column.cell(row) for column in columns] for row in rows)
    headings = [(column.heading or column.key.replace("_", " ")).upper() for column in columns]
    measured = [headings, *islice(lines, _MEASURED_ROWS)]
    widths = [max(map(cell_len, cells)) for cells in zip(*measured, strict=True)]
    for cells in chain(measured, lines):
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        yield "  ".join(padded).rstrip()


def _print_json(rows: Iterable[Row]) -> None:
    opening = "["
    for row in rows:
        print(opening, to_json(row), sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _csv_cell(value: object) -> str:
    text = plain(_flat(value))
    # A spreadsheet would run such text as a formula.
    is_formula = not isinstance(value, int | float) and text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _print_csv(rows: Iterator[Row], keys: Iterable[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    first = list(islice(rows, 1))
    writer.writerow(first[0] if first else keys)
    writer.writerows(map(_csv_cell, row.values()) for row in chain(first, rows))


def print_rows(
    rows: Iterable[Row], columns: Sequence[Column], output_format: Format, blank: Row | None = None
) -> None:
    """Print rows that all have the same keys, in the same order.

    `blank` is an example row. It gives an empty CSV listing its header, where the keys differ from `columns`.
    """
    if output_format is Format.JSON:
        _print_json(rows)
    elif output_format is Format.CSV:
        _print_csv(iter(rows), blank or [column.key for column in columns])
    else:
        for line in table_lines(rows, columns):
            print(line)


def row_printer(columns: Sequence[Column], output_format: Format, blank: Row) -> Callable[[Row], None]:
    """Return a function that prints one row at once, for a listing that never ends."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if output_format is Format.CSV:
        writer.writerow(blank)

    def print_row(row: Row) -> None:
        if output_format is Format.CSV:
            writer.writerow(map(_csv_cell, row.values()))
        elif output_format is Format.JSON:
            print(to_json(row))
        else:
            print(*(column.cell(row) for column in columns), sep="  ")
        sys.stdout.flush()

    return print_row


def repeat_while_watching(watch: bool, print_once: Callable[[], None]) -> None:
    if not watch:
        print_once()
        return
    is_away = False
    # Ctrl-C is how a watch is meant to end, so it is no failure.
    with suppress(KeyboardInterrupt):
        while True:
            if replaces_last := sys.stdout.isatty():
                rich.get_console().clear()
            try:
                print_once()
                is_away = False
            except NoAnswer as error:
                if replaces_last or not is_away:
                    log.warning("%s; trying again every %d s", error, WATCH_INTERVAL_S)
                is_away = True
            sys.stdout.flush()
            time.sleep(WATCH_INTERVAL_S)


def show(
    fetch: Callable[[], Iterable[Row]],
    columns: Sequence[Column],
    output_format: Format,
    watch: bool,
    blank: Row | None = None,
) -> None:
    repeat_while_watching(watch, lambda: print_rows(fetch(), columns, output_format, blank))

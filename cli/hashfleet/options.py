"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from platformdirs import user_state_path

from hashfleet_coordinator.durations import parse_duration

T = TypeVar("T")


def checked(parse: Callable[[str], T]) -> Callable[[object], T]:
    """Wrap `parse` as a Typer parser that shows a ValueError as a usage error."""

    def parser(value: object) -> T:
        try:
            return parse(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


seconds = checked(parse_duration)

# A coordinator and an agent may share one state folder: each has its own lock and its own files in it.
DEFAULT_STATE_DIR = user_state_path("hashfleet")

StateDirOption = Annotated[
    Path,
    typer.Option(
        "--state-dir", help="The folder for this host's state.", show_default="~/.local/state/hashfleet"
    ),
]
DevicesOption = Annotated[
    str | None,
    typer.Option(
        "--devices",
        metavar="LIST",
        help="all (the GPUs), cpu, PCI addresses, UUIDs or numbers from `hashfleet devices`, with commas.",
    ),
]

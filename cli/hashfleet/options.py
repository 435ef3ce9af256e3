"""Options that several commands share, and the means to declare them once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from platformdirs import user_state_path

from hashfleet_coordinator.durations import parse_duration

T = TypeVar("T")
Command = Callable[..., None]


def option_group(
    parameter: str, build: Callable[..., object], declared: Sequence[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Add the options of `build` to a Typer command, which receives `build`'s result as `parameter`.

    Pass `declared` to list the options when they are not in `build`'s signature.
    """
    group = declared or list(inspect.signature(build, eval_str=True).parameters.values())

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_group(**options: Any) -> None:
            built = build(**{each.name: options.pop(each.name) for each in group})
            command(**options, **{parameter: built})

        own = inspect.signature(command, eval_str=True).parameters.values()
        merged = [each for one in own for each in (group if one.name == parameter else [one])]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in merged]
        with_group.__dict__["__signature__"] = inspect.Signature(parameters)
        with_group.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_group

    return decorate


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
AllowTuningOption = Annotated[
    bool,
    typer.Option(
        "--allow-tuning",
        help="Let profiles set power limits, clocks and fans (needs root). They are put back on exit.",
    ),
]
CeilingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ceiling",
        metavar="KEY=VALUE",
        help="The most that any profile may set on this host, as in power_limit_w=400. Repeatable.",
    ),
]

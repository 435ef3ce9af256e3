"""Sharing a group of options between commands."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Command = Callable[..., None]


def option_group(
    parameter: str, build: Callable[..., object], declared: Sequence[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Give a Typer command the options of `build`, whose result it receives as `parameter`.

    `declared` lists them for a `build` whose own signature does not.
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

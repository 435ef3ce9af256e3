"""Lets several commands share a group of options."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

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

"""Options of the commands that run a kernel on this host."""

from typing import Annotated

import typer

from hashfleet.failures import CommandError
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.knobs import check_knobs

AlgorithmOption = Annotated[str, typer.Option("--algorithm", metavar="NAME", help="An algorithm or a coin.")]
BackendOption = Annotated[
    Language | None,
    typer.Option(
        "--backend", case_sensitive=False, help="The backend to run on.", show_default="each card's best"
    ),
]
KnobOption = Annotated[
    list[str] | None, typer.Option("--knob", metavar="K=V", help="Set a kernel knob. Repeat it for several.")
]


def parse_knobs(flag: str, pairs: list[str] | None, algorithm: Algorithm) -> dict[str, int]:
    knobs = {}
    for pair in ",".join(pairs).split(",") if pairs else ():
        name, _, value = pair.partition("=")
        try:
            knobs[name.strip().removeprefix("knobs.")] = int(value)
        except ValueError:
            raise CommandError(
                f'{flag} takes a name and a whole number, as group_size=128, not "{pair}"', status=2
            ) from None
    check_knobs(algorithm.knobs, knobs)
    return knobs

"""The tuning flags of `hashfleet agent` and `hashfleet up`."""

from typing import Annotated

import typer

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

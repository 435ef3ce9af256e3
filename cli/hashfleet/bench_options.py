"""The options that set a bench's windows, on this host or in the fleet."""

from collections.abc import Callable
from typing import Annotated

import typer

from hashfleet.display import duration
from hashfleet.options import checked
from hashfleet_coordinator.durations import parse_duration
from hashfleet_proto.protocol import LONGEST_WINDOW_S, MOST_WINDOWS, SHORTEST_WINDOW_S
from hashfleet_proto.v1.tasks_pb2 import BenchOrder

_USUAL_WARM_UP_S = 10
# The number of windows and their seconds: for one algorithm, and for all of them in a few minutes.
USUAL_WINDOWS = (5, 30)
BRIEF_WINDOWS = (3, 10)


def window_seconds(shortest_s: float = SHORTEST_WINDOW_S) -> Callable[[object], float]:
    def parse(text: str) -> float:
        if not shortest_s <= (seconds := parse_duration(text)) <= LONGEST_WINDOW_S:
            raise ValueError(f"give a time from {duration(shortest_s)} to {duration(LONGEST_WINDOW_S)}")
        return seconds

    return checked(parse)


WarmUpOption = Annotated[
    float | None,
    typer.Option(
        parser=window_seconds(0),
        metavar="TIME",
        help="How long to run before the first window.",
        show_default=f"one window, up to {_USUAL_WARM_UP_S}s",
    ),
]


def bench_order(
    windows: Annotated[
        int, typer.Option(min=1, max=MOST_WINDOWS, help="How many windows to time.")
    ] = USUAL_WINDOWS[0],
    window: Annotated[
        float, typer.Option(parser=window_seconds(), metavar="TIME", help="The length of each window.")
    ] = USUAL_WINDOWS[1],
    warm_up: WarmUpOption = None,
) -> BenchOrder:
    warm_up_s = min(window, _USUAL_WARM_UP_S) if warm_up is None else warm_up
    return BenchOrder(windows=windows, window_s=window, warm_up_s=warm_up_s, least_hits=1)

"""The geometry of the charts. templates/parts.html draws them as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hashfleet_coordinator.api.web.rendering import watts
from hashfleet_coordinator.history.curves import Curve, WorkCurves
from hashfleet_coordinator.history.work_sums import DAY_S, HOUR_S, MINUTE_S
from hashfleet_coordinator.queries import units
from hashfleet_kernels.registry import ALGORITHMS

# The SVG's own coordinates. It is stretched to the page, and its labels are HTML, so they keep their size.
WIDTH, HEIGHT = 1000, 100
_TIME_LABELS = 5
_ROUND_TOPS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)


class Span(NamedTuple):
    """A stretch of time that a chart can show."""

    length_s: int
    step_s: int


SPANS = {
    "1h": Span(HOUR_S, MINUTE_S),
    "24h": Span(DAY_S, 15 * MINUTE_S),
    "7d": Span(7 * DAY_S, 2 * HOUR_S),
    "30d": Span(30 * DAY_S, 6 * HOUR_S),
}
DEFAULT_SPAN, SHORTEST_SPAN = "24h", "1h"


class Line(NamedTuple):
    name: str
    # SVG path data.
    stroke: str
    area: str
    newest_point: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    # "rate", "power" or "heat", which chooses its colour.
    kind: str
    lines: Sequence[Line]
    # From the top down.
    value_labels: Sequence[str]
    # Unix seconds, evenly spaced from the left edge to the right.
    time_labels: Sequence[float]
    shows_days: bool
    # The range of the first line in words, for screen readers.
    summary: str
    # For each step: its place from 0 to 1, its time and its values in words. A pointer on it shows them.
    readings: Sequence[tuple[float, int, str]]


def work_charts(curves: WorkCurves, *, with_temperature: bool) -> list[Chart]:
    """Return a chart of each algorithm's rate, then power and temperature. Empty ones are left out."""
    charts = []
    for name, claimed in sorted(curves.claimed_rate.items()):
        write = partial(units.rate, unit=ALGORITHMS[name].unit if name in ALGORITHMS else "hashes")
        lines = {"Claimed": claimed, "Verified": curves.verified_rate[name]}
        charts.append(_chart(f"Rate of {name}", "rate", curves, lines, write))
    if curves.power_w:
        charts.append(_chart("Power", "power", curves, {"Cards": curves.power_w}, watts))
    if curves.temperature_c and with_temperature:
        lines = {"Highest": curves.temperature_c}
        charts.append(_chart("Temperature", "heat", curves, lines, lambda celsius: f"{celsius:.0f} °C"))
    return charts


def _round_up(value: float) -> float:
    """Return a round number that is at least `value`, and whose half is round too."""
    magnitude = 10.0 ** math.floor(math.log10(value)) if value > 0 else 1
    return next((top for top in _ROUND_TOPS if top * magnitude >= value), 10) * magnitude


def _runs(curve: Curve, step_s: int) -> Iterator[list[int]]:
    """Split a curve's steps where records are missing, since unknown is not the same as 0."""
    run: list[int] = []
    for start in sorted(curve):
        if run and start - run[-1] > step_s:
            yield run
            run = []
        run.append(start)
    yield run


def _chart(
    title: str, kind: str, curves: WorkCurves, named: Mapping[str, Curve], write: Callable[[float], str]
) -> Chart:
    first = next(iter(named.values()))
    top = _round_up(1.05 * max(max(curve.values()) for curve in named.values()))
    length_s = math.ceil((curves.until - curves.since) / curves.step_s) * curves.step_s

    def place(start: int) -> float:
        return ((start + min(start + curves.step_s, curves.until)) / 2 - curves.since) / length_s

    def line(name: str, curve: Curve) -> Line:
        stroke = area = ""
        for run in _runs(curve, curves.step_s):
            xs = [f"{place(start) * WIDTH:.0f}" for start in run]
            points = " ".join(
                f"{x},{HEIGHT * (1 - curve[at] / top):.1f}" for x, at in zip(xs, run, strict=True)
            )
            # "h0" draws a dot where a run has only one point.
            stroke += f"M{points}h0"
            area += f"M{xs[0]},{HEIGHT} {points} {xs[-1]},{HEIGHT}z"
        return Line(name, stroke, area, f"M{points.split()[-1]}h0")

    def reading(start: int) -> str:
        if len(named) == 1:
            return write(first[start])
        return ", ".join(f"{write(curve[start])} {name.lower()}" for name, curve in named.items())

    return Chart(
        title,
        kind,
        [line(name, curve) for name, curve in named.items()],
        [write(top), write(top / 2), "0"],
        [curves.since + length_s * number / (_TIME_LABELS - 1) for number in range(_TIME_LABELS)],
        length_s > 2 * DAY_S,
        f"from {write(min(first.values()))} to {write(max(first.values()))}",
        [(round(place(start), 3), start, reading(start)) for start in sorted(first)],
    )


class Bar(NamedTuple):
    label: str
    value: float | None
    # From 0 at the chart's top to HEIGHT at its bottom.
    y: float
    height: float


def bars(values: Mapping[str, float | None]) -> list[Bar]:
    """Lay out amounts that may be negative. An unknown one gets no height."""
    known = [0.0, *(value for value in values.values() if value is not None)]
    highest, scale = max(known), HEIGHT / (max(known) - min(known) or 1)
    return [
        Bar(label, value, round((highest - max(value or 0, 0)) * scale, 1), round(abs(value or 0) * scale, 1))
        for label, value in values.items()
    ]

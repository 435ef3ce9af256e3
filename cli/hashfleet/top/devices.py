"""The fleet as a live view keeps it: each device with its recent rates and its problems."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, device_name, state_name
from hashfleet_proto.v1.fleet_pb2 import DeviceView

TREND_SAMPLES = 10
_BARS = "▁▂▃▄▅▆▇"


@dataclass(frozen=True, slots=True)
class DeviceRow:
    """One line of the device table."""

    name: str
    view: DeviceView
    state: str
    # Whether the device has a critical problem.
    is_down: bool
    # Its problems in a few words, the gravest first. Empty when it has none.
    concern: str
    algorithm: str
    # Its last claimed rates on `algorithm`, oldest first.
    rates: tuple[float, ...]
    # The text in which a filter looks.
    words: str

    @property
    def short_name(self) -> str:
        """AGENT/NUMBER, for a terminal too narrow for the address."""
        return f"{self.view.agent}/{self.view.number}"

    @property
    def note(self) -> str:
        return self.concern or self.view.reason

    @property
    def sparkline(self) -> str:
        """Draw the recent rates as bars.

        The scale starts at 0, so noise looks flat, and only a rate of 0 gets the lowest bar.
        """
        highest, steps = max(self.rates), len(_BARS) - 1
        return "".join(_BARS[max(1, round(steps * rate / highest)) if rate > 0 else 0] for rate in self.rates)


@dataclass(frozen=True, slots=True)
class LiveFleet:
    """A snapshot with the table's rows, which carry each device's trend from one snapshot to the next."""

    snapshot: FleetSnapshot
    rows: list[DeviceRow]

    @classmethod
    def of(cls, snapshot: FleetSnapshot, earlier: "LiveFleet | None" = None) -> Self:
        before = {row.name: row for row in earlier.rows} if earlier else {}
        named = ((device_name(view), view) for view in snapshot.devices)
        problems = snapshot.problems_by_device
        # This runs in a thread. The totals are cached, so the screen will not have to work them out.
        _ = snapshot.totals, snapshot.earning
        return cls(
            snapshot, [_row(name, view, problems.get(name, ()), before.get(name)) for name, view in named]
        )


def _row(name: str, view: DeviceView, problems: Sequence[Problem], before: DeviceRow | None) -> DeviceRow:
    state = state_name(view.state)
    # An idle device may name no algorithm. It then keeps the algorithm of its trend.
    algorithm = view.algorithm or (before.algorithm if before else "")
    earlier_rates = before.rates if before and before.algorithm == algorithm else ()
    rates = (*earlier_rates, view.claimed_rate)[-TREND_SAMPLES:]
    concern = "; ".join(problem.device_note or problem.message for problem in problems)
    is_down = any(problem.severity is Severity.CRITICAL for problem in problems)
    labels = (f"{key}={view.labels[key]}" for key in view.labels)
    names = (name, f"{view.agent}/{view.number}", view.info.model)
    words = (*names, state, view.pool, view.algorithm, view.backend, *labels)
    searchable = " ".join((*words, f"! {concern}" if concern else view.reason)).casefold()
    return DeviceRow(name, view, state, is_down, concern, algorithm, rates, searchable)


def matching(devices: Iterable[DeviceRow], text: str) -> list[DeviceRow]:
    """Return the rows in which every word of `text` occurs."""
    found = list(devices)
    for word in text.casefold().split():
        found = [device for device in found if word in device.words]
    return found

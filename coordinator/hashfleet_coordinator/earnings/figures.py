"""What each device does on each algorithm: its rate and its watts, learnt by watching it mine."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from hashfleet_coordinator.queries.snapshot import device_name, reading
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DEVICE_STATE_PAUSED, DEVICE_STATE_WAITING
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.tasks_pb2 import Benchmark

# A card's clocks and its power reading need a few seconds to follow a change.
_SETTLING_S = 4
_LEAST_WATCHED_S = 3
_MEMORY_S = 300
_MOST_FIGURES = 16
_POWER_HEADROOM = 1.1
# The profile's keys that change a card's rate or watts enough to need a new measurement.
_HARDWARE_KEYS = (
    "power_limit_w",
    "core_offset_mhz",
    "memory_offset_mts",
    "voltage_offset_mv",
    "core_lock_mhz",
    "memory_lock_mhz",
    "duty_cycle_percent",
)


def setup_name(algorithm: str, profile_values: Mapping[str, Any]) -> str:
    """Name an algorithm together with the settings that it runs under, as "quantus power_limit_w=300"."""
    return " ".join(
        [algorithm, *(f"{key}={profile_values[key]:g}" for key in _HARDWARE_KEYS if key in profile_values)]
    )


@dataclass(slots=True)
class Figure:
    """A device's rate and watts in one setup. These field names are a stored format."""

    rate: float = 0.0
    power_w: float | None = None
    time: float = 0.0
    watched_s: float = 0.0
    # The highest power limit seen on the card, and its efficiency there. Budgets rank cards by this
    # efficiency. The present one rises as the limit falls, so ranking by it would keep swapping cards.
    highest_limit_w: float = 0.0
    work_per_joule: float | None = None
    # What the card draws under that highest limit.
    full_power_w: float | None = None

    def add(self, view: DeviceView, seconds: float, now: float) -> None:
        """Add a reading to the moving averages. For the first `_MEMORY_S`, they are plain means."""
        self.watched_s += seconds
        self.time = now
        weight = min(seconds / min(self.watched_s, _MEMORY_S), 1)
        self.rate += (view.claimed_rate - self.rate) * weight
        if watts := reading(view, "power_w"):
            self.power_w = watts if self.power_w is None else self.power_w + (watts - self.power_w) * weight
            limit_w, efficiency = reading(view, "power_limit_w") or 0.0, view.claimed_rate / watts
            if limit_w > self.highest_limit_w or self.work_per_joule is None:
                self.highest_limit_w, self.work_per_joule, self.full_power_w = limit_w, efficiency, watts
            elif limit_w == self.highest_limit_w:
                self.work_per_joule += (efficiency - self.work_per_joule) * weight
                earlier_w = self.full_power_w or watts
                self.full_power_w = earlier_w + (watts - earlier_w) * weight

    def usable_w(self, duty_cycle: float) -> int | None:
        """Return a limit that would not slow the card, if it was seen to stay well under a higher one."""
        if self.full_power_w is None:
            return None
        # The reading is an average, but a power limit holds the card back while it is working.
        needed_w = math.ceil(self.full_power_w / duty_cycle * _POWER_HEADROOM)
        return needed_w if needed_w < self.highest_limit_w else None


@dataclass(slots=True)
class DeviceFigures:
    """One device's figures. These field names are a stored format."""

    model: str
    idle_w: float | None = None
    # By `setup_name`.
    setups: dict[str, Figure] = field(default_factory=dict)


class _Watch(NamedTuple):
    """What a device has been doing without a break, and when it was last looked at."""

    activity: tuple[int, str, float]
    since: float
    seen_at: float


class FigureBook:
    """The figures of every device.

    A missing figure is borrowed from a bench, or from a card of that model.
    """

    def __init__(self, devices: dict[str, DeviceFigures] | None = None) -> None:
        self.devices = devices or {}
        # The devices whose figures have changed since they were last stored.
        self.unsaved: set[str] = set()
        self.has_new_figure = False
        self._watches: dict[str, _Watch] = {}
        self._benches: dict[tuple[str, str], Figure] = {}
        self._model_benches: dict[tuple[str, str], Figure] = {}
        self._typical: dict[tuple[str, str], Figure | None] = {}

    def set_benches(self, benches: Iterable[Benchmark]) -> None:
        self._benches, by_model = {}, defaultdict(list)
        for bench in benches:
            measured = bench.measurement
            rate, watts = median(measured.window_rates), measured.power_w or None
            figure = Figure(rate, watts, bench.time.seconds, work_per_joule=watts and rate / watts)
            self._benches[f"{bench.agent}/{bench.address}", measured.algorithm] = figure
            by_model[bench.model, measured.algorithm].append(figure)
        self._model_benches = {key: _median(figures) for key, figures in by_model.items()}

    def observe(self, view: DeviceView, setup: str, now: float) -> None:
        """Learn from one look at a device. `setup` names what its profile has it mine."""
        name = device_name(view)
        figures = self.devices.get(name)
        if figures is None or figures.model != view.info.model:
            figures = self.devices[name] = DeviceFigures(view.info.model)
        activity = (view.state if view.settings_current else 0, setup, reading(view, "power_limit_w") or 0)
        watch = self._watches.get(name)
        if watch is None or watch.activity != activity or now < watch.seen_at:
            watch = _Watch(activity, now, now)
        self._watches[name] = _Watch(activity, watch.since, now)
        seconds = now - max(watch.seen_at, watch.since + _SETTLING_S)
        if seconds <= 0:
            return
        if activity[0] == DEVICE_STATE_MINING and view.claimed_rate:
            figure = figures.setups.setdefault(setup, Figure())
            self.has_new_figure |= figure.watched_s < _LEAST_WATCHED_S
            figure.add(view, seconds, now)
            if len(figures.setups) > _MOST_FIGURES:
                del figures.setups[min(figures.setups, key=lambda each: figures.setups[each].time)]
        elif activity[0] in (DEVICE_STATE_PAUSED, DEVICE_STATE_WAITING):
            if (watts := reading(view, "power_w")) is None:
                return
            self.has_new_figure |= figures.idle_w is None
            # A card steps down through its power states, and another program may briefly load it.
            idle_w = watts if figures.idle_w is None else min(figures.idle_w, watts)
            figures.idle_w = idle_w + (watts - idle_w) * min(seconds / 3600, 1)
        else:
            return
        self.unsaved.add(name)

    def start_round(self) -> None:
        """Call this after the observations of a round, and before its look-ups."""
        self._typical.clear()

    def forget(self, name: str) -> None:
        self.devices.pop(name, None)
        self._watches.pop(name, None)
        self.unsaved.add(name)

    def figure(self, name: str, setup: str) -> Figure | None:
        """Return the best knowledge of a device's rate and watts in a setup, or None if there is none."""
        figures, algorithm = self.devices[name], setup.partition(" ")[0]
        own, bench = _usable(figures.setups.get(setup)), self._benches.get((name, algorithm))
        if own and not (bench and bench.time > own.time):
            return own
        # A bench does not record its settings, so figures from later mining of the same algorithm are
        # preferred.
        mined_at = [
            each.time
            for other, each in figures.setups.items()
            if other.partition(" ")[0] == algorithm and _usable(each)
        ]
        if bench and bench.time > max(mined_at, default=0):
            return bench
        if (figures.model, setup) not in self._typical:
            alike = (each.setups.get(setup) for each in self.devices.values() if each.model == figures.model)
            found = [each for each in alike if each and _usable(each)]
            self._typical[figures.model, setup] = _median(found) if found else None
        typical = self._typical[figures.model, setup]
        return own or typical or (None if mined_at else self._model_benches.get((figures.model, algorithm)))


def _usable(figure: Figure | None) -> Figure | None:
    return figure if figure and figure.watched_s >= _LEAST_WATCHED_S else None


def _median(figures: list[Figure]) -> Figure:
    return sorted(figures, key=lambda each: each.rate)[len(figures) // 2]

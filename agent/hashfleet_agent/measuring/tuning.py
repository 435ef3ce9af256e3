"""Tunes one device by running the search with real trials."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.keys import Key
from hashfleet_agent.measuring.crash_log import CrashLog
from hashfleet_agent.measuring.process import MeasuringError
from hashfleet_agent.measuring.search import Changes, Score, Search
from hashfleet_agent.measuring.session import BenchSession
from hashfleet_agent.measuring.space import space_for
from hashfleet_kernels.knobs import KnobValues
from hashfleet_proto.protocol import KNOB_PREFIX, LEAST_TRIAL_HITS
from hashfleet_proto.v1.device_pb2 import TunableRange
from hashfleet_proto.v1.tasks_pb2 import (
    GOAL_EFFICIENCY,
    GOAL_PROFIT,
    BenchOrder,
    Measurement,
    TuneOrder,
    Tuning,
)

# The lengths of warm-ups, as fractions of a trial's length.
_WARM_UP = 0.2
_FIRST_WARM_UP = 1.0
# A card's power reading is an average over the last second, and is read once a second.
_POWER_SETTLING_S = 2.0
# A card can briefly draw a little more than its limit.
_POWER_OVERSHOOT = 1.1
_METERED_GOALS = (GOAL_EFFICIENCY, GOAL_PROFIT)


def profit_score(
    work_per_s: float, power_w: float, break_even_work_per_joule: float, highest_w: float
) -> float:
    """Return the profit in units of work a second, plus a constant.

    The search compares scores by their ratios, which needs them above 0 even for a card that loses money. So
    the score adds the watts saved below `highest_w`, where the profit subtracts the watts drawn.
    """
    reference_w = highest_w if break_even_work_per_joule > 0 else 0
    return work_per_s + break_even_work_per_joule * (reference_w - power_w)


def leads_to_any(changes: Changes, present: KnobValues, candidates: Iterable[KnobValues]) -> bool:
    """Return whether `changes` turn the `present` knobs into one of a race's candidates."""
    changed = {key.removeprefix(KNOB_PREFIX): changes[key] for key in changes if key.startswith(KNOB_PREFIX)}
    knobs = {**present, **changed}
    return any(each.keys() & changed.keys() and each.items() <= knobs.items() for each in candidates)


@dataclass
class Tune:
    order: TuneOrder
    session: BenchSession
    tunable: Mapping[str, TunableRange]
    crash_log: CrashLog
    report: Callable[[str], None]
    _trials: int = 0
    _first_score: float = 0.0
    _first_speed: float = 0.0
    _highest_w: float = 0.0
    _first_knobs: KnobValues = field(default_factory=dict)

    async def run(self) -> Tuning:
        session = self.session
        first = await self._measure({}, _FIRST_WARM_UP)
        if first.parity_fault:
            raise AgentError(f"at its present settings {first.parity_fault}; take back any overclock first")
        self._first_knobs = dict(first.knobs)
        limits = self.tunable.get(Key.POWER_LIMIT)
        self._highest_w = max(first.power_w, limits.max if limits else 0) * _POWER_OVERSHOOT
        self._first_score, self._first_speed = self._score(first), first.positions / first.elapsed_s
        space = space_for(self.order, session.algorithm, session.settings, self.tunable, first, session.race)
        if space.is_empty:
            raise AgentError(
                f"it cannot tune {', '.join(self.order.keys)}; a hardware key needs --allow-tuning,"
                " and a knob must be one of its algorithm's"
            )
        result = await Search(space, self.order.rounds, self._trial).run()
        return Tuning(keys=result.changes, gain=self._gain(result.gain), trials=self._trials)

    async def _trial(self, changes: Changes) -> Score:
        score, outcome = await self._judge(changes)
        tried = ", ".join(f"{key}={value:g}" for key, value in changes.items()) or "present settings"
        self.report(f"trial {self._trials}: {tried}: {outcome}")
        return score

    async def _judge(self, changes: Changes) -> tuple[Score, str]:
        if self.crash_log.forbids(changes):
            fault = f"it crashed or hung before, as {self.crash_log.path} notes"
            return Score(fault=fault), f"skipped: {fault}"
        if leads_to_any(changes, self._first_knobs, self.session.race_crashes):
            fault = "it crashed or hung in this model's race"
            return Score(fault=fault), f"skipped: {fault}"
        try:
            measurement = await self._measure(changes, _WARM_UP)
            fault = measurement.parity_fault
        except MeasuringError as error:
            fault = str(error)
        if fault:
            self.session.write_to_card({})
            return Score(fault=fault), f"unstable: {fault}"
        value = self._score(measurement)
        return Score(
            value
        ), f"{self._gain(value / self._first_score) - 1:+.2%}, {measurement.hits_checked} hits checked"

    async def _measure(self, changes: Changes, warm_up: float) -> Measurement:
        self._trials += 1
        trial_s = self.order.trial_s
        warm_up_s = max(warm_up * trial_s, _POWER_SETTLING_S if self.order.goal in _METERED_GOALS else 0)
        order = BenchOrder(window_s=trial_s, warm_up_s=warm_up_s, least_hits=LEAST_TRIAL_HITS)
        with self.crash_log.noting(changes):
            return await self.session.window(await self.session.set_up(changes, order))

    def _score(self, measurement: Measurement) -> float:
        # Positions are counted, since a few hundred solutions vary by 5% by chance. Parity checks the yield.
        speed = measurement.positions / measurement.elapsed_s
        if self.order.goal not in _METERED_GOALS:
            return speed
        if not measurement.power_w:
            raise AgentError("it gives no power reading, which this goal needs; use --goal speed")
        if self.order.goal == GOAL_EFFICIENCY:
            return speed / measurement.power_w
        break_even = self.order.break_even_work_per_joule / self.session.algorithm.work_per_position
        return profit_score(speed, measurement.power_w, break_even, self._highest_w)

    def _gain(self, score_ratio: float) -> float:
        """Turn a ratio of scores into the gain that is shown. Added profit is shown as a part of revenue."""
        if self.order.goal != GOAL_PROFIT:
            return score_ratio
        return 1 + (score_ratio - 1) * self._first_score / self._first_speed

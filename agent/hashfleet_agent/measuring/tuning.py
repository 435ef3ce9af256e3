"""A tune of one device: the search, with real trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hashfleet_agent.errors import AgentError
from hashfleet_agent.measuring.crash_log import CrashLog
from hashfleet_agent.measuring.process import MeasuringError
from hashfleet_agent.measuring.search import Changes, Score, Search
from hashfleet_agent.measuring.session import BenchSession
from hashfleet_agent.measuring.space import space_for
from hashfleet_proto.protocol import KNOB_PREFIX, LEAST_TRIAL_HITS
from hashfleet_proto.v1.device_pb2 import TunableRange
from hashfleet_proto.v1.tasks_pb2 import GOAL_EFFICIENCY, BenchOrder, Measurement, TuneOrder, Tuning

# Warm-ups, as shares of a trial's length.
_WARM_UP = 0.2
_FIRST_WARM_UP = 1.0
# A card's power reading is an average over the last second, and is read once a second.
_POWER_SETTLING_S = 2.0


@dataclass
class Tune:
    order: TuneOrder
    session: BenchSession
    tunable: Mapping[str, TunableRange]
    crash_log: CrashLog
    report: Callable[[str], None]
    _trials: int = 0
    _first_score: float = 0.0

    async def run(self) -> Tuning:
        session = self.session
        first = await self._measure({}, _FIRST_WARM_UP)
        if first.parity_fault:
            raise AgentError(f"at its present settings {first.parity_fault}; take back any overclock first")
        self._first_score = self._score(first)
        space = space_for(self.order, session.algorithm, session.settings, self.tunable, first, session.race)
        if space.is_empty:
            raise AgentError(
                f"it cannot tune {', '.join(self.order.keys)}; a hardware key needs --allow-tuning,"
                " and a knob must be one of its algorithm's"
            )
        result = await Search(space, self.order.rounds, self._trial).run()
        return Tuning(keys=result.changes, gain=result.gain, trials=self._trials)

    async def _trial(self, changes: Changes) -> Score:
        score, outcome = await self._judge(changes)
        tried = ", ".join(f"{key}={value:g}" for key, value in changes.items()) or "present settings"
        self.report(f"trial {self._trials}: {tried}: {outcome}")
        return score

    async def _judge(self, changes: Changes) -> tuple[Score, str]:
        if self.crash_log.forbids(changes):
            fault = f"it crashed or hung before, as {self.crash_log.path} notes"
            return Score(fault=fault), f"skipped: {fault}"
        if self._crashed_in_race(changes):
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
        return Score(value), f"{value / self._first_score - 1:+.2%}, {measurement.hits_checked} hits checked"

    def _crashed_in_race(self, changes: Changes) -> bool:
        crashed = (
            entry.candidate for entry in self.session.race.entries if entry.crashed and entry.candidate
        )
        return any(all(changes.get(KNOB_PREFIX + name) == each[name] for name in each) for each in crashed)

    async def _measure(self, changes: Changes, warm_up: float) -> Measurement:
        self._trials += 1
        trial_s = self.order.trial_s
        warm_up_s = max(warm_up * trial_s, _POWER_SETTLING_S if self.order.goal == GOAL_EFFICIENCY else 0)
        order = BenchOrder(window_s=trial_s, warm_up_s=warm_up_s, least_hits=LEAST_TRIAL_HITS)
        with self.crash_log.noting(changes):
            return await self.session.window(await self.session.set_up(changes, order))

    def _score(self, measurement: Measurement) -> float:
        # Positions are counted, since a few hundred solutions vary by 5% by chance. Parity checks the yield.
        speed = measurement.positions / measurement.elapsed_s
        if self.order.goal != GOAL_EFFICIENCY:
            return speed
        if not measurement.power_w:
            raise AgentError("it gives no power reading, which efficiency needs; use --goal speed")
        return speed / measurement.power_w

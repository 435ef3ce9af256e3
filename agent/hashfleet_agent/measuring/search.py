"""The search for a device's best settings. It does no I/O itself, and only asks for trials."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.keys import Key

# The settings that differ from the present ones, in the order in which they were changed.
Changes = Mapping[str, float]

# A smaller gain is not worth a change.
_LEAST_GAIN = 0.002
_LEAST_GAIN_FOR_MORE_POWER = 0.01
# A close contest may take this many times the rounds.
_EXTRA_ROUNDS = 3
_DOUBT_IN_ERRORS = 2.5
# An offset is unstable if its score falls below this fraction. Error-correcting memory slows down before it
# gives wrong results.
_COLLAPSE = 0.95
_POWER_STEPS = 6
_BACK_OFFS = 3


@dataclass(frozen=True, slots=True)
class Score:
    # Work per second or work per joule, depending on the goal.
    value: float = 0.0
    # Why these settings cannot be used. Empty when they can.
    fault: str = ""


@dataclass(frozen=True, slots=True)
class Offset:
    """How a clock offset is searched."""

    highest: float
    # The coarse increment. It is small enough that wrong results appear before a hang. Finer steps follow.
    stride: int
    step: int
    margin: int

    @property
    def retreat(self) -> int:
        """Return how much further to back off when a value passes one trial and fails a later one."""
        return max(self.margin, self.stride // 2)


@dataclass(frozen=True, slots=True)
class SearchSpace:
    """What a search may try."""

    # The current value of each key that is searched.
    present: Mapping[str, float]
    choices: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # A tune for speed tries only this power limit. A tune for efficiency searches the range below.
    more_power_w: float | None = None
    power_w: tuple[float, float] | None = None
    offsets: Mapping[str, Offset] = field(default_factory=dict)
    # Sets of knobs to try together, such as those of one memory layout. They come from the device's race.
    knob_sets: Sequence[Changes] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.choices or self.knob_sets or self.more_power_w or self.power_w or self.offsets)


@dataclass(frozen=True, slots=True)
class SearchResult:
    changes: Changes
    gain: float


@dataclass
class Search:
    """Improves one key at a time, keeping each gain."""

    space: SearchSpace
    rounds: int
    trial: Callable[[Changes], Awaitable[Score]]
    _best: Changes = field(default_factory=dict)

    async def run(self) -> SearchResult:
        """Search each key in turn. Raise AgentError if the device fails at its current settings."""
        space = self.space
        await self._keep_best([{}, *space.knob_sets], _LEAST_GAIN)
        for key, values in space.choices.items():
            await self._choose(key, values)
        if space.more_power_w:
            await self._choose(Key.POWER_LIMIT, [space.more_power_w], _LEAST_GAIN_FOR_MORE_POWER)
        await self._narrow_power(0, 1)
        for key, offset in space.offsets.items():
            value = await self._climb(key, offset)
            while value > space.present[key] and value not in await self._choose(key, [value]):
                value -= offset.retreat
        # Offsets shift the best power limit slightly, so the finest power search comes after them.
        await self._narrow_power(2, 3)
        return await self._confirm()

    def _value(self, key: str) -> float:
        return self._best.get(key, self.space.present[key])

    def _with(self, key: str, value: float) -> Changes:
        others = {name: each for name, each in self._best.items() if name != key}
        return others if value == self.space.present[key] else {**others, key: value}

    async def _choose(
        self, key: str, values: Sequence[float], least_gain: float = _LEAST_GAIN
    ) -> Collection[float]:
        """Keep the best of `values`, if it beats the value so far. Return the values that never failed."""
        distinct = list(dict.fromkeys((self._value(key), *values)))
        sound = await self._keep_best([self._with(key, value) for value in distinct], least_gain)
        return [distinct[option] for option in sound]

    async def _keep_best(self, options: Sequence[Changes], least_gain: float) -> Collection[int]:
        """Try `options` in turns, and keep the best if it beats the first. Return those that never failed."""
        scores: dict[int, list[float]] = {option: [] for option in range(len(options))}
        for number in range(_EXTRA_ROUNDS * self.rounds):
            in_play = list(scores) if number < self.rounds else _close_to_leader(scores)
            if len(in_play) < 2:
                break
            for option in in_play[:: -1 if number % 2 else 1]:
                if (score := await self.trial(options[option])).fault:
                    del scores[option]
                else:
                    scores[option].append(score.value)
        if means := {option: fmean(each) for option, each in scores.items() if each}:
            leader = max(means, key=means.__getitem__)
            if means[leader] > means.get(0, 0) * (1 + max(least_gain, _error(scores) / 2)):
                self._best = options[leader]
        return scores.keys()

    async def _narrow_power(self, *levels: int) -> None:
        """Search for the most efficient power limit.

        Level 0 spans the whole range, and each later level halves the spacing around the best limit so far.
        """
        if not self.space.power_w:
            return
        lowest, highest = self.space.power_w
        for level in levels:
            spacing = (highest - lowest) / _POWER_STEPS / 2**level
            middle, steps = (
                (self._value(Key.POWER_LIMIT), (-1, 1)) if level else (lowest, range(_POWER_STEPS + 1))
            )
            watts = (round(middle + step * spacing) for step in steps)
            # Efficiency changes little near its peak, so accept small gains: they add up over the levels.
            await self._choose(Key.POWER_LIMIT, [min(max(each, lowest), highest) for each in watts], 0)

    async def _climb(self, key: str, offset: Offset) -> float:
        """Raise an offset until it is unstable, and return the highest value that keeps a margin below."""
        start = good = self._value(key)
        unstable, top = math.inf, 0.0
        while good < offset.highest and unstable - good > offset.step:
            rise = min(offset.stride, (unstable - good) / 2)
            value = min(good + max(rise // offset.step, 1) * offset.step, offset.highest)
            score = await self.trial(self._with(key, value))
            if score.fault or score.value < _COLLAPSE * top:
                unstable = value
            else:
                good, top = value, max(top, score.value)
        return max(start, min(good, unstable - offset.margin))

    async def _confirm(self) -> SearchResult:
        """Try all the changes together against the present settings, backing offsets off if they fail."""
        for _ in range(_BACK_OFFS):
            if not self._best:
                break
            if (gain := await self._gain()) is not None:
                return SearchResult(self._best, gain) if gain > 1 else SearchResult({}, 1.0)
            raised = [key for key in self.space.offsets if key in self._best]
            if not raised:
                break
            for key in raised:
                lower = self._value(key) - self.space.offsets[key].retreat
                self._best = self._with(key, max(lower, self.space.present[key]))
        return SearchResult({}, 1.0)

    async def _gain(self) -> float | None:
        """Return the best changes' score over the present settings', or None if the changes fail."""
        before, after = 0.0, 0.0
        for _ in range(self.rounds):
            if (present := await self.trial({})).fault:
                raise AgentError(f"it fails at its present settings: {present.fault}")
            if (changed := await self.trial(self._best)).fault:
                return None
            before, after = before + present.value, after + changed.value
        return after / before


def _error(scores: Mapping[int, Sequence[float]]) -> float:
    """Return the standard error of the difference between two options, as a share of their score."""
    repeated = [each for each in scores.values() if len(each) > 1]
    if not repeated:
        return 0.0
    noise = fmean(variance(each) / fmean(each) ** 2 for each in repeated)
    return math.sqrt(2 * noise / max(map(len, repeated)))


def _close_to_leader(scores: Mapping[int, Sequence[float]]) -> list[int]:
    """Return the options within the error margin of the best, which more rounds could tell apart."""
    doubt = _DOUBT_IN_ERRORS * _error(scores)
    if doubt < _LEAST_GAIN:
        return []
    top = max(map(fmean, scores.values()))
    return [option for option, each in scores.items() if fmean(each) > top * (1 - doubt)]

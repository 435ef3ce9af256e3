"""Decides which coin one device mines, and whether it mines at all. Time is an argument, and there is no I/O.

A change that is certain, such as an edit of the fleet file or the start of a tariff's hours, is acted on at
once. A change in the market may be noise, so it must beat the present choice by a margin, for some time.
The margin grows for a device that has already changed often that day.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hashfleet_coordinator.config.state import ProfitChoice
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.profit import money

DEFAULT_MARGIN_PERCENT = 5
DEFAULT_WAIT_S = 600
# The margin for a move is a percentage of the profit. Near break-even that would be almost 0, so the profit
# counts as at least this fraction of the revenue.
_LEAST_MARGIN_BASE = 0.5
# After this many changes in 24 hours, each further one multiplies the margin by the factor.
_FREE_CHANGES = 2
_MARGIN_FACTOR = 3
_DAY_S = 86400
# Compiling and racing kernels can take minutes. A device that takes longer cannot mine the coin.
_STUCK_AFTER_S = 300
_BARRED_FOR_S = 6 * 3600


class Option(NamedTuple):
    """One coin that a device could mine now. Amounts are for a day, and None stands for unknown."""

    coin: str
    algorithm: str
    revenue: float | None
    # What mining adds to the electricity bill, over leaving the card idle.
    cost: float | None
    # The profile's min_profit_per_day for this algorithm.
    minimum: float | None = None
    # Why the revenue or the cost is unknown.
    unknown: str = ""
    # The coin has a value, and only the device's rate on it is missing.
    is_unmeasured: bool = False

    @property
    def profit(self) -> float | None:
        return None if self.revenue is None or self.cost is None else self.revenue - self.cost

    def falls_short(self, margin: float = 0.0) -> bool:
        """Tell whether the profit is known to be under the minimum.

        `margin` raises the minimum by that fraction of the cost.
        """
        if self.minimum is None or self.revenue is None or self.cost is None:
            return False
        return self.revenue - self.cost < self.minimum + margin * abs(self.cost)

    def __str__(self) -> str:
        if self.profit is None:
            return f"{self.coin} brings {money(self.revenue)} a day before electricity"
        parts = f"revenue {money(self.revenue)}, added electricity {money(self.cost)}"
        return f"{self.coin} makes {money(self.profit)} a day ({parts})"


class Situation(NamedTuple):
    """All that one decision depends on."""

    # The coins whose pools are live, in the order in which the device now takes them. Never empty.
    options: Sequence[Option]
    # True for `pool_choice: profit`. Otherwise `options` holds only the coin that failover gives.
    may_move: bool
    margin: float = DEFAULT_MARGIN_PERCENT / 100
    wait_s: float = DEFAULT_WAIT_S
    # A change in either of these two fields is acted on at once. Their values are not otherwise used.
    settings: object = None
    tariff: object = None
    # True if the device was told to mine its first option but is not mining it.
    is_stuck: bool = False
    # The algorithms that this device may try now, to measure its rate.
    may_measure: frozenset[str] = frozenset()


class Decision(NamedTuple):
    choice: ProfitChoice
    # Set when the device moves, idles or resumes.
    event: EventKind | None = None


class _Margins(NamedTuple):
    """The fractions by which a threshold must be passed before a device moves, idles or resumes."""

    to_move: float
    to_idle: float
    to_resume: float


@dataclass(slots=True)
class Chooser:
    """One device's timers. A new one acts at once, since it cannot know what has changed."""

    _settings: object = None
    _tariff: object = None
    # The coins that have been judged under the present settings, each with whether its cost was known.
    _judged: set[tuple[str, bool]] = field(default_factory=set)
    # The time at which each condition began, for the conditions that must last a while to count.
    _since: dict[str, float] = field(default_factory=dict)
    _barred_until: dict[str, float] = field(default_factory=dict)
    # The times at which the market or the tariff made the device move, idle or resume.
    _changed_at: list[float] = field(default_factory=list)

    def decide(self, choice: ProfitChoice, situation: Situation, now: float) -> Decision:
        if situation.settings != self._settings:
            self._settings, self._judged, self._barred_until = situation.settings, set(), {}
        present, *others = situation.options
        others = [each for each in others if self._barred_until.get(each.coin, now) <= now]
        earlier, self._since = self._since, {}
        step = _Step(choice, situation, [present, *others], now, earlier, self._since)

        if others and situation.is_stuck and step.has_lasted(f"stuck on {present.coin}", _STUCK_AFTER_S):
            self._barred_until[present.coin] = now + _BARRED_FOR_S
            cause = f"it has not mined {present.coin} in {units.duration(_STUCK_AFTER_S)} of trying"
            return step.mine(max(others, key=step.score), cause)
        if present.revenue is None:
            return step.keep_mining_unknown(present)
        for each in others:
            if each.is_unmeasured and each.algorithm in situation.may_measure:
                return step.mine(each, f"its rate on {each.algorithm} is unknown, so it is being measured")

        known = {(each.coin, each.cost is not None) for each in step.options if each.revenue is not None}
        is_fresh, is_new_tariff = not known <= self._judged, situation.tariff != self._tariff
        self._judged |= known
        self._tariff = situation.tariff
        if is_fresh:
            return step.weigh(_Margins(0, 0, 0), is_certain=True)

        self._changed_at = [time for time in self._changed_at if now - time < _DAY_S]
        margin = situation.margin * _MARGIN_FACTOR ** max(len(self._changed_at) - _FREE_CHANGES, 0)
        added = margin - situation.margin
        decision = step.weigh(_Margins(margin, added, added if is_new_tariff else margin), is_new_tariff)
        if decision.event:
            self._changed_at.append(now)
        return decision


@dataclass(slots=True)
class _Step:
    """One decision in the making. The first of `options` is the present coin."""

    choice: ProfitChoice
    situation: Situation
    options: Sequence[Option]
    now: float
    _earlier: dict[str, float]
    _since: dict[str, float]

    def has_lasted(self, condition: str, wait_s: float) -> bool:
        """Record that a condition holds, and tell whether it has held for `wait_s`.

        The condition's timer restarts after any step that does not record it.
        """
        self._since[condition] = since = self._earlier.get(condition, self.now)
        return self.now - since >= wait_s

    def score(self, option: Option) -> float:
        """Return what the coins are ranked by: profit or, if any cost is unknown, revenue."""
        if option.revenue is None:
            return float("-inf")
        has_costs = all(each.cost is not None for each in self.options if each.revenue is not None)
        return option.revenue - (option.cost or 0.0) * has_costs

    def weigh(self, margins: _Margins, is_certain: bool) -> Decision:
        present = self.options[0]
        wait_s = 0 if is_certain else self.situation.wait_s
        ranked = sorted(
            (each for each in self.options if each.revenue is not None), key=self.score, reverse=True
        )
        if self.choice.is_idle:
            paying = next((each for each in ranked if not each.falls_short(margins.to_resume)), None)
            if paying and self.has_lasted("paying", wait_s):
                return self.mine(paying, str(paying))
            return self._idle(ranked[0]) if is_certain else Decision(self.choice)

        paying_options = [each for each in ranked if not each.falls_short()]
        if present.falls_short(-margins.to_idle) and self.has_lasted("losing", wait_s):
            if not paying_options:
                return self._idle(ranked[0])
            return self.mine(paying_options[0], f"{paying_options[0]}, and {present}")
        base = max(abs(self.score(present)), _LEAST_MARGIN_BASE * (present.revenue or 0))
        bar = self.score(present) + margins.to_move * base
        better = [
            each for each in paying_options if self.score(each) > bar and self.has_lasted(each.coin, wait_s)
        ]
        if better:
            return self.mine(better[0], f"{better[0]}, and {present}")
        if is_certain or self.choice.unknown != self._unknown():
            return self._decide(self.choice.coins, f"mining {present.coin}: {'; '.join(map(str, ranked))}")
        return Decision(self.choice)

    def keep_mining_unknown(self, present: Option) -> Decision:
        reason = f"mining {present.coin}, since {present.unknown}"
        if self.choice.is_idle:
            return self.mine(present, present.unknown)
        is_news = self.choice.unknown != self._unknown() or not self.choice.reason
        return self._decide(self.choice.coins, reason) if is_news else Decision(self.choice)

    def mine(self, target: Option, cause: str) -> Decision:
        """Put `target` first. The other coins follow by profit, as backups."""
        coins: tuple[str, ...] = ()
        if self.situation.may_move:
            others = sorted(
                (each for each in self.options if each is not target), key=self.score, reverse=True
            )
            coins = tuple(each.coin for each in (target, *others))
        if self.choice.is_idle:
            return self._decide(coins, f"resumed on {target.coin}: {cause}", EventKind.PROFIT_RESUMED)
        reason = f"moved from {self.options[0].coin} to {target.coin}: {cause}"
        return self._decide(coins, reason, EventKind.PROFIT_MOVED)

    def _idle(self, best: Option) -> Decision:
        reason = f"idle, since {best}, which is under min_profit_per_day of {best.minimum:g}"
        event = None if self.choice.is_idle else EventKind.PROFIT_PAUSED
        return self._decide(self.choice.coins, reason, event, is_idle=True)

    def _unknown(self) -> str:
        """Name the first unknown amount that stops the device from following its profile's rule on profit."""
        for each in self.options:
            if each.unknown and not each.is_unmeasured and (each.revenue is None or each.minimum is not None):
                return each.unknown
        return ""

    def _decide(
        self, coins: tuple[str, ...], reason: str, event: EventKind | None = None, *, is_idle: bool = False
    ) -> Decision:
        choice = ProfitChoice(
            coins=coins, is_idle=is_idle, reason=reason, unknown=self._unknown(), time=self.now
        )
        return Decision(choice, event)

"""Plans what every device in the fleet mines, from its state, its profile and the market."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hashfleet_coordinator.budgets.allocation import Worth
from hashfleet_coordinator.config.fleetfile.coins import TESTNET, coin_of
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.prices import HostTariff, host_tariff
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.selectors import facts_of
from hashfleet_coordinator.config.state import ProfitChoice
from hashfleet_coordinator.earnings.choosing import (
    DEFAULT_MARGIN_PERCENT,
    DEFAULT_WAIT_S,
    Chooser,
    Decision,
    Option,
    Situation,
)
from hashfleet_coordinator.earnings.estimates import NO_METER, NO_TARIFF
from hashfleet_coordinator.earnings.figures import FigureBook, setup_name
from hashfleet_coordinator.earnings.market import Market, WorkValue
from hashfleet_coordinator.history.work_sums import DAY_S
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView

_NO_CHOICE = ProfitChoice()
_UNDECIDABLE = (pb.DEVICE_STATE_OFFLINE, pb.DEVICE_STATE_MISSING, pb.DEVICE_STATE_MEASURING)
_RESTING = (pb.DEVICE_STATE_PAUSED, pb.DEVICE_STATE_YIELDING, pb.DEVICE_STATE_COOLING)
# A device's worth is updated only when it moves by this fraction, so that a budget does not keep
# swapping watts between nearly equal cards.
_WORTH_STEP = 0.05
# A device that is no longer listed keeps its choice for this long, in case only its coordinator is away.
_FORGOTTEN_AFTER_S = 3600


def acts_on_profit(configuration: Configuration) -> bool:
    return any(
        profile.pool_choice == "profit" or profile.min_profit_per_day is not None
        for profile in configuration.profiles.values()
    ) or any(budget.share_by == "profit" for budget in configuration.budgets.values())


@dataclass(slots=True)
class ProfitPlan:
    """The choices that differ from the stored ones, by device name."""

    decisions: dict[str, Decision] = field(default_factory=dict)
    # The devices whose choice is to be removed.
    released: list[str] = field(default_factory=list)

    def applied_to(self, choices: Mapping[str, ProfitChoice]) -> dict[str, ProfitChoice]:
        released = set(self.released)
        kept = {name: choice for name, choice in choices.items() if name not in released}
        return kept | {name: decision.choice for name, decision in self.decisions.items()}


class _Case(NamedTuple):
    view: DeviceView
    name: str
    situation: Situation


class Planner:
    """Makes each round's plan, and remembers what it learns for the next round. It does no I/O."""

    def __init__(self, book: FigureBook) -> None:
        self.book = book
        # Each device's daily revenue per watt, for the budgets. It is 0 while the device idles for lack of
        # profit.
        self.worth: dict[str, Worth] = {}
        self._choosers: dict[str, Chooser] = {}
        self._seen_at: dict[str, float] = {}

    def start_over(self, plan: ProfitPlan) -> None:
        """Have a plan's devices judged afresh, because the plan could not be stored."""
        for name in plan.decisions:
            self._choosers.pop(name, None)

    def plan(
        self, policy: FleetPolicy, market: Market, views: Sequence[DeviceView], now: float
    ) -> ProfitPlan:
        state, plan = policy.snapshot.state, ProfitPlan()
        devices = [(view, facts_of(view)) for view in views]
        for view, device in devices:
            self._seen_at[device.name] = now
            self.book.observe(
                view, setup_name(view.algorithm, policy.layered(device, view.algorithm).values), now
            )
        self.book.start_round()
        plan.released += self._forget_unlisted(state.profit_choices, now)
        # A canary compares rates before and after its change, which a move or a pause would spoil.
        if state.running_rollout:
            return plan

        cases, worth, tariffs = [], {}, dict[str, HostTariff]()
        for view, device in devices:
            name = device.name
            if view.agent not in tariffs:
                prices = policy.snapshot.configuration.prices
                tariffs[view.agent] = host_tariff(prices, view.agent, view.labels, now)
            appraisal = _Appraisal(policy, market, self.book, device, tariffs[view.agent])
            if latest := appraisal.worth():
                worth[name] = _steadied(self.worth.get(name, latest), latest)
            if not appraisal.is_steered():
                self._choosers.pop(name, None)
                plan.released += [name] * (name in state.profit_choices)
            elif view.state not in _UNDECIDABLE and (situation := appraisal.situation(view)):
                cases.append(_Case(view, name, situation))
        self.worth = worth
        plan.decisions.update(self._decide(cases, state.profit_choices, now))
        return plan

    def _decide(
        self, cases: Sequence[_Case], choices: Mapping[str, ProfitChoice], now: float
    ) -> Iterator[tuple[str, Decision]]:
        # One card measures an algorithm for all the cards of its model.
        being_measured = {
            (view.info.model, present.algorithm)
            for view, _, situation in cases
            if (present := situation.options[0]).is_unmeasured and view.state not in _RESTING
        }
        for view, name, situation in cases:
            choice, model = choices.get(name, _NO_CHOICE), view.info.model
            wanted = {each.algorithm for each in situation.options[1:] if each.is_unmeasured}
            if wanted and (view.state == pb.DEVICE_STATE_MINING or choice.is_idle):
                free = frozenset(each for each in wanted if (model, each) not in being_measured)
                situation = situation._replace(may_measure=free)
            if name not in self._choosers:
                self._choosers[name] = Chooser()
            decision = self._choosers[name].decide(choice, situation, now)
            if decision.choice is not choice:
                first = decision.choice.coins[:1]
                being_measured |= {
                    (model, each.algorithm)
                    for each in situation.options
                    if each.is_unmeasured and each.coin in first
                }
                yield name, decision

    def _forget_unlisted(self, choices: Mapping[str, ProfitChoice], now: float) -> list[str]:
        known = choices.keys() | self.book.devices.keys()
        gone = [name for name in known if now - self._seen_at.setdefault(name, now) > _FORGOTTEN_AFTER_S]
        for name in gone:
            del self._seen_at[name]
            self._choosers.pop(name, None)
            self.book.forget(name)
        return [name for name in gone if name in choices]


class _Appraisal:
    """One device's coins, valued by what mining them adds."""

    def __init__(
        self, policy: FleetPolicy, market: Market, book: FigureBook, device: DeviceFacts, tariff: HostTariff
    ) -> None:
        self._policy = policy
        self._book = book
        self._device = device
        self._name = device.name
        self._tariff = tariff
        self._general = policy.layered(device, "").values
        self._may_move = self._general.get("pool_choice") == "profit"
        self._pools = {name: market.at_pool(name) for name in policy.pools_for(device)}
        algorithms = {value.algorithm for value in self._pools.values()}
        self._profiles: dict[str, Mapping[str, Any]] = {
            each: policy.layered(device, each).values for each in algorithms
        }
        # Pools of one coin keep their order, so a coin is worth what its first live pool pays.
        self._live: dict[str, WorkValue] = {}
        entries = policy.snapshot.configuration.pools
        for name, value in self._pools.items():
            if value.coin == TESTNET and name in entries:
                # The policy orders pools by their coin in the fleet file, whatever their jobs show.
                value = replace(value, coin=coin_of(entries[name]))
            if value.is_live:
                self._live.setdefault(value.coin, value)

    def is_steered(self) -> bool:
        return self._may_move or any("min_profit_per_day" in values for values in self._profiles.values())

    def worth(self) -> Worth | None:
        """Return the revenue a day for each watt at the wall, on the present coin."""
        if self._policy.snapshot.state.profit_choices.get(self._name, _NO_CHOICE).is_idle:
            return Worth(0.0)
        value = next(iter(self._live.values()), None)
        if value is None or value.revenue_per_work is None:
            return None
        profile = self._profiles[value.algorithm]
        figure = self._book.figure(self._name, setup_name(value.algorithm, profile))
        if figure is None or figure.work_per_joule is None:
            return None
        return Worth(
            figure.work_per_joule * DAY_S * value.revenue_per_work * self._tariff.supply_efficiency,
            figure.usable_w(profile.get("duty_cycle_percent", 100) / 100),
        )

    def situation(self, view: DeviceView) -> Situation | None:
        """Return the inputs of the device's decision, or None while no pool is live."""
        if not self._live:
            return None
        present, *others = self._live.values()
        # Work that earns nothing, such as practice, is only ever a backup.
        rivals = [
            each
            for each in others
            if self._may_move and each.revenue_per_work != 0 and self._is_enabled(each)
        ]
        options = [self._option(each) for each in (present, *rivals)]
        if rivals and not self._is_enabled(present):
            options[0] = Option(present.coin, present.algorithm, 0.0, 0.0)
        configuration = self._policy.snapshot.configuration
        settings = (
            configuration.coins,
            {name: pool for name in self._pools if (pool := configuration.pools.get(name))},
            self._profiles,
            self._book.devices[self._name].idle_w is None,
        )
        is_mining_it = view.state == pb.DEVICE_STATE_MINING and view.algorithm == present.algorithm
        return Situation(
            options,
            self._may_move,
            self._general.get("profit_margin_percent", DEFAULT_MARGIN_PERCENT) / 100,
            self._general.get("profit_wait", DEFAULT_WAIT_S),
            settings,
            (self._tariff.per_kwh, self._tariff.supply_efficiency),
            is_stuck=not is_mining_it and view.state not in _RESTING,
        )

    def _is_enabled(self, value: WorkValue) -> bool:
        """Tell whether the profiles let this device mine the coin's algorithm."""
        return bool(self._profiles[value.algorithm].get("enabled", True))

    def _option(self, value: WorkValue) -> Option:
        profile = self._profiles[value.algorithm]
        option = Option(value.coin, value.algorithm, None, None, profile.get("min_profit_per_day"))
        if value.revenue_per_work is None:
            return option._replace(unknown=value.unknown)
        if value.doubt:
            return option._replace(unknown=value.doubt)
        figure = self._book.figure(self._name, setup_name(value.algorithm, profile))
        if figure is None:
            return option._replace(
                unknown=f"its rate on {value.algorithm} is being measured", is_unmeasured=True
            )
        revenue = figure.rate * DAY_S * value.revenue_per_work
        if figure.power_w is None:
            return option._replace(revenue=revenue, unknown=NO_METER)
        # A card that has never been seen idle is taken to draw nothing then. Its first pause corrects that.
        cost = self._tariff.cost_per_day(
            max(figure.power_w - (self._book.devices[self._name].idle_w or 0), 0)
        )
        return option._replace(revenue=revenue, cost=cost, unknown=NO_TARIFF if cost is None else "")


def _steadied(earlier: Worth, latest: Worth) -> Worth:
    """Keep each earlier figure until it has clearly changed, so that noise does not move watts about."""

    def has_moved(before: float | None, after: float | None) -> bool:
        return before is None or after is None or abs(after - before) > _WORTH_STEP * before

    return Worth(
        latest.per_watt if has_moved(earlier.per_watt, latest.per_watt) else earlier.per_watt,
        latest.usable_w if has_moved(earlier.usable_w, latest.usable_w) else earlier.usable_w,
    )

"""Runs the profit decisions on the leader, and stores them where every coordinator's policy reads them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, bindparam, delete, func, select

from hashfleet_coordinator.benchmarks.results import newest_of_each_device
from hashfleet_coordinator.budgets.allocation import Worth
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.database.tables.benchmarks import benchmarks
from hashfleet_coordinator.database.tables.earnings import device_figures
from hashfleet_coordinator.earnings.figures import DeviceFigures, FigureBook
from hashfleet_coordinator.earnings.market import Market
from hashfleet_coordinator.earnings.planning import Planner, ProfitPlan, acts_on_profit
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.snapshot import DeviceLister

# Listing a large fleet is costly, so a larger fleet is planned less often. A new revision is planned at once.
_ROUND_S_PER_DEVICE = 1 / 250
_SAVE_INTERVAL_S = 300
_FIGURES = TypeAdapter(DeviceFigures)


class ProfitController:
    """Moves and idles devices for profit. It does nothing unless a profile or a budget asks for that."""

    def __init__(
        self,
        database: Database,
        live: LiveState,
        list_devices: DeviceLister,
        market: Callable[[], Market],
        is_leader: IsLeader,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._database = database
        self._live = live
        self._list_devices = list_devices
        self._market = market
        self._is_leader = is_leader
        self._clock = clock
        self._planner: Planner | None = None
        self._planned_revision: int | None = None
        self._planned_at = self._saved_at = self._rest_s = 0.0
        self._newest_bench: int | None = None

    def worth(self) -> Mapping[str, Worth]:
        """Return each device's daily revenue per watt. The result is empty except on the leader."""
        return self._planner.worth if self._planner else {}

    def problems(self) -> Iterator[Problem]:
        by_cause: defaultdict[str, list[str]] = defaultdict(list)
        for name, choice in self._live.snapshot.state.profit_choices.items():
            if choice.unknown:
                by_cause[choice.unknown].append(name)
        for cause, names in by_cause.items():
            yield Problem.of_devices(
                "profit-unknown",
                Severity.WARNING,
                f"profit cannot be acted on in full, since {cause}",
                "Give the missing value in the fleet file. Until then no card moves or idles because of it.",
                devices=sorted(names),
                subject=cause,
            )

    async def step(self) -> None:
        snapshot, now = self._live.snapshot, self._clock()
        revision = snapshot.state.revision
        if not (self._is_leader() and acts_on_profit(snapshot.configuration)):
            self._planner = self._newest_bench = None
            if self._is_leader() and snapshot.state.profit_choices:
                await self._live.edit(
                    partial(_store, ProfitPlan(released=list(snapshot.state.profit_choices)), revision)
                )
            return
        if revision == self._planned_revision and 0 <= now - self._planned_at < self._rest_s:
            return
        if self._planner is None:
            self._planner = Planner(FigureBook(await self._database.read(_load_figures)))
        planner = self._planner
        await self._read_new_benches(planner.book)
        views = await self._list_devices()
        policy = self._live.policy_at(now)
        revision = policy.snapshot.state.revision
        plan = await asyncio.to_thread(planner.plan, policy, self._market(), views, now)
        self._planned_revision, self._planned_at = revision, now
        self._rest_s = len(views) * _ROUND_S_PER_DEVICE
        is_stored = False
        try:
            if plan.decisions or planner.book.has_new_figure or abs(now - self._saved_at) >= _SAVE_INTERVAL_S:
                await self._save_figures(planner.book, now)
            if plan.decisions or plan.released:
                is_stored = await self._live.edit(partial(_store, plan, revision))
        finally:
            if not is_stored:
                planner.start_over(plan)

    async def _read_new_benches(self, book: FigureBook) -> None:
        newest = await self._database.run(
            lambda connection: connection.scalar(select(func.max(benchmarks.c.id)))
        )
        if newest != self._newest_bench:
            book.set_benches(await self._database.read(newest_of_each_device))
            self._newest_bench = newest

    async def _save_figures(self, book: FigureBook, now: float) -> None:
        def write(connection: Connection) -> None:
            names = sorted(book.unsaved)
            removal = delete(device_figures).where(device_figures.c.device == bindparam("name"))
            connection.execute(removal, [{"name": name} for name in names])
            rows = [
                {"device": name, "figures": _FIGURES.dump_json(book.devices[name]).decode()}
                for name in names
                if name in book.devices
            ]
            if rows:
                connection.execute(self._database.insert(device_figures).on_conflict_do_nothing(), rows)

        if book.unsaved:
            await self._database.run(write)
        book.unsaved, book.has_new_figure, self._saved_at = set(), False, now


def _load_figures(connection: Connection) -> dict[str, DeviceFigures]:
    devices = {}
    for row in connection.execute(select(device_figures)):
        # Damaged figures are measured again.
        with suppress(ValidationError):
            devices[row.device] = _FIGURES.validate_json(row.figures)
    return devices


def _store(plan: ProfitPlan, revision: int, edit: Edit) -> bool:
    """Store a plan, unless the fleet file has changed since it was made. Return whether it was stored."""
    if edit.state.revision != revision:
        return False
    edit.set(profit_choices=plan.applied_to(edit.state.profit_choices))
    for name, (choice, event) in plan.decisions.items():
        if event:
            edit.note(event, f"{name}: {choice.reason}", "", [name])
    return True

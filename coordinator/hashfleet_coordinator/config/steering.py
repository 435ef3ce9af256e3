"""The interface through which the rest of the coordinator reads and changes the fleet's configuration."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from hashfleet_coordinator.budgets.controller import BudgetController, WattWorth
from hashfleet_coordinator.config import revising
from hashfleet_coordinator.config.applying import Application, Deletion, commit, plan
from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.revising import RevisionResult
from hashfleet_coordinator.config.selectors import Selector, name_of
from hashfleet_coordinator.config.startup import note_applied, start_with
from hashfleet_coordinator.config.state import PauseRule
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.config.watching import ConfigFileWatch, configuration_problems
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.errors import Conflict, DatabaseUnavailable, listed
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.options import StartupConfiguration
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_coordinator.queries.snapshot import DeviceLister
from hashfleet_coordinator.rollouts.controller import RolloutController
from hashfleet_coordinator.rollouts.judging import Trial
from hashfleet_proto.protocol import KNOB_PREFIX
from hashfleet_proto.v1.fleet_pb2 import DeviceView

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 1.0

_Pauses = tuple[PauseRule, ...]


class Steering:
    """Applies files, pauses and rollbacks, and runs the canary and budget controllers."""

    def __init__(
        self,
        live: LiveState,
        list_devices: DeviceLister,
        is_leader: IsLeader,
        trial: Trial | None = None,
        worth: WattWorth = dict,
    ) -> None:
        self.live = live
        self.list_devices = list_devices
        self.config_file: ConfigFileWatch | None = None
        self._can_run_trials = trial is not None
        self._canary = RolloutController(self.live, list_devices, is_leader, trial)
        self.budgets = BudgetController(self.live, list_devices, is_leader, worth)

    async def start(self, startup: StartupConfiguration, origin: str = "") -> None:
        """Load the stored configuration, and apply what the command line gave.

        `origin` is a stable name for this coordinator among those that share the database.
        """
        for note in await self.live.edit(lambda edit: start_with(edit, startup, origin)):
            log.info("%s", note)
        for warning in self.live.snapshot.warnings:
            log.warning("revision %d: %s", self.live.snapshot.state.revision, warning)
        for warning in self.live.snapshot.configuration.login_warnings():
            log.warning("%s", warning)
        if startup.file and startup.file.path:
            self.config_file = ConfigFileWatch(self.live, startup.file, origin)

    async def run(self, interval_s: float = POLL_INTERVAL_S) -> None:
        """Run until cancelled. While the database is down, the last state stays in force."""

        async def follow_clock() -> None:
            self.live.publish()

        async with asyncio.TaskGroup() as tasks:
            for step in (self.live.refresh, follow_clock, self._canary.step, self.budgets.step):
                tasks.create_task(_repeat(step, interval_s))
            if self.config_file:
                tasks.create_task(_repeat(self.config_file.check, interval_s))

    def problems(self) -> Iterator[Problem]:
        return configuration_problems(self.live.snapshot, self.config_file)

    def prices(self) -> Mapping[str, Price]:
        return self.live.snapshot.configuration.prices

    async def apply(self, request: Application | Deletion) -> RevisionResult:
        if isinstance(request, Application) and request.canary and not self._can_run_trials:
            raise Conflict("this coordinator cannot run a canary's trials; apply without --canary")
        await self.live.refresh()
        snapshot, views, practice = self.live.snapshot, await self.list_devices(), self.live.practice
        planned = await in_daemon_thread(lambda: plan(request, snapshot, views, practice, time.time()))
        own_file = await self._config_file_applied_by(request)

        def change(edit: Edit) -> RevisionResult:
            if edit.configuration is snapshot.configuration:
                result = commit(edit, planned)
            else:
                # Another change got in first.
                current = replace(snapshot, state=edit.state, configuration=edit.configuration)
                result = commit(edit, plan(request, current, views, practice, edit.now))
            if own_file and self.config_file:
                note_applied(edit, own_file, self.config_file.origin)
            return result

        return await self.live.edit(change)

    async def _config_file_applied_by(self, request: Application | Deletion) -> FleetFile | None:
        """Return this coordinator's --config file if its content equals the request's."""
        if not (self.config_file and isinstance(request, Application)) or request.dry_run:
            return None
        file = await self.config_file.current_file()
        return file if file and file.configuration == request.file.configuration else None

    async def rollback(self, revision: int | None, actor: str) -> RevisionResult:
        return await self.live.edit(lambda edit: revising.roll_back(edit, revision, actor))

    async def set_device_keys(
        self, device_name: str, keys: Mapping[str, object], actor: str, source: str, knobs_for: str = ""
    ) -> RevisionResult:
        """Change the device's own profile. A knob's key is "knobs.NAME"; None removes a key.

        The best knobs differ between algorithms, so `knobs_for` names the algorithm that they are for.
        """
        knobs = {key: value for key, value in keys.items() if knobs_for and key.startswith(KNOB_PREFIX)}
        others = {key: value for key, value in keys.items() if key not in knobs}

        def change(edit: Edit) -> RevisionResult:
            revising.refuse_during_rollout(edit)
            changed = revising.with_device_keys(edit.configuration, device_name, others)
            if knobs:
                changed = revising.with_device_keys(changed, device_name, knobs, knobs_for)
            previous, changes = edit.state.revision, edit.revise(changed, actor, source)
            return RevisionResult(previous, edit.state.revision, changes)

        return await self.live.edit(change)

    async def pause(self, selector: Selector, duration_s: float | None, actor: str) -> list[str]:
        views = await self.list_devices()
        selector = selector.by_address(views)
        names = list(map(name_of, selector.select(views)))
        length = "" if duration_s is None else f" for {duration_s:.10g} s"

        def change(edit: Edit) -> None:
            edit.set(pauses=_with_pause(edit.state.pauses, selector, actor, edit.now, duration_s))
            _note(edit, EventKind.PAUSED, f"{selector.text}{length}", actor, names)

        await self.live.edit(change)
        return names

    async def resume(self, selector: Selector, actor: str) -> list[str]:
        views = await self.list_devices()
        selector = selector.by_address(views)

        def change(edit: Edit) -> list[str]:
            rules = edit.state.pauses
            # Accept a selector that names a stored pause, even if its devices no longer exist.
            is_stored = any(rule.pauses and rule.match == selector.match for rule in rules)
            names = list(map(name_of, filter(selector.fits, views) if is_stored else selector.select(views)))
            edit.set(pauses=_with_resume(rules, selector, actor, edit.now, views))
            _note(edit, EventKind.RESUMED, selector.text, actor, names)
            return names

        return await self.live.edit(change)

    async def restart(self, selector: Selector, actor: str) -> list[str]:
        names = await self._names(selector)

        def change(edit: Edit) -> None:
            counts = edit.state.restarts
            edit.set(restarts=counts | {name: counts.get(name, 0) + 1 for name in names})
            _note(edit, EventKind.RESTARTED, selector.text, actor, names)

        await self.live.edit(change)
        return names

    async def unmatched_parts(self, selector: Selector) -> list[str]:
        """Return the parts of a list that fit no device. A lone part that fits none is refused instead."""
        return selector.unmatched_parts(await self.list_devices()) if "," in selector.text else []

    async def _names(self, selector: Selector) -> list[str]:
        return [name_of(view) for view in selector.select(await self.list_devices())]


def _note(edit: Edit, kind: EventKind, what: str, actor: str, names: list[str]) -> None:
    chosen = "" if names == [what] else f": {listed(names)}"
    edit.note(kind, f"{kind} {what}{chosen}", actor, names)


async def _repeat(step: Callable[[], Awaitable[None]], interval_s: float) -> None:
    is_failing = False
    while True:
        await asyncio.sleep(interval_s)
        try:
            await step()
            is_failing = False
        except DatabaseUnavailable as error:
            if not is_failing:
                log.warning("the last known profiles and pauses stay in force: %s", error)
            is_failing = True


def _with_pause(
    rules: _Pauses, selector: Selector, actor: str, now: float, duration_s: float | None
) -> _Pauses:
    """Add a pause. It is stored as a rule, so that `pause all` also holds a device that joins later."""
    until = None if duration_s is None else now + duration_s
    pause = PauseRule(selector=selector.text, match=selector.match, actor=actor, until=until)
    return _pruned([*(rule for rule in rules if rule.match != selector.match), pause], now)


def _with_resume(
    rules: _Pauses, selector: Selector, actor: str, now: float, views: Sequence[DeviceView]
) -> _Pauses:
    """End each pause that is left with no device, and exempt the selector's devices from the others."""

    def outlives(rule: PauseRule) -> bool:
        if rule.match == selector.match or not selector.match.conditions:
            return False
        resumed = [selector.fits(view) for view in views if Selector(rule.selector, rule.match).fits(view)]
        return not (resumed and all(resumed))

    exemption = PauseRule(selector=selector.text, match=selector.match, actor=actor, pauses=False)
    return _pruned([*filter(outlives, rules), exemption], now)


def _pruned(rules: list[PauseRule], now: float) -> _Pauses:
    """Drop expired rules, and exemptions that have no pause before them."""
    kept = [rule for rule in rules if rule.holds_at(now)]
    while kept and not kept[0].pauses:
        del kept[0]
    return tuple(kept)

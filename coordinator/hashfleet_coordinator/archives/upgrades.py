"""Upgrading rigs in waves: which rigs take part, in what order, and how each one's upgrade ended."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hashfleet_coordinator.archives.store import NO_ARCHIVE, ArchiveStore
from hashfleet_coordinator.benchmarks.routing import Router, TaskFailed
from hashfleet_coordinator.config.selectors import Selector
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError, NotFound, listed
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_proto.build import full_version
from hashfleet_proto.v1.archives_pb2 import ArchiveView, UpgradeAgentsRequest, UpgradeOrder
from hashfleet_proto.v1.archives_pb2 import UpgradeAgentsResponse as News
from hashfleet_proto.v1.fleet_pb2 import AgentView
from hashfleet_proto.v1.tasks_pb2 import Task

T = TypeVar("T")

DEFAULT_WITHIN_S = 600
SHORTEST_WITHIN_S = 30
LONGEST_WITHIN_S = 86400
DEFAULT_WAVE_SIZE = 10
# How long a rig has, after its trial's deadline, to start its earlier version and connect again.
_GOING_BACK_S = 120
_POLL_S = 1


def _version_of(build: ArchiveView | AgentView) -> str:
    return full_version(build.version, build.commit if isinstance(build, ArchiveView) else build.build.commit)


def chosen_build(archives: Sequence[ArchiveView], wanted: str) -> list[ArchiveView]:
    """Return all the archives of the build to upgrade to.

    That is the newest build that matches `wanted`. An empty `wanted` matches every build.
    """
    if not archives:
        raise Conflict(NO_ARCHIVE)
    for view in archives:
        if not wanted or wanted in (view.name, view.version, view.commit, _version_of(view)):
            return [each for each in archives if _version_of(each) == _version_of(view)]
    names = listed([view.name for view in archives])
    raise NotFound(f'there is no archive "{wanted[:80]}"; the coordinator has {names}')


def archive_for(agent: AgentView, build: Sequence[ArchiveView]) -> ArchiveView | None:
    """Return the archive with the same extra as the rig has. A rig with no extra can take any archive."""
    same = (view for view in build if view.extra == agent.build.extra)
    return next(same, None if agent.build.extra else build[0])


def why_left_out(agent: AgentView, build: Sequence[ArchiveView]) -> News | None:
    """Explain why a selected rig takes no part, or return None if it does."""
    version = _version_of(build[0])
    if _version_of(agent) == version and not agent.build.on_trial:
        return News(agent=agent.name, step=News.STEP_UPGRADED, message=f"it already runs {version}")
    if not agent.connected:
        reason = "it is not connected"
    elif not agent.build.allows_upgrades:
        reason = "its agent was not started with --allow-upgrades"
    elif agent.build.on_trial:
        reason = "another upgrade is under way on it"
    elif not archive_for(agent, build):
        reason = f"it needs a {agent.build.extra[:20]} archive of {version}; add one with `archives add`"
    else:
        return None
    return News(agent=agent.name, step=News.STEP_SKIPPED, message=reason)


def in_waves(rigs: Sequence[T], largest: int) -> Iterator[Sequence[T]]:
    """Split rigs into waves of 1, 2, 4 and so on, up to `largest`."""
    start, size = 0, 1
    while start < len(rigs):
        yield rigs[start : start + size]
        start, size = start + size, min(2 * size, largest)


@dataclass(frozen=True, slots=True)
class Upgrades:
    """Carries out `coordinatorctl agents upgrade`. Each rig judges its own trial, and goes back by itself."""

    store: ArchiveStore
    queries: FleetQueries
    router: Router
    record: Callable[[EventRecord], None]

    async def run(self, request: UpgradeAgentsRequest, actor: str) -> AsyncIterator[News]:
        within_s = request.within_s or DEFAULT_WITHIN_S
        if not SHORTEST_WITHIN_S <= within_s <= LONGEST_WITHIN_S:
            raise BadInput(f"--within must be between {SHORTEST_WITHIN_S} s and a day")
        selector = Selector.parse(request.selector)
        agents = selector.select_agents(await self.queries.agents(), await self.queries.devices())
        build = chosen_build(await self.store.everywhere(), request.to)
        rigs = []
        for agent in agents:
            if news := why_left_out(agent, build):
                yield news
            else:
                rigs.append(agent)
        # Only a rig that is mining can show that the new version mines, so such a rig goes first.
        rigs.sort(key=lambda agent: (not agent.devices_mining, agent.name))
        waves = list(in_waves(rigs, request.wave_size or DEFAULT_WAVE_SIZE))
        for number, wave in enumerate(waves, 1):
            for agent in wave:
                message = f"wave {number}, from {_version_of(agent)} to {_version_of(build[0])}"
                if not agent.devices_mining:
                    message += "; it is not mining, so it keeps any version that connects"
                yield News(agent=agent.name, step=News.STEP_PLANNED, message=message)
        for number, wave in enumerate([] if request.dry_run else waves, 1):
            has_failed = False
            async for news in self._run_wave(wave, build, within_s, actor):
                has_failed |= news.step == News.STEP_FAILED
                yield news
            if has_failed:
                for agent in (agent for later in waves[number:] for agent in later):
                    yield News(agent=agent.name, step=News.STEP_SKIPPED, message="an earlier rig failed")
                return

    async def _run_wave(
        self, wave: Sequence[AgentView], build: Sequence[ArchiveView], within_s: float, actor: str
    ) -> AsyncIterator[News]:
        # None marks the end of one rig's upgrade.
        inbox: asyncio.Queue[News | None] = asyncio.Queue()

        async def upgrade(agent: AgentView) -> None:
            def tell(message: str, step: News.Step.ValueType = News.STEP_WORKING) -> None:
                inbox.put_nowait(News(agent=agent.name, step=step, message=message))

            version = _version_of(build[0])
            try:
                outcome = await self._upgrade(agent, archive_for(agent, build) or build[0], within_s, tell)
                step, kind, summary = News.STEP_UPGRADED, EventKind.UPGRADED, f"was upgraded to {version}"
            except CoordinatorError as error:
                outcome, step, kind = str(error), News.STEP_FAILED, EventKind.UPGRADE_FAILED
                summary = f"was not upgraded to {version}: {error}"
            self.record(
                EventRecord(time.time(), kind, f"agent {agent.name} {summary}", agent.name, actor=actor)
            )
            tell(outcome, step)

        tasks = [asyncio.create_task(upgrade(agent)) for agent in wave]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: inbox.put_nowait(None))
            for _ in tasks:
                while news := await inbox.get():
                    yield news
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _upgrade(
        self, agent: AgentView, archive: ArchiveView, within_s: float, tell: Callable[[str], None]
    ) -> str:
        """Upgrade one rig and describe the result, or raise TaskFailed."""
        version = _version_of(archive)
        order = UpgradeOrder(archive=await self.store.packed(archive), within_s=within_s)
        # The rig may have moved to another coordinator during the earlier waves.
        update = await self.router.ask_agent(await self._latest(agent), Task(upgrade=order), tell)
        tell(f"starting {version}, which has {within_s:.0f} s to be mining")
        deadline = time.monotonic() + within_s + _GOING_BACK_S
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S)
            agent = await self._latest(agent)
            if agent.connected and agent.build.failed_upgrade_id == update.id:
                raise TaskFailed(f"{agent.build.upgrade_failure}, so it went back to {_version_of(agent)}")
            if agent.connected and _version_of(agent) == version and not agent.build.on_trial:
                return f"it runs {version}, with {agent.devices_mining} of {agent.devices} devices mining"
        raise TaskFailed("it has not come back; if it is switched off, it starts its earlier version at boot")

    async def _latest(self, agent: AgentView) -> AgentView:
        agents = (await self.queries.snapshot(_POLL_S)).agents
        return next((each for each in agents if each.name == agent.name), agent)

"""The fleet's present state, gathered from every coordinator that shares the database."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol, TypeVar

from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.queries import kinds
from hashfleet_coordinator.queries.diagnosis import Diagnosis
from hashfleet_coordinator.queries.login_problems import without_repeated_no_job
from hashfleet_coordinator.queries.packed_views import PackedViews
from hashfleet_coordinator.queries.problems import Problem, ProblemSource, ProblemTracker, Severity, merged
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, number_devices
from hashfleet_coordinator.queries.views import LocalViews
from hashfleet_proto.v1 import fleet_pb2 as pb
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_OFFLINE
from hashfleet_proto.v1.earnings_pb2 import CoinView
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub

log = logging.getLogger(__name__)

T = TypeVar("T")
# A function that finds problems in a snapshot of the whole fleet. The snapshot's `problems` are not filled in
# yet.
ProblemRule = Callable[[FleetSnapshot], Iterable[Problem]]
_ListDevices = Callable[[], Awaitable[Sequence[pb.DeviceView]]]

# A snapshot's cost grows with the fleet, and so does the time for which readers share it.
_SHARED_S_PER_DEVICE = 5 / 8000
_LONGEST_SHARED_S = 5
# While nobody reads them, snapshots are taken this many times less often. They are still needed to date
# problems.
_IDLE_FACTOR = 12
_SHORTEST_IDLE_S = 2
# After this many views or problems, the event loop is given back to jobs and shares.
_BATCH = 64
# An agent that has moved is connected to two coordinators until the first notices its silence.
_MOVING_S = 30
_TOLERATED_LAG_S = 60
_DROPS_WINDOW_S = 1800


class HistoryBacklog(Protocol):
    """The state of the records that wait for the database."""

    @property
    def problem(self) -> str: ...

    @property
    def lag_s(self) -> float: ...

    @property
    def queued(self) -> int: ...

    @property
    def dropped(self) -> int: ...


class Estimator(Protocol):
    """Works out the coin values and device earnings that a snapshot shows."""

    def coins(self) -> list[CoinView]: ...

    async def estimate(self, views: Sequence[pb.DeviceView]) -> None: ...


class FleetQueries:
    """Answers questions about the fleet as it is now.

    Whatever shows the fleet reads `snapshot`, which all readers share. Whatever acts on it calls `devices`
    or another listing, which is always read afresh.
    """

    def __init__(
        self, local: LocalViews, peers: Peers, backlog: HistoryBacklog, estimator: Estimator | None = None
    ) -> None:
        self.local = local
        # The newest snapshot, for a reader that must not wait. In a large fleet it can be a minute old.
        self.latest = FleetSnapshot()
        self._estimator = estimator
        self._peers = peers
        self._backlog = backlog
        self._latest_at = float("-inf")
        self._taking: asyncio.Task[FleetSnapshot] | None = None
        self._tracker = ProblemTracker()
        self._sources: list[ProblemSource] = [self._history_problems, self._lost_peers]
        self._rules: list[ProblemRule] = []
        self._dropped, self._dropped_at = 0, float("-inf")

    def add_problem_source(self, source: ProblemSource) -> None:
        """Add problems that a feature on this coordinator knows of. Every coordinator will list them."""
        self._sources.append(source)

    def add_problem_rule(self, rule: ProblemRule) -> None:
        """Add problems that follow from the whole fleet's state. The rule runs for each snapshot."""
        self._rules.append(rule)

    async def snapshot(self, max_age_s: float | None = None) -> FleetSnapshot:
        """Return the fleet with its problems. By default a small fleet's is new, and none is over 5 s old."""
        return await self._recent_snapshot(self._shared_s if max_age_s is None else max_age_s, self.devices)

    async def _recent_snapshot(self, max_age_s: float, list_devices: _ListDevices) -> FleetSnapshot:
        if time.monotonic() - self._latest_at < max_age_s:
            return self.latest
        if self._taking is None or self._taking.done():
            self._taking = asyncio.create_task(self._take_snapshot(list_devices))
        # One reader that hangs up must not cancel the snapshot that the others wait for.
        return await asyncio.shield(self._taking)

    async def run(self) -> None:
        """Keep `latest` and the problems' starting times up to date, until cancelled."""
        while True:
            interval_s = max(_IDLE_FACTOR * self._shared_s, _SHORTEST_IDLE_S)
            await asyncio.sleep(interval_s)
            try:
                await self._recent_snapshot(interval_s / 2, self._packed_devices)
            except Exception:
                # Mining must go on, whatever is wrong with a report about it.
                log.exception("the fleet's problems could not be worked out")

    @property
    def _shared_s(self) -> float:
        return min(len(self.latest.devices) * _SHARED_S_PER_DEVICE, _LONGEST_SHARED_S)

    async def _take_snapshot(self, list_devices: _ListDevices) -> FleetSnapshot:
        coordinators, agents, devices, pools, reports = await asyncio.gather(
            self.coordinators(),
            self.agents(),
            list_devices(),
            self.pools(),
            self._answers("ListProblems", pb.ListProblemsRequest()),
        )
        coins = self._estimator.coins() if self._estimator else []
        fleet = FleetSnapshot(coordinators, agents, devices, pools, taken_at=time.time(), coins=coins)
        diagnosis, unexamined = Diagnosis(fleet), fleet.scan_devices()
        for _ in range(0, len(devices), _BATCH):
            diagnosis.examine(islice(unexamined, _BATCH))
            await asyncio.sleep(0)
        problems = [*await _gathered(diagnosis.problems()), *self._contributed()]
        problems += (problem for rule in self._rules for problem in _guarded(rule, fleet))
        problems += (Problem.from_view(view) for report in reports for view in report.problems)
        await asyncio.sleep(0)
        problems = without_repeated_no_job(merged(problems))
        problems = self._tracker.dated(problems, fleet.taken_at, [each.first_seen for each in reports])
        self.latest, self._latest_at = replace(fleet, problems=problems), time.monotonic()
        return self.latest

    # With `own_only`, each listing gives this coordinator's part alone, which is what a peer asks for.

    async def coordinators(self, *, own_only: bool = False) -> list[pb.CoordinatorView]:
        views = [self.local.coordinator(self._backlog.problem)]
        answers, failures = await self._ask_peers("ListCoordinators", pb.ListCoordinatorsRequest(), own_only)
        views += (view for answer in answers for view in answer.coordinators)
        views += (pb.CoordinatorView(name=name, problem=failure) for name, failure in failures.items())
        return sorted(views, key=lambda view: view.name)

    async def agents(self, *, own_only: bool = False) -> list[pb.AgentView]:
        views = await _gathered(self.local.agents(time.monotonic()))
        answers = await self._answers("ListAgents", pb.ListAgentsRequest(), own_only)
        views += (view for answer in answers for view in answer.agents)
        # An agent that has just moved is known to two coordinators. Its later connection wins.
        views.sort(key=lambda view: (view.name, view.connected, view.since.seconds))
        newest: dict[str, pb.AgentView] = {}
        for view in views:
            other = newest.get(view.name)
            if other and other.connected and time.time() - view.since.seconds > _MOVING_S:
                view.rival_address = other.peer_address
            newest[view.name] = view
        return list(newest.values())

    async def devices(
        self, *, agent: str = "", with_worker_log: bool = False, own_only: bool = False
    ) -> list[pb.DeviceView]:
        """List the fleet's devices, or one agent's, sorted by agent and address."""
        views = await _gathered(self.local.devices(time.monotonic(), agent, with_worker_log=with_worker_log))
        if self._estimator and views:
            await self._estimator.estimate(views)
        request = pb.ListDevicesRequest(agent=agent, with_worker_log=with_worker_log)
        answers = await self._answers("ListDevices", request, own_only)
        return _merged_devices(views, answers) if any(answer.devices for answer in answers) else views

    async def _packed_devices(self) -> Sequence[pb.DeviceView]:
        """List the fleet's devices for a snapshot that may never be read, a few agents at a time."""
        views = PackedViews()
        for batch in self.local.device_batches(time.monotonic(), _BATCH):
            if self._estimator:
                await self._estimator.estimate(batch.devices)
            views.add(batch)
            await asyncio.sleep(0)
        answers = await self._answers("ListDevices", pb.ListDevicesRequest())
        if any(answer.devices for answer in answers):
            return _merged_devices(await _gathered(views.scan()), answers)
        return views

    async def pools(self, *, own_only: bool = False) -> list[pb.PoolView]:
        """List each pool once for each coordinator, since each has its own connections."""
        others = [] if own_only else await self.pools_of_peers()
        return [*self.local.pools(time.monotonic()), *others]

    async def pools_of_peers(self) -> list[pb.PoolView]:
        answers = await self._answers("ListPools", pb.ListPoolsRequest())
        return [view for answer in answers for view in answer.pools]

    async def leases(self, *, own_only: bool = False) -> list[pb.LeaseView]:
        views = await _gathered(self.local.leases())
        answers = await self._answers("ListLeases", pb.ListLeasesRequest(), own_only)
        views += (view for answer in answers for view in answer.leases)
        return sorted(views, key=lambda view: (view.agent, view.address, view.id))

    def report_for_peer(self) -> pb.ListProblemsResponse:
        """Tell another coordinator what it cannot work out from this one's listings."""
        problems = [problem.to_view() for problem in self._contributed()]
        return pb.ListProblemsResponse(problems=problems, first_seen=self._tracker.first_seen)

    def _contributed(self) -> list[Problem]:
        return [problem for source in self._sources for problem in _guarded(source)]

    def _history_problems(self) -> Iterator[Problem]:
        backlog, name, now = self._backlog, self._peers.name, time.monotonic()
        if backlog.dropped != self._dropped:
            self._dropped, self._dropped_at = backlog.dropped, now
        if now - self._dropped_at < _DROPS_WINDOW_S:
            message = f"coordinator {name} has lost {backlog.dropped} records of its history"
            yield kinds.HISTORY_BEHIND.problem(message, subject=name)
        elif not backlog.problem and (lag_s := backlog.lag_s) > _TOLERATED_LAG_S:
            message = f"coordinator {name} is {lag_s:.0f} s behind in writing its history"
            yield kinds.HISTORY_BEHIND.problem(message, subject=name)

    def _lost_peers(self) -> Iterator[Problem]:
        for name in self._peers.lost:
            problem = kinds.COORDINATOR_DOWN.problem(f"coordinator {name} has fallen silent", subject=name)
            # This is only a warning if the coordinator's agents have moved. Any that have not moved get their
            # own problem.
            yield replace(problem, severity=Severity.WARNING)

    async def _answers(self, method: str, request: object, own_only: bool = False) -> list[Any]:
        return (await self._ask_peers(method, request, own_only))[0]

    async def _ask_peers(
        self, method: str, request: object, own_only: bool
    ) -> tuple[list[Any], dict[str, str]]:
        if own_only:
            return [], {}
        return await self._peers.ask(
            lambda peer: getattr(FleetServiceStub(peer.channel), method)(request, metadata=peer.metadata)
        )


def _merged_devices(
    own: Iterable[pb.DeviceView], answers: Iterable[pb.ListDevicesResponse]
) -> list[pb.DeviceView]:
    """Join our devices and our peers'. Where two coordinators list a device, the connected one wins."""
    views = [*own, *(view for answer in answers for view in answer.devices)]
    views.sort(key=lambda view: (view.agent, view.info.address, view.state != DEVICE_STATE_OFFLINE))
    views = list({(view.agent, view.info.address): view for view in views}.values())
    number_devices(views)
    return views


async def _gathered(views: Iterable[T]) -> list[T]:
    """Collect views, giving way to jobs and shares at short intervals."""
    found: list[T] = []
    for view in views:
        found.append(view)
        if len(found) % _BATCH == 0:
            await asyncio.sleep(0)
    return found


def _guarded(find: Callable[..., Iterable[Problem]], *arguments: object) -> Sequence[Problem]:
    """Run a source or a rule. A bug in one feature must not hide the problems of the others."""
    try:
        return list(find(*arguments))
    except Exception:
        log.exception("a check for problems failed")
        return ()

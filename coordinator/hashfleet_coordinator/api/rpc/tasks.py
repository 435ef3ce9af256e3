"""TaskService: benches and tunes of the fleet's devices."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing

from hashfleet_coordinator.api.rpc.guard import ServicerContext, caller_is_peer, caller_name
from hashfleet_coordinator.benchmarks import results
from hashfleet_coordinator.benchmarks.orders import TUNED_KEYS, check_bench, check_measurement, check_tune
from hashfleet_coordinator.benchmarks.routing import Router, TaskFailed
from hashfleet_coordinator.config.live import RecordEvent
from hashfleet_coordinator.config.selectors import Selector, name_of
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError, DatabaseUnavailable
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_coordinator.queries.agent_logs import read_agent_log
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_kernels.registry import UnknownAlgorithm, choose
from hashfleet_proto.protocol import MOST_BENCHMARKS_LISTED
from hashfleet_proto.v1 import tasks_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.tasks_pb2_grpc import TaskServiceServicer

log = logging.getLogger(__name__)

OnProgress = Callable[[str], None]
DeviceJob = Callable[[DeviceView, OnProgress], Awaitable[pb.TaskReport]]

_MOST_UNSENT_PROGRESS = 1000
_STORE_ATTEMPTS = 12
_STORE_RETRY_S = 5


class _DeviceJobs:
    """Runs one job on several devices at once, whether or not anyone reads its reports."""

    def __init__(self, views: Sequence[DeviceView], job: DeviceJob) -> None:
        self._job = job
        self._progress: deque[pb.TaskReport] = deque(maxlen=_MOST_UNSENT_PROGRESS)
        self._last_reports: deque[pb.TaskReport] = deque()
        self._has_news = asyncio.Event()
        self.running = asyncio.gather(*map(self._run_on, views))
        self.running.add_done_callback(lambda _: self._has_news.set())

    async def reports(self) -> AsyncIterator[pb.TaskReport]:
        while (unsent := self._progress or self._last_reports) or not self.running.done():
            if unsent:
                yield unsent.popleft()
            else:
                self._has_news.clear()
                await self._has_news.wait()
        self.running.result()

    async def _run_on(self, view: DeviceView) -> None:
        def post(queue: deque[pb.TaskReport], report: pb.TaskReport) -> None:
            report.device = name_of(view)
            queue.append(report)
            self._has_news.set()

        try:
            last = await self._job(view, lambda text: post(self._progress, pb.TaskReport(progress=text)))
        except CoordinatorError as error:
            log.warning("%s could not be measured: %s", name_of(view), error)
            last = pb.TaskReport(failure=str(error))
        post(self._last_reports, last)


def _algorithm(name: str) -> str:
    try:
        return choose(name).algorithm.name if name else ""
    except UnknownAlgorithm as error:
        raise BadInput(str(error)) from None


class TaskService(TaskServiceServicer):
    def __init__(
        self,
        router: Router,
        queries: FleetQueries,
        steering: Steering,
        database: Database,
        record: RecordEvent,
        break_even: Callable[[DeviceView], float],
    ) -> None:
        self._router = router
        self._queries = queries
        self._steering = steering
        self._database = database
        self._record = record
        self._break_even = break_even
        # A bench outlives its caller, and would be garbage collected without this reference.
        self._benches: set[_DeviceJobs] = set()

    async def Bench(self, request: pb.BenchRequest, context: ServicerContext) -> AsyncIterator[pb.TaskReport]:
        check_bench(request.order)
        algorithm, actor = _algorithm(request.algorithm), caller_name()
        views = await self._select(request.selector)
        versions = {agent.name: agent.version for agent in await self._queries.agents()}

        async def bench(view: DeviceView, on_progress: OnProgress) -> pb.TaskReport:
            task = pb.Task(algorithm=algorithm or view.algorithm, bench=request.order)
            measurement = (await self._router.run(view, task, on_progress)).measurement
            check_measurement(measurement, task.algorithm)
            result = pb.Benchmark(
                agent=view.agent,
                address=view.info.address,
                model=view.info.model,
                driver=view.info.driver,
                version=versions.get(view.agent, ""),
                actor=actor,
                measurement=measurement,
            )
            await self._store(result)
            message = f"{name_of(view)} was measured on {task.algorithm}, as benchmark {result.id}"
            subject = {"agent": view.agent, "device": view.info.address, "actor": actor}
            self._record(EventRecord(time.time(), EventKind.MEASURED, message, **subject))
            return pb.TaskReport(benchmark=result)

        jobs = _DeviceJobs(views, bench)
        self._benches.add(jobs)
        jobs.running.add_done_callback(lambda _: self._benches.discard(jobs))
        async for report in jobs.reports():
            yield report

    async def Tune(self, request: pb.TuneRequest, context: ServicerContext) -> AsyncIterator[pb.TaskReport]:
        check_tune(request.order)
        if self._steering.live.snapshot.state.running_rollout:
            raise Conflict("a canary is running; wait for it, or end it with `coordinatorctl rollback`")
        actor = caller_name()

        async def tune(view: DeviceView, on_progress: OnProgress) -> pb.TaskReport:
            task = pb.Task(algorithm=view.algorithm, tune=request.order)
            if request.order.goal == pb.GOAL_PROFIT:
                task.tune.break_even_work_per_joule = self._break_even(view)
            result = pb.TuneResult(tuning=(await self._router.run(view, task, on_progress)).tuning)
            if not set(result.tuning.keys) <= set(request.order.keys or TUNED_KEYS):
                raise CoordinatorError("its agent tuned keys that were not asked for, so nothing was saved")
            if result.tuning.keys and not request.dry_run:
                result.revision = await self._save(view, result.tuning, request.order, actor)
            return pb.TaskReport(tuned=result)

        jobs = _DeviceJobs(await self._select(request.selector), tune)
        try:
            async for report in jobs.reports():
                yield report
        finally:
            jobs.running.cancel()
            await asyncio.gather(jobs.running, return_exceptions=True)

    async def ListBenchmarks(
        self, request: pb.ListBenchmarksRequest, context: ServicerContext
    ) -> pb.ListBenchmarksResponse:
        names = set(map(name_of, await self._select(request.selector))) if request.selector else None
        limit = min(request.limit or MOST_BENCHMARKS_LISTED, MOST_BENCHMARKS_LISTED)
        algorithm, ids = _algorithm(request.algorithm), set(request.ids)
        found = await self._database.read(lambda reader: results.newest(reader, names, algorithm, ids, limit))
        return pb.ListBenchmarksResponse(benchmarks=found)

    async def ReadAgentLog(self, request: pb.ReadAgentLogRequest, context: ServicerContext) -> pb.AgentLog:
        return await read_agent_log(self._router, await self._queries.agents(), request.agent)

    async def Relay(self, request: pb.RelayRequest, context: ServicerContext) -> AsyncIterator[pb.TaskUpdate]:
        if not caller_is_peer():
            raise BadInput("only a coordinator may relay a task; call Bench or Tune")
        try:
            async with aclosing(self._router.on_own_agent(request.agent, request.task)) as updates:
                async for update in updates:
                    yield update
        except TaskFailed as error:
            yield pb.TaskUpdate(failure=pb.TaskFailure(reason=str(error)))

    async def _select(self, selector: str) -> list[DeviceView]:
        return Selector.parse(selector).select(await self._queries.devices())

    async def _store(self, result: pb.Benchmark) -> None:
        """Store a result. It took minutes to measure, so a short database outage is waited out."""
        result.time.GetCurrentTime()
        result.time.ClearField("nanos")
        for attempts_left in reversed(range(_STORE_ATTEMPTS)):
            try:
                result.id = await self._database.run(lambda connection: results.store(connection, result))
                return
            except DatabaseUnavailable:
                if not attempts_left:
                    raise
                await asyncio.sleep(_STORE_RETRY_S)

    async def _save(self, view: DeviceView, tuning: pb.Tuning, order: pb.TuneOrder, actor: str) -> int:
        keys = {key: f"{value:g}" for key, value in sorted(tuning.keys.items())}
        source = f"tune for {pb.Goal.Name(order.goal).removeprefix('GOAL_').lower()}"
        try:
            saved = await self._steering.set_device_keys(name_of(view), keys, actor, source, view.algorithm)
        except CoordinatorError as error:
            found = ", ".join(map("=".join, keys.items()))
            raise CoordinatorError(
                f"its best settings are {found}, but they were not saved: {error}"
            ) from None
        return saved.revision

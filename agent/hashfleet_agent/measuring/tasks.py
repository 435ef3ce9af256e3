"""Runs the measurements that a coordinator requests from this agent."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.locks import HostSignal, try_bench_lock
from hashfleet_agent.link.outbox import Outbox, clipped
from hashfleet_agent.measuring.crash_log import CrashLog
from hashfleet_agent.measuring.process import Crashed
from hashfleet_agent.measuring.session import BenchSession
from hashfleet_agent.measuring.tuning import Tune
from hashfleet_agent.measuring.windows import combined
from hashfleet_agent.supervision.supervisor import DeviceSupervisor
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.device_pb2 import DeviceInfo
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement, Task, TaskFailure, TaskUpdate

log = logging.getLogger(__name__)

Report = Callable[[str], None]


class _SharedBenchLock:
    """The host's bench lock, shared among this agent's running tasks."""

    def __init__(self) -> None:
        self._lock: HostSignal | None = None
        self._holders = 0

    @asynccontextmanager
    async def held(self, report: Report) -> AsyncIterator[None]:
        if not self._try():
            report("waiting for another bench on this host")
        while not self._try():
            await asyncio.sleep(random.uniform(0.1, 0.4))
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if self._lock and not self._holders:
                self._lock.close()
                self._lock = None

    def _try(self) -> bool:
        self._lock = self._lock or try_bench_lock()
        return self._lock is not None


class Tasks:
    """Runs the benches and tunes that a coordinator sends, one at a time on each device."""

    def __init__(
        self,
        supervisors: Mapping[str, DeviceSupervisor],
        describe: Callable[[], Iterable[DeviceInfo]],
        outbox: Outbox,
        state_dir: Path,
    ) -> None:
        self._supervisors = supervisors
        self._describe = describe
        self._outbox = outbox
        self._state_dir = state_dir
        self._bench_lock = _SharedBenchLock()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._busy: set[str] = set()

    def receive(self, task: Task) -> None:
        if task.cancel:
            self._cancel(task.id)
        elif task.id not in self._running:
            self._running[task.id] = running = asyncio.create_task(self._attend(task))
            running.add_done_callback(lambda _: self._running.pop(task.id))

    def cancel_all(self) -> None:
        for task_id in self._running:
            self._cancel(task_id)

    async def stop(self) -> None:
        self.cancel_all()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _cancel(self, task_id: str) -> None:
        # A second cancellation would interrupt the task's clean-up.
        if (running := self._running.get(task_id)) and not running.cancelling():
            running.cancel()

    async def _attend(self, task: Task) -> None:
        try:
            update = await self._run(task)
        except AgentError as error:
            log.warning("%s: it could not be measured: %s", task.address, error)
            update = TaskUpdate(
                failure=TaskFailure(reason=clipped(str(error)), crashed=isinstance(error, Crashed))
            )
        except Exception:
            log.exception("%s: its measurement failed", task.address)
            update = TaskUpdate(failure=TaskFailure(reason="the agent met a fault of its own; see its log"))
        update.id = task.id
        self._outbox.add_task_update(update)

    async def _run(self, task: Task) -> TaskUpdate:
        kind = task.WhichOneof("order")
        if not kind or task.algorithm not in ALGORITHMS:
            raise AgentError("its agent does not know this task or its algorithm; upgrade the agent")
        if task.address not in self._supervisors:
            raise AgentError("its agent does not have it any more")

        def report(progress: str) -> None:
            self._outbox.add_task_update(TaskUpdate(id=task.id, progress=clipped(progress)))

        async with self._session(task, f"running a {kind}", report) as session:
            if task.HasField("bench"):
                return TaskUpdate(measurement=await _bench(session, task.bench, report))
            info = next(each for each in self._describe() if each.address == task.address)
            crash_log = CrashLog(self._state_dir, info, task.algorithm)
            return TaskUpdate(tuning=await Tune(task.tune, session, info.tunable, crash_log, report).run())

    @asynccontextmanager
    async def _session(self, task: Task, reason: str, report: Report) -> AsyncIterator[BenchSession]:
        if task.address in self._busy:
            raise AgentError("it is being measured already; wait for that bench or tune to end")
        self._busy.add(task.address)
        supervisor = self._supervisors[task.address]
        try:
            async with self._bench_lock.held(report), supervisor.measuring(reason):
                log.info("%s: %s", task.address, reason)
                session = BenchSession(supervisor, ALGORITHMS[task.algorithm])
                try:
                    yield session
                finally:
                    await session.process.close()
        finally:
            self._busy.remove(task.address)


async def _bench(session: BenchSession, order: BenchOrder, report: Report) -> Measurement:
    timer = await session.set_up({}, order)
    windows = []
    for number in range(1, order.windows + 1):
        report(f"window {number} of {order.windows}")
        windows.append(await session.window(timer))
    return combined(windows)

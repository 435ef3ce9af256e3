"""A device's worker: starting it, listening to it, and replacing it when it fails."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.link.outbox import Outbox, clipped
from hashfleet_agent.measuring.race import with_winner
from hashfleet_agent.options import AgentOptions
from hashfleet_agent.supervision.fallbacks import FallbackChain, KernelRequest
from hashfleet_agent.supervision.process import WorkerProcess
from hashfleet_agent.supervision.racing import RaceScheduler
from hashfleet_agent.supervision.restarts import FallbackTimer, RestartPolicy
from hashfleet_agent.supervision.tallies import PendingTallies, RateMeter
from hashfleet_agent.worker.messages import Failure, FromWorker, Lease, Orders, Progress, Ready, VerifiedHit
from hashfleet_proto.protocol import MAX_WORKER_LOG_LINES
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.device_pb2 import Race

log = logging.getLogger(__name__)

_LAUNCHES_BEFORE_HANG = 10


@dataclass(slots=True)
class Worker:
    """The supervisor's record of one worker process."""

    process: WorkerProcess
    started_at: float
    # The race whose winner it was given.
    race: Race
    ready: Ready | None = None
    speed: RateMeter | None = None
    orders: Orders | None = None
    progress: Progress | None = None
    failure: Failure | None = None
    silent_s: float = 0.0
    is_hung: bool = False
    is_dismissed: bool = False


class WorkerSlot:
    """Holds at most one worker for a device, or the race that comes before a worker."""

    def __init__(
        self,
        device: DiscoveredDevice,
        options: AgentOptions,
        outbox: Outbox,
        on_change: Callable[[], None],
        on_failure: Callable[[], None],
    ) -> None:
        self.device = device
        self.worker: Worker | None = None
        self.fallbacks: FallbackChain | None = None
        self.restart_policy = RestartPolicy(options.timeouts)
        self.racing = RaceScheduler(options.timeouts.race_delay_s, on_change)
        self.tallies = PendingTallies()
        self.log: deque[str] = deque(maxlen=MAX_WORKER_LOG_LINES)
        self.last_error = ""
        # Why the last worker failed to load. Cleared when a worker loads or the configuration changes.
        self.load_error = ""
        # The number of failed workers since the counter was last reset.
        self.restarts = 0
        self._fallback_timer = FallbackTimer(options.timeouts)
        self._skipped_runtimes = 0
        self._options = options
        self._outbox = outbox
        self._on_change = on_change
        self._on_failure = on_failure

    @property
    def ready(self) -> Ready | None:
        """Return the worker's Ready message, or None if no worker is loaded or it is being stopped."""
        return self.worker.ready if self.worker and not self.worker.is_dismissed else None

    @property
    def pids(self) -> list[int]:
        """The processes that this slot has on the device."""
        return [pid for pid in (self.worker and self.worker.process.pid, self.racing.pid) if pid]

    def ask_for(self, request: KernelRequest, now: float) -> None:
        if self.fallbacks and self.fallbacks.request == request:
            return
        if self.fallbacks and self.fallbacks.request.algorithm != request.algorithm:
            self.racing.postpone(now)
        self.fallbacks, self.load_error = FallbackChain(request), ""
        self._skipped_runtimes = 0
        if not self.restart_policy.is_quarantined:
            self.restart_policy.clear()
        if self.worker and self.worker.process.config != self.fallbacks.current:
            self.dismiss()

    def fill(self, now: float) -> None:
        """Start a worker, or the race that it needs first, unless one is running or it is too soon."""
        if self.worker or self.racing.task or not self.fallbacks or self.restart_policy.is_waiting(now):
            return
        race = self.racing.result(self.device, config := self.fallbacks.current)
        if self.racing.is_due(config, now):
            self.racing.start(self.device, config)
            return
        config = replace(with_winner(config, race), skipped_runtimes=self._skipped_runtimes)
        process = WorkerProcess(
            self.device, config, self._options.launch_log, self._receive, self._note_output
        )
        self.worker = Worker(process, now, race)
        process.started.add_done_callback(lambda _: self._on_change())
        process.ended.add_done_callback(self._note_end)

    def dismiss(self) -> None:
        """End the worker or the race. This is no failure."""
        self.racing.cancel()
        if worker := self.worker:
            worker.is_dismissed = True
            if worker.ready:
                worker.process.stop()
            else:
                worker.process.kill()

    def restart(self) -> None:
        """Forget every failure, and have the next worker start from the first choice of backend and knobs."""
        self.dismiss()
        self.restart_policy.clear()
        self.fallbacks = None

    async def emptied(self) -> None:
        if ending := self.worker.process.ended if self.worker else self.racing.task:
            await asyncio.wait([ending])

    def order(self, orders: Orders) -> None:
        if self.worker and self.ready and orders != self.worker.orders:
            self.worker.orders = orders
            self.worker.process.send(orders)

    def grant(self, worker_id: int, lease: Lease) -> None:
        if self.worker and self.ready and self.worker.process.id == worker_id:
            self.worker.process.send(lease)

    def watch(self, elapsed_s: float) -> None:
        """Kill a worker that has been silent for too long, and replace one that could do better."""
        if not (worker := self.worker) or worker.is_dismissed:
            return
        timeouts = self._options.timeouts
        limit_s = timeouts.loading_s
        if worker.ready and worker.orders:
            launch_ms = worker.orders.launch_ms or worker.ready.default_launch_ms
            limit_s = timeouts.hang_s + _LAUNCHES_BEFORE_HANG * max(worker.ready.launch_s, launch_ms / 1000)
        worker.silent_s += elapsed_s
        if worker.silent_s > limit_s:
            worker.is_hung = True
            worker.process.kill()
        elif worker.progress and worker.progress.is_mining:
            self._look_for_better(worker, time.monotonic())

    def _look_for_better(self, worker: Worker, now: float) -> None:
        if not self.fallbacks:
            return
        if worker.ready and worker.speed:
            rate = worker.speed.positions_per_s * self.fallbacks.request.algorithm.work_per_position
            self.racing.note_rate(self.device, worker.process.config, worker.ready.knobs, rate)
        if self._fallback_timer.is_due(now, is_on_fallback=self.fallbacks.is_on_fallback):
            log.info("%s: trying its first choice of backend and knobs again", self.device.address)
            self.fallbacks.start_over()
            self.dismiss()
        elif self.racing.is_due(worker.process.config, now):
            self.dismiss()

    def _receive(self, message: FromWorker) -> None:
        worker = self.worker
        assert worker
        worker.silent_s = 0.0
        match message:
            case VerifiedHit():
                self._outbox.add_hit(self.device.address, message)
                return
            case Progress():
                assert worker.speed
                earlier, worker.progress = worker.progress, message
                worker.speed.add(message)
                self.tallies.add(worker.process.config.algorithm, message.tally)
                # Counts wait for the next report, and most messages hold nothing else.
                if earlier and earlier.state == message.state:
                    return
            case Ready():
                worker.ready, worker.speed, self.load_error = message, RateMeter(message.rate), ""
                config = worker.process.config
                log.info("%s: ready for %s on %s", self.device.address, config.algorithm, config.backend)
            case Failure():
                worker.failure = message
                # A process with a broken driver may never finish exiting.
                worker.process.stop()
        self._on_change()

    def _note_output(self, line: str) -> None:
        log.debug("%s: worker: %s", self.device.address, line)
        self.log.append(clipped(line))

    def _note_end(self, ended: "asyncio.Task[str]") -> None:
        worker, self.worker = self.worker, None
        assert worker
        if ended.cancelled():
            return
        ending = ended.result()
        if not worker.is_dismissed:
            self._note_failure(worker, ending)
        self._on_change()

    def _note_failure(self, worker: Worker, ending: str) -> None:
        assert self.fallbacks
        failure, address = worker.failure, self.device.address
        self.last_error = f"its worker {ending}"
        if failure:
            self.last_error = failure.reason + (
                "" if failure.is_fault else "; it waits for memory to be freed"
            )
        elif worker.is_hung:
            self.last_error = f"its worker was silent for {worker.silent_s:.0f} s and was killed"
        is_fault = not failure or failure.is_fault
        now = time.monotonic()
        if not worker.ready:
            if address == CPU and not failure and worker.process.has_crashed:
                log.warning("%s: %s; trying another way to run the CPU", address, self.last_error)
                self._skipped_runtimes += 1
                return
            self._skipped_runtimes = 0
            if failure and is_fault and self.fallbacks.fall_back(failure.reason):
                log.warning("%s: %s; trying other knobs or another backend", address, failure.reason)
                self.racing.postpone(now)
                return
            self.load_error = self.last_error
        wait_s = self.restart_policy.note_failure(now, lasted_s=now - worker.started_at, is_fault=is_fault)
        log.warning("%s: %s; trying again in %.0f s", address, self.last_error, wait_s)
        if is_fault:
            self.restarts += 1
            self._announce_fault(worker, wait_s)
            self._on_failure()

    def _announce_fault(self, worker: Worker, wait_s: float) -> None:
        kind = DeviceEvent.KIND_WORKER_HUNG if worker.is_hung else DeviceEvent.KIND_WORKER_CRASHED
        self._outbox.add_event(self.device.address, kind, self.last_error)
        if self.restart_policy.is_quarantined:
            message = f"it keeps failing, and is tried again in {wait_s:.0f} s or on `coordinatorctl restart`"
            self._outbox.add_event(self.device.address, DeviceEvent.KIND_QUARANTINED, message)

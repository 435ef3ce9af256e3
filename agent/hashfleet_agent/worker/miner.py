"""A worker's launch loop: it keeps the device busy, checks its hits on the CPU, and reports to the agent."""

import time
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from hashfleet_agent.children import ParentChannel, Stop
from hashfleet_agent.worker.health import Health
from hashfleet_agent.worker.leases import LaunchLog, LeaseCursor
from hashfleet_agent.worker.messages import Lease, Orders, Progress, TargetedJob, ToWorker, VerifiedHit
from hashfleet_agent.worker.meter import Meter
from hashfleet_agent.worker.pacing import Pacer
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.search.hits import CheckedHit, Outcome, check_hits, repeats_on_device
from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS, Finished, Pipeline, Range
from hashfleet_kernels.search.plan import Searcher
from hashfleet_kernels.work import Work

# Counts are sent this often, and a change of state at once. Each message wakes the agent.
PROGRESS_INTERVAL_S = 1.0

_rolled = lru_cache(maxsize=1)(Work.rolled)


class _Tag(NamedTuple):
    stream: int
    targeted: TargetedJob
    # All leases up to this id were fully launched before this launch.
    finished_lease: int


class Miner:
    def __init__(
        self,
        algorithm: Algorithm,
        searcher: Searcher,
        channel: ParentChannel,
        launch_log: LaunchLog | None,
        default_launch_ms: float = DEFAULT_LAUNCH_MS,
    ) -> None:
        self._algorithm = algorithm
        self._searcher = searcher
        self._channel = channel
        self._launch_log = launch_log
        self._pipeline: Pipeline[_Tag] = Pipeline(algorithm, searcher)
        # A share that waited for the end of a long launch could go stale.
        self._pipeline.ends_at_hit = True
        self._orders = Orders(0, None, None, 100)
        self._cursor = LeaseCursor(algorithm.nonces_per_extranonce)
        self._health = Health(algorithm.work_per_position)
        self._meter = Meter()
        self._pacer = Pacer(default_launch_ms)
        self._unchecked: deque[Finished[_Tag]] = deque()
        self._finished_lease = 0
        self._is_stopping = False
        self._reported = (0, 0, False)
        self._reported_at, self._reported_host_s = time.monotonic(), time.thread_time()
        channel.on_message = self._stop_outdated_launches
        channel.on_silence = self._pipeline.abandon
        if launch_log:
            self._pipeline.before_launch = lambda it: launch_log.begin(
                it.tag.targeted.job, it.first, it.count
            )

    def run(self) -> None:
        """Mine until told to stop. Raises DeviceError when the device fails or is unhealthy."""
        try:
            while not self._is_stopping:
                self._turn()
            self._pipeline.abandon()
            self._drain()
            self._check_finished()
        finally:
            self._report()

    def _turn(self) -> None:
        """Run once for each launch. The usual turn has no hit and no message, and does very little."""
        is_early = self._fill()
        # Check hits only after queueing the next launches, so that the device stays busy.
        self._check_finished()
        if self._pipeline.is_idle:
            self._finished_lease = self._cursor.finished
            self._report_if_due()
            self._obey(self._channel.receive(self._idle_s()))
        elif is_early:
            self._report_if_due()
            self._obey(self._channel.receive(self._pipeline.spare_s))
        else:
            self._report_if_due()
            self._finish_launch()
        self._obey_waiting_messages()

    def _obey_waiting_messages(self) -> None:
        while self._channel.has_message:
            self._obey(self._channel.receive())

    def _obey(self, message: ToWorker | None) -> None:
        match message:
            case Orders():
                self._follow(message)
            case Lease():
                self._cursor.add(message)
            case Stop():
                self._is_stopping = True

    def _follow(self, orders: Orders) -> None:
        earlier, self._orders, now = self._orders, orders, time.monotonic()
        if orders.stream != earlier.stream:
            self._cursor = LeaseCursor(self._algorithm.nonces_per_extranonce)
            self._finished_lease = 0
        job = orders.targeted.job if orders.targeted else None
        if job and earlier.targeted and job.key != earlier.targeted.job.key:
            self._pacer.note_new_job(now)
        self._meter.note_job(job, now)
        # Stop outdated launches again. The reading thread may have missed one that was just being submitted.
        self._stop_outdated_launches(orders)

    def _stop_outdated_launches(self, message: ToWorker) -> None:
        """Stop the launches of any job but the one that `message` orders. Any thread may call this."""
        if not isinstance(message, Orders):
            return
        if message.targeted is None:
            self._pipeline.abandon()
            return
        job = message.targeted.job
        self._pipeline.abandon(lambda tag: job.voids(tag.targeted.job))
        self._pipeline.cut_short(lambda tag: tag.targeted.job.key != job.key)

    def _next_range(self, now: float) -> Range[_Tag] | None:
        targeted = self._orders.targeted
        # The agent watches the card's heat, so nothing is launched while it is silent.
        if targeted is None or now >= targeted.job.expires_at or self._channel.is_parent_silent:
            return None
        if not (positions := self._cursor.offer(targeted.job.space)):
            return None
        work = _rolled(targeted.job.work, int(now - targeted.job.arrived_at))
        tag = _Tag(self._orders.stream, targeted, self._cursor.finished)
        return Range(work, *positions, targeted.target, tag)

    def _fill(self) -> bool:
        """Submit the launches that are due. Return True if one is held back because it is too early."""
        now, orders = time.monotonic(), self._orders
        if self._pacer.rest_s(orders.duty_cycle_percent, now):
            return False
        self._pipeline.launch_ms = self._pacer.launch_ms(orders.launch_ms, orders.duty_cycle_percent, now)
        while self._pipeline.has_room and (offered := self._next_range(now)):
            if self._pipeline.spare_s:
                return True
            self._meter.note_mining(now)
            taken = self._pipeline.submit(offered)
            self._cursor.advance(taken.count)
            if self._launch_log:
                self._launch_log.correct_newest(taken.count)
        if self._pipeline.is_idle:
            self._meter.note_idle()
        return False

    def _idle_s(self) -> float:
        if not self._meter.is_mining:
            return PROGRESS_INTERVAL_S
        return min(self._pacer.rest_s(self._orders.duty_cycle_percent, time.monotonic()), PROGRESS_INTERVAL_S)

    def _finish_launch(self) -> None:
        finished = self._pipeline.wait()
        now, result = time.monotonic(), finished.result
        # The meter must know of a job that came during this launch, to count the work that it superseded.
        self._obey_waiting_messages()
        self._meter.note_launch(finished.range.tag.targeted.job, result, now, finished.stopping_s)
        self._pacer.note_launch(finished.totals.elapsed_s, now)
        self._health.note_launch(result.positions_done, result.work_done)
        if self._launch_log:
            self._launch_log.end_oldest(result.positions_done)
        self._unchecked.append(finished)

    def _drain(self) -> None:
        while not self._pipeline.is_idle:
            self._finish_launch()

    def _check_finished(self) -> None:
        while self._unchecked:
            finished = self._unchecked.popleft()
            searched = finished.range
            if hits := finished.result.hits:
                for checked in check_hits(self._algorithm, searched.work, searched.target, hits):
                    self._judge(searched, checked)
                    self._require_health()
            # Report a lease as finished only after its last hit has been sent.
            if searched.tag.stream == self._orders.stream:
                self._finished_lease = max(self._finished_lease, searched.tag.finished_lease)
        self._require_health()

    def _require_health(self) -> None:
        if self._health.fault:
            raise DeviceError(self._health.fault)

    def _judge(self, searched: Range[_Tag], checked: CheckedHit) -> None:
        if checked.outcome is Outcome.GOOD:
            self._health.note_good_hit()
            self._channel.send(_verified_hit(searched, checked))
        elif checked.outcome is Outcome.MISMATCH:
            self._drain()
            repeats = repeats_on_device(self._searcher, searched.work, searched.target, checked.hit)
            if self._health.excuse_mismatch(repeats=repeats):
                self._meter.tally.approximate_results += 1
            else:
                self._meter.tally.wrong_results += 1

    def _state(self) -> tuple[int, int, bool]:
        return self._orders.stream, self._finished_lease, self._meter.is_mining

    def _report_if_due(self) -> None:
        if self._state() != self._reported or time.monotonic() - self._reported_at >= PROGRESS_INTERVAL_S:
            self._report()

    def _report(self) -> None:
        host_s = time.thread_time()
        self._reported = self._state()
        self._channel.send(Progress(*self._reported, self._meter.take(), host_s - self._reported_host_s))
        self._reported_at, self._reported_host_s = time.monotonic(), host_s


def _verified_hit(searched: Range[_Tag], checked: CheckedHit) -> VerifiedHit:
    assert checked.pow_hash is not None
    work, header = searched.work, checked.proof.header
    return VerifiedHit(
        stream=searched.tag.stream,
        targeted=searched.tag.targeted,
        extranonce=work.extranonce.read(header),
        nonce=checked.hit.nonce,
        time=work.time.read(header),
        solution=checked.hit.solution,
        pow_hash=checked.pow_hash,
    )

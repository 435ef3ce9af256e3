"""The launch loop."""

import time
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from hashfleet_agent.worker.health import Health
from hashfleet_agent.worker.launch_log import LaunchLog
from hashfleet_agent.worker.leases import LeaseCursor
from hashfleet_agent.worker.mailbox import Mailbox
from hashfleet_agent.worker.messages import Lease, Orders, Progress, Stop, TargetedJob, ToWorker, VerifiedHit
from hashfleet_agent.worker.meter import Meter
from hashfleet_agent.worker.pacing import Pacer
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.search.hits import CheckedHit, Outcome, check_hits, repeats_on_device
from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS, Finished, Pipeline, Range
from hashfleet_kernels.search.plan import Searcher
from hashfleet_kernels.work import Work

PROGRESS_INTERVAL_S = 0.5

_rolled = lru_cache(maxsize=1)(Work.rolled)


class _Tag(NamedTuple):
    stream: int
    targeted: TargetedJob
    # Leases up to this id had been wholly launched before this launch was.
    finished_lease: int


class Miner:
    def __init__(
        self, algorithm: Algorithm, searcher: Searcher, mailbox: Mailbox, launch_log: LaunchLog | None
    ) -> None:
        self._algorithm = algorithm
        self._searcher = searcher
        self._mailbox = mailbox
        self._launch_log = launch_log
        self._pipeline: Pipeline[_Tag] = Pipeline(algorithm, searcher)
        self._orders = Orders(0, None, DEFAULT_LAUNCH_MS, 100)
        self._cursor = LeaseCursor(algorithm.nonces_per_extranonce)
        self._health = Health(algorithm.work_per_position)
        self._meter = Meter()
        self._pacer = Pacer()
        self._unchecked: deque[Finished[_Tag]] = deque()
        self._finished_lease = 0
        self._is_stopping = False
        self._reported = (0, 0, False)
        self._reported_at, self._reported_host_s = time.monotonic(), time.thread_time()
        mailbox.on_orders = self._abandon_worthless
        if launch_log:
            self._pipeline.before_launch = lambda it: launch_log.append(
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
        """Runs once a launch, so the usual turn, with no hit and no mail, does next to nothing."""
        self._fill()
        # Hits are checked only now, when the device has its next launches to be busy with.
        self._check_finished()
        if self._pipeline.is_idle:
            self._finished_lease = self._cursor.finished
            self._report_if_due()
            self._obey(self._mailbox.next_within(self._idle_s()))
        else:
            self._report_if_due()
            self._finish_launch()
        while self._mailbox.has_mail:
            self._obey(self._mailbox.next())

    def _obey(self, message: ToWorker | None) -> None:
        match message:
            case Orders():
                if message.stream != self._orders.stream:
                    self._cursor = LeaseCursor(self._algorithm.nonces_per_extranonce)
                    self._finished_lease = 0
                self._orders = message
                self._pipeline.launch_ms = message.launch_ms
                self._meter.note_job(message.targeted.job if message.targeted else None, time.monotonic())
                # Again, for a launch that was being submitted as the orders arrived.
                self._abandon_worthless(message)
            case Lease():
                self._cursor.add(message)
            case Stop():
                self._is_stopping = True

    def _abandon_worthless(self, orders: Orders) -> None:
        self._pipeline.abandon(
            lambda tag: orders.targeted is None or orders.targeted.job.voids(tag.targeted.job)
        )

    def _next_range(self, now: float) -> Range[_Tag] | None:
        targeted = self._orders.targeted
        if (
            targeted is None
            or now >= targeted.job.expires_at
            or not (positions := self._cursor.offer(targeted.job.space))
        ):
            return None
        work = _rolled(targeted.job.work, int(now - targeted.job.arrived_at))
        return Range(
            work, *positions, targeted.target, _Tag(self._orders.stream, targeted, self._cursor.finished)
        )

    def _fill(self) -> None:
        now = time.monotonic()
        if self._pacer.rest_s(self._orders.duty_cycle_percent, now):
            return
        while self._pipeline.has_room and (offered := self._next_range(now)):
            self._meter.note_mining(now)
            taken = self._pipeline.submit(offered)
            self._cursor.advance(taken.count)
            if self._launch_log:
                self._launch_log.correct_count(taken.count)
        if self._pipeline.is_idle:
            self._meter.note_idle()

    def _idle_s(self) -> float:
        if not self._meter.is_mining:
            return PROGRESS_INTERVAL_S
        return min(self._pacer.rest_s(self._orders.duty_cycle_percent, time.monotonic()), PROGRESS_INTERVAL_S)

    def _finish_launch(self) -> None:
        finished = self._pipeline.wait()
        now, result = time.monotonic(), finished.result
        self._meter.note_launch(finished.range.tag.targeted.job, result, now)
        self._pacer.note_launch(finished.totals.elapsed_s, now)
        self._health.note_launch(result.positions_done, result.work_done)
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
            # A lease is called finished only after its last hit has been sent.
            if searched.tag.stream == self._orders.stream:
                self._finished_lease = max(self._finished_lease, searched.tag.finished_lease)
        self._require_health()

    def _require_health(self) -> None:
        if self._health.fault:
            raise DeviceError(self._health.fault)

    def _judge(self, searched: Range[_Tag], checked: CheckedHit) -> None:
        if checked.outcome is Outcome.GOOD:
            self._health.note_good_hit()
            self._mailbox.send(_found(searched, checked))
        elif checked.outcome is Outcome.MISMATCH:
            self._drain()
            repeats = repeats_on_device(self._searcher, searched.work, searched.target, checked.hit)
            if self._health.excuse_mismatch(repeats=repeats):
                self._meter.tally.approximate_results += 1
            else:
                self._meter.tally.wrong_results += 1

    def _standing(self) -> tuple[int, int, bool]:
        return self._orders.stream, self._finished_lease, self._meter.is_mining

    def _report_if_due(self) -> None:
        if self._standing() != self._reported or time.monotonic() - self._reported_at >= PROGRESS_INTERVAL_S:
            self._report()

    def _report(self) -> None:
        host_s = time.thread_time()
        self._reported = self._standing()
        self._mailbox.send(Progress(*self._reported, self._meter.take(), host_s - self._reported_host_s))
        self._reported_at, self._reported_host_s = time.monotonic(), host_s


def _found(searched: Range[_Tag], checked: CheckedHit) -> VerifiedHit:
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

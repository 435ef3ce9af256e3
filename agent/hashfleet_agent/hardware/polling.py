"""A polling thread for each card.

A driver call that hangs then blocks neither the event loop nor another card.
"""

import logging
import threading
import time
from collections.abc import Callable, Set

from hashfleet_agent.hardware.monitor import CardMonitor
from hashfleet_agent.hardware.report import CardReport, Permit
from hashfleet_agent.hardware.restoring import restore_and_log
from hashfleet_proto.v1.settings_pb2 import Settings

log = logging.getLogger(__name__)


class Poller:
    """Polls one card until it is stopped, and then puts the card's settings back.

    Other threads may replace `monitor`, `settings` and `workers`, but must never change them in place.
    """

    def __init__(
        self, monitor: CardMonitor, interval_s: float, deliver: Callable[[CardReport], None]
    ) -> None:
        self.monitor = monitor
        self.settings: Settings | None = None
        self.workers: Set[int] = frozenset()
        # When the current poll began. None between polls.
        self.busy_since: float | None = None
        self._interval_s, self._deliver = interval_s, deliver
        self._wake = threading.Event()
        self._stopping = False
        self.thread = threading.Thread(
            target=self._run, name=f"card {monitor.card.info.address}", daemon=True
        )

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        """Ask the thread to put the card's settings back and end."""
        self._stopping = True
        self.wake()

    def _run(self) -> None:
        try:
            while not self._stopping:
                self.busy_since = time.monotonic()
                report = self._poll(self.busy_since)
                self.busy_since = None
                if not self._stopping:
                    self._deliver(report)
                self._wake.wait(self._interval_s)
                self._wake.clear()
        finally:
            restore_and_log(self.monitor.card.info.address, self.monitor.tuner)

    def _poll(self, now: float) -> CardReport:
        settings = self.settings
        try:
            return self.monitor.step(settings, lambda: self.workers, now)
        except Exception as error:
            # A card whose heat is not watched must not mine. The thread goes on, and tries again.
            log.debug("polling %s failed", self.monitor.card.info.address, exc_info=True)
            return CardReport(settings, Permit.lost(f"the card cannot be watched: {error!r}"))

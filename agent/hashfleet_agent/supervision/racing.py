"""When one of an agent's devices races. The race itself is in measuring/race.py."""

import asyncio
import logging
import time
from collections.abc import Callable

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.measuring.process import MeasuringProcess
from hashfleet_agent.measuring.race import DOUBTFUL_RESULT_S, RaceRecord, is_outrun, needs_running, run_race
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.knobs import KnobValues
from hashfleet_proto.v1.device_pb2 import Race

log = logging.getLogger(__name__)


class RaceScheduler:
    """Races a device before its first worker starts, some time after a failover, or to settle a doubt."""

    def __init__(self, delay_s: float, on_change: Callable[[], None]) -> None:
        # The race that is running, and the id of its measuring process.
        self.task: asyncio.Task[None] | None = None
        self.pid: int | None = None
        self._delay_s = delay_s
        self._on_change = on_change
        self._not_before = 0.0
        # The races that have been run or read, by algorithm and backend.
        self._known: dict[tuple[str, str], Race] = {}
        # When each may be run again. This holds even if its record cannot be written.
        self._again_at: dict[tuple[str, str], float] = {}

    def postpone(self, now: float) -> None:
        """Note a failover, which must not wait for a race."""
        self._not_before = now + self._delay_s
        self.cancel()

    def result(self, device: DiscoveredDevice, config: KernelConfig) -> Race:
        """Return the race of this kernel. It has no entries if none has been run."""
        key = (config.algorithm, config.backend)
        if key not in self._known and (race := RaceRecord(device, config).read()).is_finished:
            self._known[key] = race
        return self._known.get(key, Race())

    def is_due(self, config: KernelConfig, now: float) -> bool:
        """Return whether a race should start now. This is false if the kernel has a final result."""
        key = (config.algorithm, config.backend)
        if now < max(self._not_before, self._again_at.get(key, 0.0)):
            return False
        race = self._known.get(key)
        return race is None or (race.is_finished and needs_running(race))

    def note_rate(
        self, device: DiscoveredDevice, config: KernelConfig, knobs: KnobValues, rate: float
    ) -> None:
        """Doubt a race whose winner mines far faster than it raced.

        Other work that lasts through a whole race slows every timing alike, so the race cannot notice it.
        """
        key = (config.algorithm, config.backend)
        race = self._known.get(key, Race())
        if race.doubt or not is_outrun(race, knobs, rate):
            return
        record = RaceRecord(device, config)
        # An identical card may have raced since, and its result must not be overwritten.
        is_stored = record.read() == race
        race.doubt = "the card was much slower during the race than it is now"
        if is_stored:
            record.write(race)

    def start(self, device: DiscoveredDevice, config: KernelConfig) -> None:
        self.task = asyncio.create_task(self._race(device, config))
        self.task.add_done_callback(self._note_end)

    def cancel(self) -> None:
        # A second cancellation would interrupt the race's clean-up.
        if self.task and not self.task.cancelling():
            self.task.cancel()

    async def _race(self, device: DiscoveredDevice, config: KernelConfig) -> None:
        process = MeasuringProcess(device, self._note_pid)
        race = Race()
        try:
            race = await run_race(process, config)
        except Exception:
            log.exception("%s: its race failed, so it mines with the default knobs", device.address)
        finally:
            await process.close()
        key = (config.algorithm, config.backend)
        self._known[key], self._again_at[key] = race, time.monotonic() + DOUBTFUL_RESULT_S

    def _note_pid(self, pid: int | None) -> None:
        self.pid = pid
        self._on_change()

    def _note_end(self, _: object) -> None:
        self.task = None
        self._on_change()

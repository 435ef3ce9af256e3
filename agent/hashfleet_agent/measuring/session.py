"""A bench session, which takes one of an agent's devices out of mining to measure it."""

import asyncio
import time
from dataclasses import replace

from google.protobuf.json_format import ParseDict

from hashfleet_agent.errors import AgentError
from hashfleet_agent.measuring.process import Crashed, MeasuringError, MeasuringProcess
from hashfleet_agent.measuring.race import RaceRecord, with_winner
from hashfleet_agent.measuring.runner import Load
from hashfleet_agent.measuring.search import Changes
from hashfleet_agent.measuring.windows import Timer
from hashfleet_agent.supervision.fallbacks import FallbackChain, KernelRequest
from hashfleet_agent.supervision.supervisor import DeviceSupervisor
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_proto.protocol import KNOB_PREFIX, LAUNCH_KEY
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_COOLING, DEVICE_STATE_STARTING, Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

_POLL_S = 0.05
# The long wait is for a card that is starting or cooling. The short wait is for any other obstacle.
_LONG_WAIT_S = 600
_SHORT_WAIT_S = 3


class BenchSession:
    """Applies trial settings to a device and times it, under the same heat limits and holds as a worker.

    A MeasuringError blames the settings that were tried. Any other AgentError means that the card is not
    available.
    """

    def __init__(self, supervisor: DeviceSupervisor, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.settings = supervisor.settings or Settings()
        self.process = MeasuringProcess(supervisor.slot.device, self._note_pid)
        self._supervisor = supervisor
        self._hardware = supervisor.hardware
        self._trial = Settings()
        self._pids: tuple[int, ...] = ()
        slot = supervisor.slot
        request = KernelRequest(
            algorithm, self.settings.backend, dict(self.settings.knobs), slot.device.backends
        )
        # Measure what the worker runs, which may be a fallback from what was asked for.
        is_mined = slot.fallbacks and slot.fallbacks.request == request
        config = (slot.fallbacks if slot.fallbacks and is_mined else FallbackChain(request)).current
        self.race = slot.racing.result(slot.device, config)
        # These are read apart from the result, because a race that never finished can have crashes too.
        self.race_crashes = [
            dict(it.candidate) for it in RaceRecord(slot.device, config).barred() if it.crashed
        ]
        self._config = with_winner(config, self.race)

    async def set_up(self, changes: Changes, order: BenchOrder) -> Timer:
        knobs = {key: int(value) for key, value in changes.items() if key.startswith(KNOB_PREFIX)}
        on_card = {key: value for key, value in changes.items() if key not in (*knobs, LAUNCH_KEY)}
        self.write_to_card(on_card)
        await self._wait_for_card()
        if refused := [each for each in self._hardware.statuses if each.refusal and each.key in on_card]:
            raise MeasuringError(f"{refused[0].key} was refused: {refused[0].refusal}")
        named = {key.removeprefix(KNOB_PREFIX): value for key, value in knobs.items()}
        load = Load(replace(self._config, knobs={**self._config.knobs, **named}))
        launch_ms = changes.get(LAUNCH_KEY, self.settings.launch_ms or None)
        return Timer(self.process, self._read_card, load, launch_ms, order)

    def write_to_card(self, changes: Changes) -> None:
        self._trial = ParseDict({str(key): value for key, value in changes.items()}, Settings())
        self._supervisor.set_trial(self._trial, self._pids)

    async def window(self, timer: Timer) -> Measurement:
        timing = asyncio.create_task(timer.window())
        try:
            while not timing.done():
                self._require_card()
                await asyncio.wait([timing], timeout=_POLL_S)
        finally:
            timing.cancel()
            await asyncio.wait([timing])
        return timing.result()

    async def _wait_for_card(self) -> None:
        started_at = time.monotonic()
        while not (self._hardware.settled and self._hardware.permit.may_mine):
            permit = self._hardware.permit
            is_on_its_way = permit.may_mine or permit.state in (DEVICE_STATE_STARTING, DEVICE_STATE_COOLING)
            if permit.end_worker:
                await self.process.close()
            if time.monotonic() - started_at > (_LONG_WAIT_S if is_on_its_way else _SHORT_WAIT_S):
                raise AgentError(f"it cannot be used now: {permit.reason or 'its settings are not in force'}")
            await asyncio.sleep(_POLL_S)

    def _require_card(self) -> None:
        permit = self._hardware.permit
        if permit.card_lost:
            raise Crashed(permit.reason)
        if permit.state == DEVICE_STATE_COOLING:
            raise MeasuringError(f"it overheated: {permit.reason}")
        if not permit.may_mine:
            raise AgentError(f"it was interrupted: {permit.reason}")

    async def _read_card(self) -> tuple[Telemetry, None]:
        """Return the card's readings. Its energy counter is left to the agent, which reports it."""
        return self._hardware.telemetry, None

    def _note_pid(self, pid: int | None) -> None:
        self._pids = (pid,) if pid else ()
        self._supervisor.set_trial(self._trial, self._pids)

"""Starts and controls the child process that measures a device."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hashfleet_agent.children import ChildProcess
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.errors import AgentError
from hashfleet_agent.measuring.runner import (
    Alive,
    Bandwidth,
    Check,
    CompileAhead,
    ListCandidates,
    Load,
    MeasureBandwidth,
    Request,
    Run,
    Speed,
)
from hashfleet_agent.timeouts import Timeouts
from hashfleet_agent.worker.messages import Failure, KernelConfig
from hashfleet_kernels.knobs import KnobValues
from hashfleet_proto.v1.tasks_pb2 import Measurement

log = logging.getLogger(__name__)

_SILENCE_S = 30
# The silence timeout, as a multiple of the load time. Loading includes a launch, so slow devices get longer.
_SILENCE_IN_LOADS = 5


class MeasuringError(AgentError):
    """A device could not be measured."""


class Crashed(MeasuringError):
    """The measuring process died or hung, or its device failed while running."""


class Hindered(MeasuringError):
    """The measurement failed through no fault of the device or its kernel, as when memory is taken."""


class MeasuringProcess:
    """A child process that holds one device and answers requests. End it with `close`.

    It is started by the first request, and again by the first one after a failure.
    """

    def __init__(
        self, device: DiscoveredDevice, on_pid: Callable[[int | None], None] = lambda _: None
    ) -> None:
        self.device = device
        self._on_pid = on_pid
        self._child: ChildProcess | None = None
        self._answers: asyncio.Queue[object] = asyncio.Queue()
        self._loaded: Load | None = None
        self._silence_s = Timeouts().loading_s

    async def list_candidates(self, config: KernelConfig) -> Sequence[KnobValues]:
        candidates: Sequence[KnobValues] = await self._ask(ListCandidates(config))
        return candidates

    async def compile_ahead(self, configs: Sequence[KernelConfig]) -> None:
        await self._ask(CompileAhead(configs))

    async def measure_bandwidth(self) -> Bandwidth:
        bandwidth: Bandwidth = await self._ask(MeasureBandwidth(self.device.backends[0]))
        return bandwidth

    async def load(self, load: Load) -> bool:
        """Return False if this was loaded already."""
        # KernelConfigs that differ only in their raced knobs are equal, yet they are different kernels.
        if load == self._loaded and load.config.raced_knobs == self._loaded.config.raced_knobs:
            return False
        started_at, self._silence_s = time.monotonic(), Timeouts().loading_s
        await self._load_on_a_working_runtime(load)
        self._loaded = load
        self._silence_s = _SILENCE_S + _SILENCE_IN_LOADS * (time.monotonic() - started_at)
        return True

    async def _load_on_a_working_runtime(self, load: Load) -> None:
        """Send a request.

        If a CPU runtime crashes the process, retry with the next runtime in a new process.
        """
        child = self._child = self._child or self._start()
        try:
            await self._ask(load)
        except Crashed:
            if self.device.address != CPU or not child.has_crashed:
                raise
            await self._load_on_a_working_runtime(replace(load, config=load.config.on_next_runtime()))

    async def run(self, run: Run) -> Speed:
        speed: Speed = await self._ask(run)
        return speed

    async def check(self) -> Measurement:
        measurement: Measurement = await self._ask(Check())
        return measurement

    async def close(self) -> None:
        child, self._child, self._loaded = self._child, None, None
        if child:
            await child.close()
            self._on_pid(None)

    def _start(self) -> ChildProcess:
        answers: asyncio.Queue[object] = asyncio.Queue()
        self._answers = answers
        child = ChildProcess(
            "hashfleet_agent.measuring",
            self.device.worker_environment(),
            answers.put_nowait,
            lambda line: log.debug("%s: measuring process: %s", self.device.address, line),
        )

        def note_end(ended: "asyncio.Task[str]") -> None:
            ending = "was cancelled" if ended.cancelled() else ended.result()
            reason = ": ".join(filter(None, (f"the measuring process {ending}", child.last_output)))
            answers.put_nowait(Crashed(reason) if child.pid else Hindered(reason))

        child.started.add_done_callback(lambda _: self._on_pid(child.pid))
        child.ended.add_done_callback(note_end)
        return child

    async def _ask(self, request: Request) -> Any:
        """Send a request and return the answer.

        A failure or a cancellation ends the process, so that a late answer cannot be mistaken for the next
        one.
        """
        self._child = self._child or self._start()
        self._child.send((self.device.worker_address, request))
        try:
            answer = await self._next_answer()
            if isinstance(answer, MeasuringError):
                raise answer
            if isinstance(answer, Failure):
                if not answer.is_fault:
                    raise Hindered(answer.reason)
                raise (Crashed if isinstance(request, Run | Check) else MeasuringError)(answer.reason)
        except BaseException:
            await self.close()
            raise
        return answer

    async def _next_answer(self) -> object:
        answer: object = Alive()
        try:
            while isinstance(answer, Alive):
                async with asyncio.timeout(self._silence_s):
                    answer = await self._answers.get()
        except TimeoutError:
            raise Crashed(f"the measuring process hung for {self._silence_s:.0f} s") from None
        return answer

"""The parent's end of a measuring process."""

import asyncio
import os
import pickle
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from hashfleet_agent.children import child_command, describe_exit
from hashfleet_agent.discovery.devices import Device
from hashfleet_agent.errors import AgentError
from hashfleet_agent.measuring.messages import Alive, Check, Load, Request, Run
from hashfleet_agent.supervision.restarts import Timeouts
from hashfleet_agent.worker.messages import LENGTH, Failure
from hashfleet_proto.v1.tasks_pb2 import Measurement

_SILENCE_S = 30
# Loading includes a launch, so its length bounds that of a slow device's launches.
_SILENCE_IN_LOADS = 5
# A process that is stuck inside a driver outlasts SIGKILL.
_EXIT_WAIT_S = 2


class MeasuringError(AgentError):
    """A device could not be measured."""


class Crashed(MeasuringError):
    """The measuring process died or hung, or its device failed while running."""


class MeasuringProcess:
    """Started by `load`, and again by the next `load` after a failure. End it with `close`."""

    def __init__(self, device: Device, on_pid: Callable[[int | None], None] = lambda _: None) -> None:
        self.device = device
        self._on_pid = on_pid
        self._process: asyncio.subprocess.Process | None = None
        self._loaded: Load | None = None
        self._silence_s = Timeouts().loading_s
        self._listening: asyncio.Task[None] | None = None
        self._last_words: deque[str] = deque(maxlen=1)

    async def load(self, load: Load) -> bool:
        """False when this was loaded already."""
        if load == self._loaded:
            return False
        if not self._process:
            await self._start()
        started_at, self._silence_s = time.monotonic(), Timeouts().loading_s
        await self._ask(load)
        self._loaded = load
        self._silence_s = _SILENCE_S + _SILENCE_IN_LOADS * (time.monotonic() - started_at)
        return True

    async def run(self, run: Run) -> None:
        await self._ask(run)

    async def check(self) -> Measurement:
        measurement = await self._ask(Check())
        assert isinstance(measurement, Measurement)
        return measurement

    async def close(self) -> None:
        process, self._process, self._loaded = self._process, None, None
        if not process:
            return
        with suppress(ProcessLookupError):
            process.kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_WAIT_S)
        if self._listening:
            self._listening.cancel()
        self._on_pid(None)

    async def _start(self) -> None:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *child_command("hashfleet_agent.measuring", self.device.address),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env={**os.environ, **self.device.worker_environment()},
                start_new_session=True,
            )
        except OSError as error:
            raise MeasuringError(f"the measuring process could not be started: {error.strerror}") from None
        self._on_pid(self._process.pid)
        self._last_words.clear()
        assert self._process.stderr
        self._listening = asyncio.create_task(self._listen(self._process.stderr))

    async def _ask(self, request: Request) -> object:
        """Any failure, and a cancellation too, ends the process: its next answer would be this request's."""
        try:
            answer = await self._exchange(request)
            if isinstance(answer, Failure):
                raise (MeasuringError if isinstance(request, Load) else Crashed)(answer.reason)
        except BaseException:
            await self.close()
            raise
        return answer

    async def _exchange(self, request: Request) -> object:
        process = self._process
        assert process
        assert process.stdin
        assert process.stdout
        if not process.stdin.is_closing():
            process.stdin.write(pickle.dumps(request))
        answer: object = Alive()
        try:
            while isinstance(answer, Alive):
                async with asyncio.timeout(self._silence_s):
                    (size,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
                    answer = pickle.loads(await process.stdout.readexactly(size))
        except TimeoutError:
            raise Crashed(f"the measuring process hung for {self._silence_s:.0f} s") from None
        except asyncio.IncompleteReadError:
            raise Crashed(await self._describe_end(process)) from None
        return answer

    async def _describe_end(self, process: asyncio.subprocess.Process) -> str:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_WAIT_S)
        ending = "is stuck in its driver" if process.returncode is None else describe_exit(process.returncode)
        return ": ".join([f"the measuring process {ending}", *self._last_words])

    async def _listen(self, output: asyncio.StreamReader) -> None:
        while chunk := await output.read(1 << 16):
            self._last_words.extend(chunk.decode(errors="replace").strip().splitlines())

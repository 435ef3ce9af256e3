"""The agent's end of one worker process."""

import asyncio
import os
import pickle
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hashfleet_agent.children import child_command, describe_exit
from hashfleet_agent.discovery.devices import Device
from hashfleet_agent.worker.messages import LENGTH, FromWorker, KernelConfig, Start, Stop, ToWorker, frame

STOP_GRACE_S = 1.5
# A process that is stuck inside a driver outlasts SIGKILL, and must not hold the agent up.
_KILL_WAIT_S = 0.5


class WorkerProcess:
    """Nothing here blocks on the worker, so one that is stopped or hung delays no other."""

    def __init__(
        self,
        device: Device,
        config: KernelConfig,
        launch_log_folder: Path | None,
        on_message: Callable[[FromWorker], None],
        on_output: Callable[[str], None],
    ) -> None:
        self.id = secrets.randbelow(2**64 - 1) + 1
        self.config = config
        self._on_message = on_message
        self._on_output = on_output
        self._environment = {**os.environ, **device.worker_environment()}
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        launch_log = launch_log_folder / f"{self.id:016x}.jsonl" if launch_log_folder else None
        self._start = Start(device.address, config, launch_log)
        self._must_die: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._is_stopping = False
        # Done once `pid` is known.
        self.started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Its result says how the process ended.
        self.ended = asyncio.create_task(self._live())

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def send(self, message: ToWorker) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(message))

    def stop(self) -> None:
        """Let the worker hand in its last results, then end it."""
        if not self._is_stopping:
            self._is_stopping = True
            self.send(Stop())
            asyncio.get_running_loop().call_later(STOP_GRACE_S, self.kill)

    def kill(self) -> None:
        if not self._must_die.done():
            self._must_die.set_result(None)

    async def _live(self) -> str:
        try:
            ours, theirs = socket.socketpair()
            reader, writer = await asyncio.open_unix_connection(sock=ours)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        try:
            with theirs:
                self._process = await self._spawn(theirs)
            self.started.set_result(None)
            self._writer = writer
            self.send(self._start)
            return await self._attend(self._process, reader)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        finally:
            writer.transport.abort()

    async def _spawn(self, connection: socket.socket) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *child_command("hashfleet_agent.worker", str(connection.fileno())),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            pass_fds=[connection.fileno()],
            env=self._environment,
            # Ctrl-C is for the agent, which then stops its workers in order.
            start_new_session=True,
        )

    async def _attend(self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader) -> str:
        assert process.stdout
        finishing = asyncio.gather(
            self._read_messages(reader), self._read_output(process.stdout), process.wait()
        )
        try:
            await asyncio.wait([finishing, self._must_die], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(finishing, _KILL_WAIT_S)
        return "is stuck in its driver" if process.returncode is None else describe_exit(process.returncode)

    async def _read_messages(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                self._on_message(pickle.loads(await reader.readexactly(size)))

    async def _read_output(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            # A line past the reader's limit is dropped.
            with suppress(ValueError):
                if line := (await output.readline()).decode(errors="replace").rstrip():
                    self._on_output(line)

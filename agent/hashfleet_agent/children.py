"""Child processes, and the channel between each child and its parent.

A child is a fresh interpreter that does not outlive its parent. The two exchange pickled messages over a
socket that only they hold. Whatever the child prints, as drivers do, goes to its parent line by line.
"""

import asyncio
import ctypes
import faulthandler
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

LENGTH = struct.Struct("!I")
HEARTBEAT_INTERVAL_S = 2.0
# The parent watches the card's heat, so a child stops the card when it has heard nothing for this long.
# With the launches that are still in flight, the card is idle within 10 s.
PARENT_SILENCE_S = 7.0
_PR_SET_PDEATHSIG = 1
_READ_BYTES = 1 << 14
# The signals that mean a crash, not a kill from outside.
_CRASH_SIGNALS = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
# A process that is stuck inside a driver outlasts SIGKILL, and must not hold its parent up.
_KILL_WAIT_S = 0.5
# NumPy would start a thread for each core, and no child multiplies matrices.
_CHILD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True, slots=True)
class Stop:
    """Asks a child to finish. A child also gets this when its channel closes."""


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent dies, even if it is stopped or in a driver."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class ChildProcess:
    """The parent's end of a child that runs `module`. Nothing here blocks, so a hung child delays no other.

    The event loop sends the heartbeats. They stop when the loop does, and the child then stops its card.
    """

    def __init__(
        self,
        module: str,
        environment: Mapping[str, str],
        on_message: Callable[[Any], None],
        on_output: Callable[[str], None] = lambda _: None,
    ) -> None:
        # The last line that the child printed.
        self.last_output = ""
        self._module = module
        self._environment = {**os.environ, **_CHILD_ENVIRONMENT, **environment}
        self._on_message = on_message
        self._on_output = on_output
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unsent = bytearray()
        self._must_die: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        # This future completes once `pid` is known.
        self.started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # This future's result describes how the process ended, and completes the sentence "the process ...".
        self.ended = asyncio.create_task(self._run())

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def has_crashed(self) -> bool:
        """Whether the process has died of a fault in its own code, rather than exited or been killed."""
        return self._process is not None and -(self._process.returncode or 0) in _CRASH_SIGNALS

    def send(self, message: object) -> None:
        if not self._writer:
            self._unsent += frame(message)
        elif not self._writer.is_closing():
            self._writer.write(frame(message))

    def kill(self) -> None:
        if not self._must_die.done():
            self._must_die.set_result(None)

    async def close(self) -> None:
        """Kill the child, and wait until it is gone."""
        self.kill()
        await asyncio.wait([self.ended])

    async def _run(self) -> str:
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
            writer.write(bytes(self._unsent))
            return await self._attend(self._process, reader)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        finally:
            writer.transport.abort()
            if reader.exception():
                # This returns at once and collects the error, which asyncio may otherwise log.
                with suppress(OSError):
                    await writer.wait_closed()

    async def _spawn(self, connection: socket.socket) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            # -P keeps the working folder off the child's import path, so a stray file cannot shadow a
            # library.
            *(sys.executable, "-P", "-u", "-m", self._module, str(os.getpid()), str(connection.fileno())),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            pass_fds=[connection.fileno()],
            env=self._environment,
            # Ctrl-C is for the parent, which then stops its children in order.
            start_new_session=True,
        )

    async def _attend(self, process: asyncio.subprocess.Process, reader: asyncio.StreamReader) -> str:
        assert process.stdout
        finishing = asyncio.gather(
            self._read_messages(reader), self._read_output(process.stdout), process.wait()
        )
        try:
            while not (finishing.done() or self._must_die.done()):
                # A heartbeat is the message None. Skip it if the child has stopped reading.
                if self._writer and not self._writer.transport.get_write_buffer_size():
                    self.send(None)
                endings = [finishing, self._must_die]
                await asyncio.wait(endings, timeout=HEARTBEAT_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED)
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
            # Drop a line that is longer than the reader's limit.
            with suppress(ValueError):
                if line := (await output.readline()).decode(errors="replace").rstrip():
                    self.last_output = line
                    self._on_output(line)


class ParentChannel:
    """The child's end. It reads on its own thread, so that a message can stop a launch that is under way."""

    def __init__(self, connection: socket.socket, silence_s: float = PARENT_SILENCE_S) -> None:
        self.is_parent_silent = False
        # The next two callbacks run on the reading thread.
        self.on_message: Callable[[Any], None] = lambda _: None
        self.on_silence: Callable[[], None] = lambda: None
        self._connection = connection
        self._silence_s = silence_s
        self._unread = bytearray()
        self._arrived: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    @property
    def has_message(self) -> bool:
        return not self._arrived.empty()

    def send(self, message: object) -> None:
        self._connection.sendall(frame(message))

    def receive(self, timeout_s: float | None = None) -> Any:
        """Return the next message. Return None on a timeout, or when a silent parent is heard from again."""
        try:
            return self._arrived.get(timeout=timeout_s)
        except Empty:
            return None

    def _keep_reading(self) -> None:
        try:
            with suppress(ConnectionError, EOFError):
                while True:
                    (size,) = LENGTH.unpack(self._read(LENGTH.size))
                    message = pickle.loads(self._read(size))
                    was_silent, self.is_parent_silent = self.is_parent_silent, False
                    if message is not None or was_silent:
                        self._arrived.put(message)
                        self.on_message(message)
        finally:
            self._arrived.put(Stop())

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not select.select([self._connection], [], [], self._silence_s)[0]:
                self.is_parent_silent = True
                self.on_silence()
            elif part := self._connection.recv(_READ_BYTES):
                self._unread += part
            else:
                raise EOFError
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data


def connect_to_parent() -> ParentChannel:
    """Return the channel to the ChildProcess that started this process. A child calls this first."""
    die_with_parent()
    parent_pid, descriptor = map(int, sys.argv[1:])
    if os.getppid() != parent_pid:
        sys.exit("the parent process is gone")
    faulthandler.enable()
    # A compiler that the child runs must not keep the channel open after the child has died.
    os.set_inheritable(descriptor, False)
    return ParentChannel(socket.socket(fileno=descriptor))

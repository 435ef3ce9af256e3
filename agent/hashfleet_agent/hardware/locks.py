"""The locks behind `hashfleet hold` and benches, through which a host's processes share its cards.

Each signal is a shared lock on one byte of a folder. Such a lock needs only the right to read the folder,
leaves no file that another user could own or remove, and is released however its process ends.

A holder takes HOLD and then waits until nobody has IN_USE. An agent takes IN_USE and then checks for HOLD.
Each takes its own lock before it checks the other's, so at least one of them sees the other.
"""

import fcntl
import os
import random
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import IntEnum
from pathlib import Path

from hashfleet_agent.errors import AgentError

LOCK_DIR_VARIABLE = "HASHFLEET_LOCK_DIR"
DEFAULT_LOCK_DIR = Path("/run/lock")
HOLD_TIMEOUT_S = 30.0
_POLL_S = 0.05
# struct flock: type, whence, start, length and process id.
_FLOCK = struct.Struct("hhqqi4x")


class Signal(IntEnum):
    """The byte that each signal locks. Every release must use these offsets; no other program will."""

    HOLD = 0x48464C00
    IN_USE = 0x48464C01
    BENCH = 0x48464C02


def lock_folder() -> Path:
    return Path(os.environ.get(LOCK_DIR_VARIABLE) or DEFAULT_LOCK_DIR)


class HostSignal:
    """One process's handle on a signal. No call blocks."""

    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        folder = lock_folder()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise AgentError(
                f"cannot open the lock folder {folder}: {error.strerror};"
                f" set {LOCK_DIR_VARIABLE} to a folder that every user of this host's cards can read"
            ) from None

    def set(self, raised: bool) -> None:
        self._request(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if raised else fcntl.F_UNLCK)

    def is_raised_by_another(self) -> bool:
        return self._request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK

    def close(self) -> None:
        os.close(self._descriptor)

    def _request(self, command: int, kind: int) -> int:
        answer = fcntl.fcntl(self._descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, self._signal, 1, 0))
        return int(_FLOCK.unpack(answer)[0])


@contextmanager
def hold(timeout_s: float = HOLD_TIMEOUT_S) -> Iterator[bool]:
    """Keep this host's agents off their cards. Entering blocks until their workers have ended.

    Yields whether there was an agent to wait for. Holds may overlap.
    """
    with closing(HostSignal(Signal.HOLD)) as request, closing(HostSignal(Signal.IN_USE)) as in_use:
        request.set(True)
        give_up = time.monotonic() + timeout_s
        waited = False
        while in_use.is_raised_by_another():
            if time.monotonic() > give_up:
                raise AgentError(
                    f"the agent on this host did not free its cards within {timeout_s:g} s;"
                    " see its log, or stop it"
                )
            waited = True
            time.sleep(_POLL_S)
        yield waited


def try_bench_lock() -> HostSignal | None:
    """Take the host's bench lock, or return None if it is taken. The caller must close it."""
    lock = HostSignal(Signal.BENCH)
    lock.set(True)
    if lock.is_raised_by_another():
        lock.close()
        return None
    return lock


@contextmanager
def bench_lock(on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait until no other bench runs on this host. Enter this before `hold`, which would stall that bench."""
    if (lock := try_bench_lock()) is None:
        on_wait()
    while lock is None:
        # Two benches that try at the same moment both fail, so each waits a random time.
        time.sleep(random.uniform(_POLL_S, 4 * _POLL_S))
        lock = try_bench_lock()
    with closing(lock):
        yield

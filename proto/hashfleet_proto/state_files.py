"""Writes and locks files in a state folder, which an agent and a coordinator may share."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path
from typing import IO


def write_durably(path: Path, line: str) -> None:
    """Atomically replace a one-line file, with mode 0600. The line is on disk when this returns."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        print(line, file=file, flush=True)
        os.fsync(file)
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def take_lock(path: Path) -> IO[str]:
    """Lock a file, creating its folder if needed, and return it. Closing the file releases the lock.

    Raises BlockingIOError if another process holds the lock.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as on_failure:
        lock = on_failure.enter_context(path.open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        on_failure.pop_all()
    return lock

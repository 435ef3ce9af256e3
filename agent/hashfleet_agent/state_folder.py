"""The agent's lock and key. A coordinator may keep its own files in the same folder."""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hashfleet_agent.errors import AgentError

_KEY_BYTES = 32


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other agents out of it."""
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "agent.lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(
                f"another agent is using the state folder {folder}; stop it, or pass another --state-dir"
            ) from None
        except OSError as error:
            raise _unusable(folder, error) from None
        yield


def load_key(folder: Path) -> str:
    """The secret that proves this agent's name. A new one is on disk before it is returned."""
    path = folder / "agent-key"
    try:
        if not path.exists():
            write_durably(path, secrets.token_hex(_KEY_BYTES))
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise _unusable(folder, error) from None
    if not re.fullmatch(f"[0-9a-f]{{{2 * _KEY_BYTES}}}", key):
        raise AgentError(
            f"the agent's key in {path} is damaged; restore it, or delete it and run "
            "`coordinatorctl agents forget` on this agent's name"
        )
    return key


def write_durably(path: Path, line: str) -> None:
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


def _unusable(folder: Path, error: OSError) -> AgentError:
    return AgentError(
        f"cannot use the state folder {folder}: {error.strerror}; mend that or pass another --state-dir"
    )

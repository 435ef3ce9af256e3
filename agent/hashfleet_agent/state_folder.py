"""The agent's state folder, with its locks and key. A coordinator may keep its own files there too."""

import re
import secrets
from pathlib import Path
from typing import IO

from hashfleet_agent.errors import AgentError
from hashfleet_proto.state_files import take_lock, write_durably
from hashfleet_proto.tokens import ascii_text

_KEY_BYTES = 32


def locked(folder: Path) -> IO[str]:
    """Create the folder if it is missing, and lock it against other agents."""
    return _lock(
        folder / "agent.lock",
        f"another agent is using the state folder {folder}; stop it, or pass another --state-dir",
    )


def lock_baselines(folder: Path) -> IO[str]:
    """Take the lock that a process must hold while it writes to cards."""
    return _lock(
        folder / "baseline.lock",
        f"an agent is tuning cards from {folder}; stop it, and it puts them back itself",
    )


def _lock(path: Path, when_taken: str) -> IO[str]:
    try:
        return take_lock(path)
    except BlockingIOError:
        raise AgentError(when_taken) from None
    except OSError as error:
        raise _unusable(path.parent, error) from None


def load_key(folder: Path) -> str:
    """Return the secret that proves this agent's name. A new key is saved before it is returned."""
    path = folder / "agent-key"
    try:
        if not path.exists():
            write_durably(path, secrets.token_hex(_KEY_BYTES))
        key = ascii_text(path.read_bytes()).strip()
    except OSError as error:
        raise _unusable(folder, error) from None
    if not re.fullmatch(f"[0-9a-f]{{{2 * _KEY_BYTES}}}", key):
        raise AgentError(
            f"the agent's key in {path} is damaged; restore it, or delete it and run "
            "`coordinatorctl agents forget` on this agent's name"
        )
    return key


def _unusable(folder: Path, error: OSError) -> AgentError:
    return AgentError(
        f"cannot use the state folder {folder}: {error.strerror}; fix that or pass another --state-dir"
    )

"""The log of a tune's trials that hung or crashed a card.

Each trial is logged before it runs and removed afterwards, since a hang can take the whole host with it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.keys import Key
from hashfleet_agent.measuring.process import Crashed
from hashfleet_agent.measuring.search import Changes
from hashfleet_proto.state_files import write_durably
from hashfleet_proto.v1.device_pb2 import DeviceInfo

# For these keys, any value above one that failed would fail as well.
_RISING = (Key.CORE_OFFSET, Key.MEMORY_OFFSET)


class CrashLog:
    """One card's crashes on one algorithm. Each is blamed on the key that changed last. Calls block."""

    def __init__(self, state_dir: Path, device: DeviceInfo, algorithm: str) -> None:
        self.path = state_dir / f"tune-{device.uuid or device.address}-{algorithm}.json".replace("/", "-")
        try:
            notes = json.loads(self.path.read_bytes())
            self._notes = [(str(key), float(value)) for key, value in notes]
        except FileNotFoundError:
            self._notes = []
        except (OSError, ValueError, TypeError) as error:
            raise AgentError(f"cannot read the notes in {self.path}: {error}; mend or delete it") from None

    def forbids(self, changes: Changes) -> bool:
        return any(
            changes[key] >= value if key in _RISING else changes[key] == value
            for key, value in self._notes
            if key in changes
        )

    @contextmanager
    def noting(self, changes: Changes) -> Iterator[None]:
        """Log a trial while it runs. The entry stays if the trial crashes or this process dies."""
        earlier = self._notes
        self._write([*earlier, *list(changes.items())[-1:]])
        try:
            yield
        except Crashed:
            earlier = self._notes
            raise
        finally:
            self._write(earlier)

    def _write(self, notes: list[tuple[str, float]]) -> None:
        if notes == self._notes:
            return
        try:
            write_durably(self.path, json.dumps(notes))
        except OSError as error:
            raise AgentError(f"cannot note the trial in {self.path}: {error.strerror}") from None
        self._notes = notes

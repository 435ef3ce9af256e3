"""A card's settings as they were found, kept on disk for as long as any of them is changed."""

import json
import re
from pathlib import Path

from hashfleet_agent.hardware.card import CardError
from hashfleet_proto.state_files import write_durably
from hashfleet_proto.v1.device_pb2 import DeviceInfo


def baseline_files(state_dir: Path) -> list[Path]:
    """Raises OSError for a folder that cannot be read, which a glob would take for an empty one."""
    if not state_dir.exists():
        return []
    return sorted(file for file in state_dir.iterdir() if file.match("baseline-*.json"))


class Baseline:
    """A JSON object of values by control, in the order in which they were changed; null is "automatic"."""

    def __init__(self, state_dir: Path, card: DeviceInfo) -> None:
        # An address names only a slot, so it must not lend one model's values to another.
        identity = re.sub(r"[^\w.]+", "-", card.uuid or f"{card.address} {card.model}")
        self.path = state_dir / f"baseline-{identity}.json"
        self.values: dict[str, float | None] = {}
        # Why the file cannot be used. It is then never replaced.
        self.damage = ""
        try:
            stored = json.loads(self.path.read_bytes())
            self.values = {name: None if value is None else float(value) for name, value in stored.items()}
        except FileNotFoundError:
            pass
        except OSError as error:
            self.damage = f"cannot read {self.path}: {error.strerror}"
        except (ValueError, TypeError, AttributeError):
            self.damage = (
                f"{self.path} is damaged; reboot to clear the card's settings, then delete that file"
            )

    def remember(self, name: str, value: float | None) -> None:
        self._store({**self.values, name: value})

    def forget(self, name: str) -> None:
        self._store({other: value for other, value in self.values.items() if other != name})

    def _store(self, values: dict[str, float | None]) -> None:
        if self.damage:
            raise CardError(self.damage)
        try:
            if values:
                write_durably(self.path, json.dumps(values))
            else:
                self.path.unlink(missing_ok=True)
        except OSError as error:
            raise CardError(f"cannot keep the old value in {self.path}: {error.strerror}") from None
        self.values = values

"""A card's original settings. They are kept on disk until every changed setting is restored."""

import json
import logging
import re
from collections.abc import Collection
from pathlib import Path

from hashfleet_agent.hardware.card import CardError
from hashfleet_proto.state_files import write_durably
from hashfleet_proto.v1.device_pb2 import DeviceInfo

log = logging.getLogger(__name__)


def baseline_files(state_dir: Path) -> list[Path]:
    """List the saved baselines. Raises OSError for an unreadable folder, where a glob would find nothing."""
    if not state_dir.exists():
        return []
    return sorted(file for file in state_dir.iterdir() if file.match("baseline-*.json"))


class Baseline:
    """One card's file: a JSON object of old values, in the order of changing. null means "automatic"."""

    def __init__(self, state_dir: Path, card: DeviceInfo) -> None:
        # The card's model is saved too, so that another card in the same slot does not get these values.
        identity = re.sub(r"[^\w.]+", "-", card.uuid or f"{card.address} {card.model}")
        self.path = state_dir / f"baseline-{identity}.json"
        self.values: dict[str, float | None] = {}
        # Why the file cannot be used, if it cannot. A damaged file is never overwritten.
        self.damage = ""
        # The file still lists settings that have been put back.
        self._is_stale = False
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
        """Save a setting's old value. Raises CardError if it cannot be saved, so that nothing is changed."""
        if self.damage:
            raise CardError(self.damage)
        values = {**self.values, name: value}
        try:
            write_durably(self.path, json.dumps(values))
        except OSError as error:
            raise CardError(f"cannot keep the old value in {self.path}: {error.strerror}") from None
        self.values, self._is_stale = values, False

    def forget(self, names: Collection[str]) -> None:
        """Drop settings that are back at their old values.

        They are back even if the file cannot be updated, as on a full disk. The next call tries again.
        """
        if not (names or self._is_stale):
            return
        self.values = {name: value for name, value in self.values.items() if name not in names}
        try:
            if self.values:
                write_durably(self.path, json.dumps(self.values))
            else:
                self.path.unlink(missing_ok=True)
            self._is_stale = False
        except OSError as error:
            if not self._is_stale:
                log.warning("the settings are back, but %s still lists them: %s", self.path, error.strerror)
            self._is_stale = True

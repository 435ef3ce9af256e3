"""The cards that an agent has had, kept so that one which a reboot loses is still listed as missing."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from hashfleet_agent.discovery.devices import Device
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.discovery.selection import selection_words, usable_gpus
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.state_files import write_durably

log = logging.getLogger(__name__)


class KnownCards:
    """Mining never depends on the file, so trouble with it is only a warning."""

    def __init__(self, state_dir: Path, selection: str | None) -> None:
        self._path = state_dir / "known-cards.json"
        self._selection = sorted(selection_words(selection))

    def absent_from(self, devices: Sequence[Device]) -> list[Device]:
        """Those of the last run that cannot mine now. Other --devices start afresh."""
        present = {device.address for device in usable_gpus(devices)}
        return [card for card in usable_gpus(self._read()) if card.address not in present]

    def store(self, devices: Iterable[Device]) -> None:
        cards = [asdict(device) for device in devices if device.address != CPU]
        try:
            write_durably(self._path, json.dumps({"selection": self._selection, "cards": cards}))
        except OSError as error:
            log.warning("cannot write %s: %s; a lost card may go unlisted", self._path, error.strerror)

    def _read(self) -> list[Device]:
        try:
            stored = json.loads(self._path.read_bytes())
            cards = stored["cards"] if stored["selection"] == self._selection else []
            return [Device(**card | {"backends": tuple(map(Language, card["backends"]))}) for card in cards]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, KeyError):
            log.warning("cannot read %s; it is made again from the cards that are here", self._path)
            return []

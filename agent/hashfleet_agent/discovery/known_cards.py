"""The list of cards from the agent's last run. A card that a reboot loses is then shown as missing."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import is_made_up
from hashfleet_agent.discovery.selection import ALL, selection_words, usable_gpus
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.state_files import write_durably

log = logging.getLogger(__name__)

_HIDING_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES")


def _has_a_slot(device: DiscoveredDevice) -> bool:
    """Only a real PCI address names the same place after a reboot."""
    return ":" in device.address and not is_made_up(device.address)


class KnownCards:
    """The file known-cards.json. Mining does not depend on it, so an error here is only a warning."""

    def __init__(self, state_dir: Path, selection: str | None) -> None:
        self._path = state_dir / "known-cards.json"
        # A card that its owner has hidden, as Hive OS hides a disabled one, is not a lost card.
        hiding = [f"{name}={os.environ[name]}" for name in _HIDING_VARIABLES if name in os.environ]
        self._selection = sorted([*selection_words(selection), *hiding])

    def absent_from(self, devices: Sequence[DiscoveredDevice]) -> list[DiscoveredDevice]:
        """Return the last run's cards that cannot mine now. A change of --devices starts a new list."""
        known = {card.address: card for card in usable_gpus(self._read()) if _has_a_slot(card)}
        present = {device.address: device for device in usable_gpus(devices)}
        # A card that has moved to another slot is not missing, unless --devices names its old slot.
        moved = {card.uuid for address, card in present.items() if card.uuid and address not in known}
        return [
            card
            for address, card in known.items()
            if address not in present and not (card.uuid in moved and ALL in self._selection)
        ]

    def store(self, devices: Iterable[DiscoveredDevice]) -> None:
        cards = [asdict(device) for device in devices if _has_a_slot(device)]
        try:
            write_durably(self._path, json.dumps({"selection": self._selection, "cards": cards}))
        except OSError as error:
            log.warning("cannot write %s: %s; a lost card may go unlisted", self._path, error.strerror)

    def _read(self) -> list[DiscoveredDevice]:
        try:
            stored = json.loads(self._path.read_bytes())
            cards = stored["cards"] if stored["selection"] == self._selection else []
            return [
                DiscoveredDevice(**card | {"backends": tuple(map(Language, card["backends"]))})
                for card in cards
            ]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, KeyError):
            log.warning("cannot read %s; it is made again from the cards that are here", self._path)
            return []

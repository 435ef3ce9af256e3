"""Finding the host's cards through NVML and sysfs. Every function blocks, for a bounded time."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from hashfleet_agent.hardware.card import Card, CardError
from hashfleet_agent.hardware.drivers import nvidia, sysfs
from hashfleet_agent.hardware.drivers.amd import AmdCard
from hashfleet_agent.hardware.drivers.intel import IntelCard
from hashfleet_agent.hardware.options import TuningOptions, allowed_ranges
from hashfleet_proto.v1.device_pb2 import TunableRange

log = logging.getLogger(__name__)
T = TypeVar("T")

# A driver call that takes longer than this has hung. Waking a card without persistence mode takes seconds.
DRIVER_DEADLINE_S = 20.0
_SYSFS_CARDS: dict[str, Callable[[Path], Card]] = {"amdgpu": AmdCard, "i915": IntelCard, "xe": IntelCard}


def call_in_parallel(calls: Iterable[Callable[[], T]], deadline_s: float) -> list[T | CardError]:
    """Make each call on its own thread, and return its result or its error.

    A call that hangs is abandoned at the deadline. Its thread does not keep the process from exiting.
    """
    waiting = list(calls)
    late = CardError(f"the driver did not answer within {deadline_s:g} s")
    results: list[T | CardError] = [late] * len(waiting)

    def run(index: int) -> None:
        try:
            results[index] = waiting[index]()
        except CardError as error:
            results[index] = error
        except Exception as error:
            log.debug("a driver call failed", exc_info=True)
            results[index] = CardError(f"the driver gave an answer that makes no sense: {error!r}")

    threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(len(waiting))]
    give_up = time.monotonic() + deadline_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(give_up - time.monotonic(), 0))
    return list(results)


def nvidia_problem() -> str:
    """Return why NVML cannot be used, or "" if it can."""
    [result] = call_in_parallel([nvidia.card_openers], DRIVER_DEADLINE_S)
    return str(result) if isinstance(result, CardError) else ""


def find_cards(deadline_s: float = DRIVER_DEADLINE_S) -> list[Card]:
    """Return the host's cards in address order. A card that cannot be opened is logged and left out."""
    [from_nvml] = call_in_parallel([nvidia.card_openers], DRIVER_DEADLINE_S)
    if isinstance(from_nvml, CardError):
        log.debug("NVML is not used: %s", from_nvml)
        from_nvml = []
    from_sysfs: list[Callable[[], Card]] = [
        partial(_SYSFS_CARDS[driver], folder)
        for driver, folder in sysfs.pci_devices()
        if driver in _SYSFS_CARDS
    ]
    cards = {}
    for result in call_in_parallel([*from_nvml, *from_sysfs], deadline_s):
        if isinstance(result, CardError):
            log.warning("a card could not be read: %s", result)
        else:
            cards[result.info.address] = result
    # Drop a UUID that two cards share, because each card's baseline file is named after its UUID.
    uuids = Counter(card.info.uuid for card in cards.values())
    for card in cards.values():
        if uuids[card.info.uuid] > 1:
            card.info.uuid = ""
    return [cards[address] for address in sorted(cards)]


def tunable_ranges(card: Card) -> dict[str, TunableRange]:
    """Return what an agent with --allow-tuning and no ceilings could set. Nothing is written."""
    [ranges] = call_in_parallel(
        [lambda: allowed_ranges(card.controls(), TuningOptions(allowed=True))], DRIVER_DEADLINE_S
    )
    return {} if isinstance(ranges, CardError) else ranges

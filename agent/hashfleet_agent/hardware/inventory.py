"""The host's cards, as NVML and sysfs show them. Every function blocks, for a bounded time."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from hashfleet_agent.hardware.card import Card, CardError
from hashfleet_agent.hardware.drivers import nvidia, sysfs
from hashfleet_agent.hardware.drivers.amd import AmdCard
from hashfleet_agent.hardware.drivers.intel import IntelCard
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.ranges import allowed_ranges
from hashfleet_proto.v1.device_pb2 import TunableRange

log = logging.getLogger(__name__)
T = TypeVar("T")

# A call that takes longer has hung. Waking a card without persistence mode takes seconds.
DRIVER_DEADLINE_S = 20.0
_SYSFS_CARDS: dict[str, Callable[[Path], Card]] = {"amdgpu": AmdCard, "i915": IntelCard, "xe": IntelCard}


def side_by_side(calls: Iterable[Callable[[], T]], deadline_s: float) -> list[T | CardError]:
    """Make each call on its own thread. One that hangs is left behind, and does not hold up an exit."""
    waiting = list(calls)
    late = CardError(f"the driver did not answer within {deadline_s:g} s")
    results: list[T | CardError] = [late] * len(waiting)

    def run(index: int) -> None:
        try:
            results[index] = waiting[index]()
        except CardError as error:
            results[index] = error

    threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(len(waiting))]
    give_up = time.monotonic() + deadline_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(give_up - time.monotonic(), 0))
    return list(results)


def nvidia_problem() -> str:
    """Why NVML cannot be used, or "" if it can."""
    [result] = side_by_side([nvidia.card_openers], DRIVER_DEADLINE_S)
    return str(result) if isinstance(result, CardError) else ""


def find_cards(deadline_s: float = DRIVER_DEADLINE_S) -> list[Card]:
    """In the order of their addresses."""
    [from_nvml] = side_by_side([nvidia.card_openers], DRIVER_DEADLINE_S)
    if isinstance(from_nvml, CardError):
        log.debug("NVML is not used: %s", from_nvml)
        from_nvml = []
    from_sysfs: list[Callable[[], Card]] = [
        partial(_SYSFS_CARDS[driver], folder)
        for driver, folder in sysfs.pci_devices()
        if driver in _SYSFS_CARDS
    ]
    cards = {}
    for result in side_by_side([*from_nvml, *from_sysfs], deadline_s):
        if isinstance(result, CardError):
            log.warning("a card could not be read: %s", result)
        else:
            cards[result.info.address] = result
    return [cards[address] for address in sorted(cards)]


def tunable_ranges(card: Card) -> dict[str, TunableRange]:
    """What an agent with --allow-tuning and no ceilings could set. This only reads."""
    [ranges] = side_by_side(
        [lambda: allowed_ranges(card.controls(), TuningOptions(allowed=True))], DRIVER_DEADLINE_S
    )
    return {} if isinstance(ranges, CardError) else ranges

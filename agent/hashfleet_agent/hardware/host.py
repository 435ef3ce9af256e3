"""An agent's entry point to its host's hardware."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.card import Card, CardError, DriverlessCard
from hashfleet_agent.hardware.device import DeviceHardware, SharedHostState
from hashfleet_agent.hardware.inventory import DRIVER_DEADLINE_S, call_in_parallel, find_cards
from hashfleet_agent.hardware.locks import HostSignal, Signal
from hashfleet_agent.hardware.monitor import CardMonitor
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.restoring import restore_and_log
from hashfleet_agent.hardware.tuner import Tuner
from hashfleet_agent.state_folder import lock_baselines
from hashfleet_agent.ticking import next_tick
from hashfleet_proto.v1.device_pb2 import DeviceInfo

log = logging.getLogger(__name__)

POLL_S = 1.0
# The quick tick is used only while a hold or a card's turn to start is waiting for one.
_TICK_S, _QUICK_TICK_S = 0.5, 0.25
_RESTORE_DEADLINE_S = 2.0


class HostHardware:
    """Finds the host's cards, polls those that are attached, and puts their settings back at the end."""

    def __init__(
        self,
        options: TuningOptions,
        state_dir: Path,
        on_change: Callable[[str], None],
        *,
        poll_s: float = POLL_S,
        hung_after_s: float = DRIVER_DEADLINE_S,
    ) -> None:
        self._options, self._state_dir = options, state_dir
        self._shared = SharedHostState(on_change, poll_s, hung_after_s)
        self._monitors: dict[str, CardMonitor] = {}
        self._devices: dict[str, DeviceHardware] = {}
        self._signals: tuple[HostSignal, HostSignal] | None = None
        self._resources = ExitStack()

    @property
    def cards(self) -> list[DeviceInfo]:
        return [monitor.card.info for monitor in self._monitors.values()]

    @property
    def is_taken(self) -> bool:
        """Whether a user of this host has paused or held the cards."""
        return self._shared.refusal() is not None

    async def start(self) -> None:
        """Find the cards, and put back any settings that a crashed agent left on them."""
        if self._options.allowed:
            self._resources.enter_context(lock_baselines(self._state_dir))
        self._monitors = await asyncio.to_thread(self._find_new_cards)
        try:
            hold, in_use = (
                self._resources.enter_context(closing(HostSignal(each)))
                for each in (Signal.HOLD, Signal.IN_USE)
            )
            self._signals = hold, in_use
        except AgentError as error:
            log.warning("`hashfleet hold` cannot reach this agent: %s", error)
        self._follow_holds()
        self._resources.callback(asyncio.create_task(self._tick()).cancel)

    async def look_for(self, addresses: Iterable[str]) -> None:
        """Search for cards again if any of these addresses has no card yet, as happens when a driver loads
        late.
        """
        if not set(addresses) - self._monitors.keys() - {CPU}:
            return
        found = await asyncio.to_thread(self._find_new_cards)
        self._monitors |= found
        for address in found.keys() & self._devices.keys():
            self._devices[address].poller.monitor = found[address]

    def attach(self, address: str) -> DeviceHardware:
        """Start polling a device. A card that is never attached is never tuned."""
        if address not in self._devices:
            monitor = self._monitors.get(address) or self._take_over(DriverlessCard(address))
            self._devices[address] = DeviceHardware(monitor, self._shared)
        return self._devices[address]

    def pause(self, reason: str) -> None:
        """Keep every device idle and at its stock settings, for this reason. An empty reason ends that."""
        self._shared.pause_reason = reason
        for device in self._devices.values():
            device.review()

    async def stop(self) -> None:
        """Restore every card's original settings. Call this after the workers have ended."""
        with self._resources:
            devices = list(self._devices.values())
            for device in devices:
                device.poller.stop()
            joins = [device.poller.thread.join for device in devices]
            results = await asyncio.to_thread(call_in_parallel, joins, _RESTORE_DEADLINE_S)
        for device, result in zip(devices, results, strict=True):
            if isinstance(result, CardError) and self._options.allowed:
                log.error("%s may not have been put back: %s; run `hashfleet reset`", device.address, result)

    def _find_new_cards(self) -> dict[str, CardMonitor]:
        deadline_s = self._shared.hung_after_s
        # Known cards are skipped, because taking one over again would put its settings back.
        cards = [card for card in find_cards(deadline_s) if card.info.address not in self._monitors]
        monitors = {}
        results = call_in_parallel([partial(self._take_over, card) for card in cards], deadline_s)
        for card, result in zip(cards, results, strict=True):
            if isinstance(result, CardError):
                log.warning("%s could not be read: %s", card.info.address, result)
            else:
                monitors[card.info.address] = result
        return monitors

    def _take_over(self, card: Card) -> CardMonitor:
        tuner = Tuner(card, self._options, self._state_dir)
        if self._options.allowed:
            restore_and_log(card.info.address, tuner)
        elif tuner.baseline.values:
            log.warning(
                "%s still has an earlier agent's %s; run `hashfleet reset`, or pass --allow-tuning",
                card.info.address,
                ", ".join(tuner.baseline.values),
            )
        return CardMonitor(card, tuner, self._options)

    async def _tick(self) -> None:
        while True:
            if self._shared.held or any(device.is_queued for device in self._devices.values()):
                await asyncio.sleep(_QUICK_TICK_S)
            else:
                await next_tick(_TICK_S)
            self._follow_holds()
            for device in self._devices.values():
                device.review()

    def _follow_holds(self) -> None:
        if self._signals is None:
            return
        hold, in_use = self._signals
        # A new hold is answered one tick late, because a worker may have been starting when it arrived.
        if self._shared.held and hold.is_raised_by_another():
            in_use.set(any(device.poller.workers for device in self._devices.values()))
        else:
            in_use.set(True)
            self._shared.held = hold.is_raised_by_another()

"""The local benchmark, which measures this host's cards without an agent."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

from hashfleet_agent.discovery.devices import DiscoveredDevice, merge
from hashfleet_agent.discovery.probe import CPU, probe_backends
from hashfleet_agent.discovery.selection import select_devices, wants_all_gpus
from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.card import Card, CardError
from hashfleet_agent.hardware.cooling import resolve_limits
from hashfleet_agent.hardware.keys import SENSORS, present
from hashfleet_agent.hardware.meter import CardMeter
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.measuring.process import MeasuringError, MeasuringProcess
from hashfleet_agent.measuring.race import run_race, with_winner
from hashfleet_agent.measuring.runner import Bandwidth, Load
from hashfleet_agent.measuring.windows import ReadCard, Timer
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.knobs import KnobValues
from hashfleet_proto.v1.device_pb2 import Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

log = logging.getLogger(__name__)

_HEAT_CHECK_S = 1

# Each device's window by its address, or the reason why it has none.
Windows = dict[str, Measurement | str]


async def choose_devices(
    cards: Sequence[Card], selection: str | None, backend: Language | None
) -> list[DiscoveredDevice]:
    """Return the selected devices, or the CPU if there is no GPU. `backend`, if given, must see them all."""
    probe_results = await probe_backends()
    devices = merge(probe_results, [card.info for card in cards])
    chosen = select_devices(devices, selection, cpu_fallback=True)
    if not chosen:
        raise AgentError("this host has no GPU or CPU that can mine; `hashfleet doctor` says what to install")
    if backend and (unseen := [device.address for device in chosen if backend not in device.backends]):
        cause = f" ({probe_result})" if isinstance(probe_result := probe_results[backend], str) else ""
        raise AgentError(f"{backend} does not see {unseen[0]}{cause}; change --backend or --devices")
    if wants_all_gpus(selection) and [device.address for device in chosen] == [CPU]:
        log.warning("no usable GPU was found, so the CPU is used; `hashfleet doctor` says why")
    return chosen


def one_of_each_model(devices: Sequence[DiscoveredDevice]) -> list[DiscoveredDevice]:
    firsts: dict[str, DiscoveredDevice] = {}
    for device in devices:
        firsts.setdefault(device.model, device)
    return list(firsts.values())


async def measure_bandwidths(devices: Sequence[DiscoveredDevice]) -> dict[str, Bandwidth]:
    """Return the memory bandwidth of each device that can be measured, by its address."""
    bandwidths = {}
    for device in devices:
        process = MeasuringProcess(device)
        try:
            bandwidths[device.address] = await process.measure_bandwidth()
        except MeasuringError as error:
            log.warning("%s: its memory bandwidth could not be measured: %s", device.address, error)
        finally:
            await process.close()
    return bandwidths


def warn_of_other_processes(card: Card) -> None:
    if others := CardMeter(card).other_processes(()):
        ids = ", ".join(str(each.pid) for each in others)
        log.warning("%s is also used by other processes (%s), which may slow it", card.info.address, ids)


def _reader(card: Card | None) -> ReadCard:
    meter = CardMeter(card) if card else None

    async def read() -> tuple[Telemetry, float | None]:
        return (
            (await asyncio.to_thread(meter.sample), meter.take_energy_j()) if meter else (Telemetry(), None)
        )

    return read


def _overheating(card: Card) -> str:
    """Say which of the card's temperatures has reached its default limit. Return "" if none has."""
    with suppress(CardError):
        limits, _ = resolve_limits(Settings(), card.slowdown_temperatures(), TuningOptions())
        for sensor, celsius in present(card.telemetry(), SENSORS).items():
            if celsius >= limits[sensor].pause_c:
                return f"its {SENSORS[sensor]} temperature reached {limits[sensor].pause_c:g} °C"
    return ""


async def _unless_overheating(card: Card | None, step: Awaitable[Measurement | None]) -> Measurement | None:
    """Run a step of a bench, and end it if the card gets too hot. No agent can pause a bench."""
    running = asyncio.ensure_future(step)
    try:
        while card and not running.done():
            if reason := await asyncio.to_thread(_overheating, card):
                raise MeasuringError(f"{reason}, so its bench was stopped; check its fans and airflow")
            await asyncio.wait([running], timeout=_HEAT_CHECK_S)
        return await running
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


@dataclass(frozen=True, slots=True)
class Setup:
    """What a bench measures."""

    algorithm: str
    # None means each device's preferred backend.
    backend: Language | None
    knobs: KnobValues
    # None for each device's default.
    launch_ms: float | None
    solo: bool
    profile: bool

    def load_for(self, device: DiscoveredDevice) -> Load:
        config = KernelConfig(self.algorithm, self.backend or device.backends[0], self.knobs)
        return Load(config, self.solo, self.profile)


class Variant(Protocol):
    """One of the things that a bench compares: this build with certain knobs, or another build."""

    name: str
    version: str

    async def window(self, addresses: Sequence[str]) -> Windows:
        """Time one window on all of these devices at once."""

    async def make_way(self) -> None:
        """Release the cards, so that another variant can be measured."""


class ThisBuild:
    """A variant that this installation measures itself, in one measuring process for each device."""

    def __init__(
        self,
        name: str,
        version: str,
        setup: Setup,
        order: BenchOrder,
        cards: Mapping[DiscoveredDevice, Card | None],
    ) -> None:
        self.name, self.version = name, version
        self._raced: set[DiscoveredDevice] = set()
        self._cards = {device.address: card for device, card in cards.items()}
        self._timers = {
            device.address: Timer(
                MeasuringProcess(device), _reader(card), setup.load_for(device), setup.launch_ms, order
            )
            for device, card in cards.items()
        }

    async def window(self, addresses: Sequence[str]) -> Windows:
        windows: Windows = {}

        async def take(step: Callable[[Timer], Awaitable[Measurement | None]], address: str) -> None:
            try:
                if measurement := await _unless_overheating(
                    self._cards[address], step(self._timers[address])
                ):
                    windows[address] = measurement
            except MeasuringError as error:
                windows[address] = str(error)

        # No card is timed while another races, compiles or has its hits checked.
        for step in (self._race, Timer.prepare, Timer.time, Timer.check):
            await asyncio.gather(*(take(step, address) for address in addresses if address not in windows))
        return windows

    async def _race(self, timer: Timer) -> None:
        """Measure the kernel variant that the device would mine with. Run the race first if no agent has."""
        if timer.process.device not in self._raced:
            self._raced.add(timer.process.device)
            race = await run_race(timer.process, timer.load.config)
            timer.load = replace(timer.load, config=with_winner(timer.load.config, race))

    async def make_way(self) -> None:
        await asyncio.gather(*(timer.process.close() for timer in self._timers.values()))


@dataclass(slots=True)
class BenchResult:
    """What one variant has done on one device."""

    variant: Variant
    device: DiscoveredDevice
    windows: list[Measurement] = field(default_factory=list)
    error: str = ""


async def run_bench(
    variants: Sequence[Variant],
    devices: Sequence[DiscoveredDevice],
    windows: int,
    on_window: Callable[[BenchResult], None],
) -> list[BenchResult]:
    """Time each variant's windows. They take turns as A B B A, so that a warming card favours neither."""
    results = [BenchResult(variant, device) for device in devices for variant in variants]
    try:
        for number in range(windows):
            for variant in variants[:: -1 if number % 2 else 1]:
                going = [each for each in results if each.variant is variant and not each.error]
                await _take_turn(variant, going, on_window)
                if len(variants) > 1:
                    await variant.make_way()
    finally:
        for variant in variants:
            await variant.make_way()
    return results


async def _take_turn(
    variant: Variant, results: Sequence[BenchResult], on_window: Callable[[BenchResult], None]
) -> None:
    windows = await variant.window([each.device.address for each in results]) if results else {}
    for result in results:
        if isinstance(window := windows[result.device.address], str):
            result.error = window
        else:
            result.windows.append(window)
            on_window(result)

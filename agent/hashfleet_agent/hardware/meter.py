"""Measuring the energy that a card uses. Nothing here writes to the card."""

import time
from collections.abc import Collection
from typing import NamedTuple

from hashfleet_agent.hardware.card import Card, CardError, CardProcess
from hashfleet_agent.hardware.keys import optional
from hashfleet_proto.readings import MAX_POWER_W
from hashfleet_proto.v1.device_pb2 import Telemetry

# Drivers update a counter in steps, so a reading can be up to this old.
_COUNTER_LAG_S = 1.0
# A counter that has not moved for this long has stopped.
_COUNTER_STUCK_S = 3.0


class _Sample(NamedTuple):
    counter_j: float | None
    power_w: float | None
    at: float


class EnergyMeter:
    """Adds up joules from the card's energy counter, or from its power while the counter misbehaves."""

    def __init__(self) -> None:
        self._last: _Sample | None = None
        self._joules: float | None = None
        self._counter_moved_at = 0.0
        # After a faulty step, the counter's next step may only be its return to the true value.
        self._counter_is_suspect = False

    def note(self, counter_j: float | None, power_w: float | None, now: float) -> bool:
        """Take in a reading. Returns whether the counter went back, as it does when the driver is reset."""
        last, self._last = self._last, _Sample(counter_j, power_w, now)
        if last is None:
            self._counter_moved_at = now
            return False
        elapsed_s = now - last.at
        counted = None if counter_j is None or last.counter_j is None else counter_j - last.counter_j
        if counted is not None and self._is_believable(counted, elapsed_s, now):
            self._joules = (self._joules or 0) + counted
        elif powers := [watts for watts in (power_w, last.power_w) if watts is not None]:
            self._joules = (self._joules or 0) + sum(powers) / len(powers) * elapsed_s
        return counted is not None and counted < 0

    def _is_believable(self, counted_j: float, elapsed_s: float, now: float) -> bool:
        was_suspect = self._counter_is_suspect
        if counted_j:
            self._counter_moved_at = now
            self._counter_is_suspect = not 0 < counted_j <= MAX_POWER_W * (elapsed_s + _COUNTER_LAG_S)
        elif now - self._counter_moved_at >= _COUNTER_STUCK_S:
            self._counter_is_suspect = True
        return not (was_suspect or self._counter_is_suspect)

    def take_j(self) -> float | None:
        joules, self._joules = self._joules, None
        return joules


class CardMeter:
    """Reads a card during a bench. Its calls block. A card that fails gives no readings, and no error."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._energy = EnergyMeter()

    def sample(self) -> Telemetry:
        try:
            telemetry, counter_j = self._card.telemetry(), self._card.energy_j()
        except CardError:
            telemetry, counter_j = Telemetry(), None
        self._energy.note(counter_j, optional(telemetry, "power_w"), time.monotonic())
        return telemetry

    def take_energy_j(self) -> float | None:
        """Return the energy used since the previous call, up to the latest sample."""
        return self._energy.take_j()

    def other_processes(self, own_pids: Collection[int]) -> list[CardProcess] | None:
        """Return other compute processes on the card, or None if the driver gives no list.

        In a container the driver's ids may not be ours, so call this before using the card.
        """
        try:
            processes = self._card.occupancy().processes
            return [each for each in processes if each.pid not in own_pids and not each.is_graphics]
        except CardError:
            return None

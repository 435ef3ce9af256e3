"""Reading a card over time. Nothing here writes to it."""

import time
from collections.abc import Collection

from hashfleet_agent.hardware.card import Card, CardError, CardProcess
from hashfleet_agent.hardware.keys import optional
from hashfleet_proto.v1.device_pb2 import Telemetry


class EnergyAccount:
    """Joules from the card's counter, or else from its power."""

    def __init__(self) -> None:
        self._last: tuple[float | None, float | None, float] | None = None
        self._joules: float | None = None

    def note(self, counter_j: float | None, power_w: float | None, now: float) -> bool:
        """Returns whether the counter has started again, as it does when the driver is reset."""
        last, self._last = self._last, (counter_j, power_w, now)
        if last is None:
            return False
        last_j, last_w, then = last
        counted = None if counter_j is None or last_j is None else counter_j - last_j
        if counted is not None and counted >= 0:
            self._joules = (self._joules or 0) + counted
        elif power_w is not None and last_w is not None:
            self._joules = (self._joules or 0) + (power_w + last_w) / 2 * (now - then)
        return counted is not None and counted < 0

    def take_j(self) -> float | None:
        joules, self._joules = self._joules, None
        return joules


class CardMeter:
    """For a bench. Its calls block, and a card that fails gives no readings rather than an error."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._energy = EnergyAccount()

    def sample(self) -> Telemetry:
        try:
            telemetry, counter_j = self._card.telemetry(), self._card.energy_j()
        except CardError:
            telemetry, counter_j = Telemetry(), None
        self._energy.note(counter_j, optional(telemetry, "power_w"), time.monotonic())
        return telemetry

    def take_energy_j(self) -> float | None:
        """What was used up to the latest sample, and has not been taken before."""
        return self._energy.take_j()

    def other_processes(self, own_pids: Collection[int]) -> list[CardProcess] | None:
        """None if the driver does not tell. In a container, ask before using the card: ids may differ."""
        try:
            return [each for each in self._card.occupancy().processes if each.pid not in own_pids]
        except CardError:
            return None

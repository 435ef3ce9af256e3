"""What the core remembers of each device's and agent's recent past, so that problems can be found."""

from dataclasses import dataclass
from math import exp, inf

from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.settings_pb2 import Settings

_WRONG_RESULTS_WINDOW_S = 1800
_OVERHEATING_WINDOW_S = 600
_POSITIONS_S = 5
_RECENT_S = 120
_USUAL_S = 6 * 3600
_LEAST_PAST_S = 1800
# Cloned hosts evict each other about every 20 s.
_EVICTIONS_WINDOW_S = 120
_FAULTS = (pb.DEVICE_STATE_FAILED, pb.DEVICE_STATE_QUARANTINED)


@dataclass(slots=True)
class Trend:
    """One device's recent past. Rates and wrong results count only under its present settings."""

    state: pb.DeviceState.ValueType = pb.DEVICE_STATE_UNSPECIFIED
    state_since: float = 0.0
    # The fault that the device is starting again after, if any.
    retrying_after: pb.DeviceState.ValueType = pb.DEVICE_STATE_UNSPECIFIED
    _last_cooling_at: float = -inf
    _previous_cooling_at: float = -inf

    _settings: Settings | None = None
    _algorithm: str = ""
    _wrong_results: int = 0
    _last_wrong_at: float = -inf
    _mining_s: float = 0.0
    _recent_rate: float = 0.0
    _usual_rate: float = 0.0
    _positions: float = 0.0
    _positions_s: float = 0.0

    def update(self, status: pb.DeviceStatus, settings: Settings | None, now: float) -> None:
        if status.state != self.state:
            self.enter(status.state, now)
        loaded, rate = status.algorithm, status.rate
        algorithm = loaded or self._algorithm
        if algorithm != self._algorithm or (settings is not self._settings and settings != self._settings):
            self._mining_s, self._wrong_results = 0.0, 0
            self._positions = self._positions_s = 0.0
        self._settings, self._algorithm = settings, algorithm
        for tally in status.tallies:
            if tally.wrong_results:
                self._wrong_results = self.wrong_results(now) + tally.wrong_results
                self._last_wrong_at = now
            if (mining_s := tally.mining_s) and tally.algorithm == loaded and rate:
                self._mined(rate, mining_s)
                fading = exp(-mining_s / _POSITIONS_S)
                self._positions = self._positions * fading + tally.positions
                self._positions_s = self._positions_s * fading + mining_s

    def enter(self, state: pb.DeviceState.ValueType, now: float) -> None:
        is_retry = state == pb.DEVICE_STATE_STARTING and self.state in _FAULTS
        self.retrying_after = self.state if is_retry else pb.DEVICE_STATE_UNSPECIFIED
        self.state, self.state_since = state, now
        if state == pb.DEVICE_STATE_COOLING:
            self._previous_cooling_at, self._last_cooling_at = self._last_cooling_at, now

    def _mined(self, rate: float, seconds: float) -> None:
        """Update two exponential moving averages. Each is a plain mean until it has its span of mining."""
        self._mining_s += seconds
        least_weight = seconds / self._mining_s
        self._recent_rate += (rate - self._recent_rate) * max(1 - exp(-seconds / _RECENT_S), least_weight)
        self._usual_rate += (rate - self._usual_rate) * max(1 - exp(-seconds / _USUAL_S), least_weight)

    def wrong_results(self, now: float) -> int:
        return self._wrong_results if now - self._last_wrong_at < _WRONG_RESULTS_WINDOW_S else 0

    def keeps_overheating(self, now: float) -> bool:
        return now - self._previous_cooling_at < _OVERHEATING_WINDOW_S

    def position_rate(self) -> float:
        """Return the positions searched a second, over the last seconds of mining, or 0 if unknown."""
        return self._positions / self._positions_s if self._positions_s else 0.0

    def rates(self) -> tuple[float, float]:
        """Return the recent and the usual rate. Both are 0 until the device has mined for long enough."""
        return (self._recent_rate, self._usual_rate) if self._mining_s >= _LEAST_PAST_S else (0.0, 0.0)


@dataclass(slots=True)
class Evictions:
    """The times at which an agent's open stream was replaced by a new stream under the same name.

    One eviction is normal after a network fault. Repeated evictions mean that two hosts share the name.
    """

    _last_at: float = -inf
    _previous_at: float = -inf
    _evicted_address: str = ""

    def note(self, evicted_address: str, now: float) -> None:
        self._previous_at, self._last_at, self._evicted_address = self._last_at, now, evicted_address

    def rival_address(self, now: float) -> str:
        """Return the address of the host that keeps being evicted, or "" when there is none."""
        return self._evicted_address if now - self._previous_at < _EVICTIONS_WINDOW_S else ""

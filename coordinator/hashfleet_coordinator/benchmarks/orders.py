"""Validates the bench and tune orders that operators give, and the measurements that agents return."""

import math

from hashfleet_coordinator.config.fleetfile.errors import nearest
from hashfleet_coordinator.errors import BadInput, CoordinatorError
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto import protocol
from hashfleet_proto.v1.tasks_pb2 import (
    GOAL_EFFICIENCY,
    GOAL_PROFIT,
    GOAL_SPEED,
    BenchOrder,
    Measurement,
    TuneOrder,
)

_HARDWARE_KEYS = ("power_limit_w", "core_offset_mhz", "memory_offset_mts")
_KNOB_KEYS = {
    protocol.KNOB_PREFIX + knob.name: None
    for algorithm in ALGORITHMS.values()
    for knob in algorithm.knobs
    if knob.candidates
}
TUNED_KEYS = (protocol.LAUNCH_KEY, *_KNOB_KEYS, *_HARDWARE_KEYS)
_LARGEST_MEASUREMENT_BYTES = 16_384


def _check_range(name: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise BadInput(f"{name} is {value:g}; give {lowest:g} to {highest:g}")


def check_bench(order: BenchOrder) -> None:
    _check_range("windows", order.windows, 1, protocol.MOST_WINDOWS)
    _check_range("window_s", order.window_s, protocol.SHORTEST_WINDOW_S, protocol.LONGEST_WINDOW_S)
    _check_range("warm_up_s", order.warm_up_s, 0, protocol.LONGEST_WINDOW_S)
    _check_range("least_hits", order.least_hits, 1, 100 * protocol.LEAST_TRIAL_HITS)


def check_tune(order: TuneOrder) -> None:
    if order.goal not in (GOAL_SPEED, GOAL_EFFICIENCY, GOAL_PROFIT):
        raise BadInput("the goal must be speed, efficiency or profit")
    _check_range("rounds", order.rounds, 1, protocol.MOST_WINDOWS)
    _check_range("trial_s", order.trial_s, protocol.SHORTEST_WINDOW_S, protocol.LONGEST_WINDOW_S)
    for key in order.keys:
        if key not in TUNED_KEYS:
            raise BadInput(f'"{key[:100]}" is not a key that can be tuned; {nearest(key[:100], TUNED_KEYS)}')


def check_measurement(measurement: Measurement, algorithm: str) -> None:
    numbers = [value for _, value in measurement.ListFields() if isinstance(value, float)]
    numbers += [*measurement.window_rates, *measurement.kernel_s.values()]
    if not (
        measurement.algorithm == algorithm
        and measurement.window_rates
        and measurement.elapsed_s > 0
        and measurement.ByteSize() <= _LARGEST_MEASUREMENT_BYTES
        and all(map(math.isfinite, numbers))
    ):
        raise CoordinatorError("its agent sent figures that make no sense; see the agent's log")

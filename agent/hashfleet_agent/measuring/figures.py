"""Arithmetic on measurements."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from google.protobuf.message import Message

from hashfleet_agent.hardware.keys import optional
from hashfleet_proto.v1.tasks_pb2 import Measurement

# The fields that Measurement shares with Telemetry.
_READINGS = ("power_w", "power_limit_w", "core_clock_mhz", "memory_clock_mhz", "temperature_c")
_COUNTS = (
    "elapsed_s",
    "launches",
    "work",
    "positions",
    "hits_checked",
    "hits_expected",
    "wrong_results",
    "approximate_results",
    "hits_lost",
    "rows_dropped",
)


def set_mean_readings(measurement: Measurement, samples: Sequence[Message]) -> None:
    for name in _READINGS:
        if values := [value for sample in samples if (value := optional(sample, name)) is not None]:
            setattr(measurement, name, fmean(values))


def combined(windows: Sequence[Measurement]) -> Measurement:
    whole = Measurement()
    whole.CopyFrom(windows[-1])
    whole.window_rates[:] = [rate for window in windows for rate in window.window_rates]
    for name in _COUNTS:
        setattr(whole, name, sum(getattr(window, name) for window in windows))
    set_mean_readings(whole, windows)
    whole.host_share = fmean(window.host_share for window in windows)
    kernel_s: Counter[str] = Counter()
    for window in windows:
        kernel_s.update(dict(window.kernel_s))
    whole.kernel_s.update(kernel_s)
    faults = [
        (number, window.parity_fault) for number, window in enumerate(windows, 1) if window.parity_fault
    ]
    whole.parity_fault = "in window {}, {}".format(*faults[0]) if faults else ""
    return whole

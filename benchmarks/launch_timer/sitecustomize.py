"""Makes each worker note the device's own speed, for `benchmarks.fleet_rate`.

Put this folder on PYTHONPATH, and name a file in LAUNCH_TIMES_FILE. Each launch adds a line: when it ended on
the monotonic clock, its positions (or 0 if it was stopped early), and the seconds that the device took.
"""

import os
import sys
import time
from typing import Any


def _time_launches(path: str) -> None:
    from hashfleet_kernels.search.pipeline import Finished, Pipeline

    wait, file = Pipeline.wait, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def wait_and_note(pipeline: Pipeline[Any]) -> Finished[Any]:
        finished = wait(pipeline)
        whole = finished.range.count if finished.result.positions_done == finished.range.count else 0
        os.write(file, f"{time.monotonic()} {whole} {finished.result.device_s}\n".encode())
        return finished

    Pipeline.wait = wait_and_note  # type: ignore[method-assign, assignment]


if "hashfleet_agent.worker" in sys.orig_argv and "LAUNCH_TIMES_FILE" in os.environ:
    _time_launches(os.environ["LAUNCH_TIMES_FILE"])

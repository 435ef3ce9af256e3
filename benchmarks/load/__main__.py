"""Measures a coordinator under simulated agents, on loopback. Exits 1 when a check or target is missed."""

import argparse
import logging
import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.load.figures import TARGET_AGENTS
from benchmarks.load.pacing import RunFailed
from benchmarks.load.workload import Workload
from hashfleet_coordinator.process import raise_open_files_limit

MOST_AGENTS = 10_000
MOST_PAGES = 100
LONGEST_S = 3600
_SPARE_FILES = 100


def _read_workload() -> Workload:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("--agents", type=int, default=TARGET_AGENTS, help="default: %(default)s")
    parser.add_argument(
        "--steady", type=int, default=240, help="seconds on each server; default: %(default)s"
    )
    parser.add_argument(
        "--churn",
        type=int,
        default=0,
        help="seconds of agents joining and leaving; the memory target needs at least 1800",
    )
    parser.add_argument(
        "--job-interval", type=float, default=10, help="seconds between jobs; default: %(default)s"
    )
    parser.add_argument(
        "--worker-names", action="store_true", help="give each agent its own pool connection, and pool shares"
    )
    parser.add_argument("--pages", type=int, default=0, help="browsers that keep the first screen open")
    parser.add_argument("--database", metavar="URL", help="an empty PostgreSQL database; default: SQLite")
    given = parser.parse_args()
    if not 1 <= given.agents <= MOST_AGENTS:
        parser.error(f"--agents must be from 1 to {MOST_AGENTS}")
    if not (1 <= given.steady <= LONGEST_S and 0 <= given.churn <= LONGEST_S):
        parser.error(f"--steady must be from 1, and --churn from 0, to {LONGEST_S} seconds")
    if not 0.5 <= given.job_interval <= 60:
        parser.error("--job-interval must be from 0.5 to 60 seconds")
    if not 0 <= given.pages <= MOST_PAGES:
        parser.error(f"--pages must be from 0 to {MOST_PAGES}")
    if raise_open_files_limit() < (files := given.agents * (1 + given.worker_names) + _SPARE_FILES):
        parser.error(f"that many agents need {files} open files; raise `ulimit -Hn`")
    return Workload(
        given.agents,
        given.steady,
        given.churn,
        job_interval_s=given.job_interval,
        worker_names=given.worker_names,
        pages=given.pages,
        database=given.database,
    )


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def main() -> int:
    workload = _read_workload()
    # gRPC reads these as it loads.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from benchmarks.load.run import run

    # Each agent would tell of the restart.
    logging.getLogger("hashfleet_agent").setLevel(logging.ERROR)
    # A shell's background job ignores SIGINT, and SIGTERM would then do nothing either.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with tempfile.TemporaryDirectory() as folder:
            figures = uvloop.run(run(workload, Path(folder), partial(print, flush=True)))
    except KeyboardInterrupt:
        sys.exit("stopped")
    except (RunFailed, ExceptionGroup) as error:
        if not isinstance(failure := _first(error), RunFailed):
            raise
        sys.exit(f"error: {failure}")
    checks = [*figures.soundness(), *(figures.targets() if workload.agents == TARGET_AGENTS else ())]
    for check in checks:
        print("ok    " if check.is_met else "MISSED", check.text)
    return 0 if all(check.is_met for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())

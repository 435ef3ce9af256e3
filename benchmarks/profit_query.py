"""Times `coordinatorctl profit --since 30d`, start-up included, against a real coordinator.

    python -m benchmarks.profit_query [--devices 1000] [--database EMPTY-POSTGRESQL-URL]

A query values the unsettled hours from single shares, and those hours span 75 minutes at most. So whatever
the time, the present hour gets that many minutes' shares, one every 20 s from each device. No agent is
connected. Each answer is checked against the amounts that were stored.
"""

import argparse
import csv
import os
import sys
import tempfile
import time
from contextlib import closing
from math import isclose
from pathlib import Path
from random import Random

import psutil
from sqlalchemy import Connection, func, select

from benchmarks.history_query import RUNS, control, coordinator, median_seconds
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.earnings import earnings_hours, earnings_series, market_samples
from hashfleet_coordinator.database.tables.history import shares, work_minutes, work_series
from hashfleet_coordinator.earnings.ledger import SETTLING_DELAY_S, hour_of
from hashfleet_coordinator.earnings.samples import PoolSample
from hashfleet_coordinator.history.work_sums import ADDITIVE, DAY_S, HOUR_S, MINUTE_S
from hashfleet_coordinator.state_folder import StateFolder

DAYS = 30
TARGET_S = 2.0
QUERIES = (
    *(f"profit --since 30d --by {group}" for group in ("fleet", "agent", "device", "model", "coin")),
    "profit --since 30d --format csv",
)
_SHARE_WORK = 2e10
_PRICE, _REWARD, _BLOCK_WORK = 38.5, 0.3, 4e14
_SHARE_INTERVAL_S = 20


def fill(connection: Connection, devices: int) -> float:
    """Store the history, and return its revenue."""
    random, now = Random(1), time.time()
    names = [
        {"agent": f"rig{number // 8}", "device": f"0000:0{number % 8}:00.0"} for number in range(devices)
    ]
    series = [{"id": number, **each} for number, each in enumerate(names, 10**6)]
    connection.execute(earnings_series.insert(), [each | {"coin": "quantus"} for each in series])
    unsettled = hour_of(now)
    # The first hour is left out, so that the answer stays the same if an hour ends during the run.
    for start in range(unsettled - DAYS * DAY_S + HOUR_S, unsettled, HOUR_S):
        amounts = ("coins", "revenue", "expected_revenue", "wall_energy_j", "cost")
        rows = [
            {"start": start, "series": each["id"], **{name: random.random() for name in amounts}}
            for each in series
        ]
        connection.execute(earnings_hours.insert(), rows)

    pools = {"main": PoolSample("quantus", _PRICE, _REWARD, _BLOCK_WORK)._asdict()}
    samples = [
        {"time": moment, "revision": 1, "pools": pools, "is_settled": moment < unsettled}
        for moment in range(unsettled - DAYS * DAY_S, unsettled + HOUR_S, 300)
    ]
    connection.execute(market_samples.insert(), samples)

    mined = {"pool": "main", "algorithm": "quantus"}
    connection.execute(
        work_series.insert(), [each | mined | {"first_seen": 0, "last_seen": now} for each in series]
    )
    for start in range(unsettled, unsettled + HOUR_S, MINUTE_S):
        rows = [{"start": start, "series": each["id"], **dict.fromkeys(ADDITIVE, 60.0)} for each in series]
        connection.execute(work_minutes.insert(), rows)
    share = {"verdict": "accepted", "reason": "", "pool_job_id": "1", "target": bytes(64), "is_block": False}
    rounds = (HOUR_S + SETTLING_DELAY_S) // _SHARE_INTERVAL_S
    for number in range(rounds):
        found = {"time": unsettled + HOUR_S * number / rounds, "difficulty": _SHARE_WORK}
        connection.execute(
            shares.insert(), [each | mined | share | found | {"hash": random.randbytes(64)} for each in names]
        )
    settled: float = connection.execute(select(func.sum(earnings_hours.c.revenue))).scalar_one()
    return settled + rounds * devices * _SHARE_WORK / _BLOCK_WORK * _REWARD * _PRICE


def processor_seconds() -> float:
    """Return the CPU time of all that this process has started. A PostgreSQL server is not among that."""
    running = (child.cpu_times() for child in psutil.Process().children())
    return sum(each.user + each.system for each in running) + sum(os.times()[2:4])


def measure(folder: Path, line: str) -> float:
    """Print a command's time and the CPU time behind it, and return the former."""
    before = processor_seconds()
    median = median_seconds(folder, line)
    print(f"  {(processor_seconds() - before) / RUNS:.2f} s of CPU a run", flush=True)
    return median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--database", help="an empty PostgreSQL database to use instead of SQLite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # An installed program starts from compiled bytecode, whatever this shell says about writing it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        url = arguments.database or f"sqlite:///{StateFolder(folder).database}"
        with closing(open_database(url)) as database, database.transaction() as connection:
            revenue = fill(connection, arguments.devices)
        with coordinator(folder, url):
            for line in QUERIES:
                as_csv = line if "csv" in line else f"{line} --format csv"
                rows = csv.DictReader(control(folder, as_csv).stdout.splitlines())
                assert isclose(sum(float(row["revenue"]) for row in rows), revenue, rel_tol=1e-6), line
            medians = [measure(folder, line) for line in (*QUERIES, "--version")]
    return 0 if max(medians) < TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main())

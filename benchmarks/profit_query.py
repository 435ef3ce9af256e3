"""Times `coordinatorctl profit --since 30d`, start-up included, against a real coordinator.

    python -m benchmarks.profit_query [--devices 1000] [--database EMPTY-POSTGRESQL-URL]

The hours that are not settled yet get 75 minutes' worth of shares, one every 20 s from each device. Their
minutes of work follow the clock, so the query is slowest just before a quarter past the hour.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random

from sqlalchemy import Connection

from benchmarks.history_query import control, coordinator, median_seconds
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.earnings import earnings_hours, earnings_series, market_samples
from hashfleet_coordinator.database.tables.history import shares, work_minutes, work_series
from hashfleet_coordinator.earnings.ledger import SETTLING_DELAY_S, PoolSample, hour_of
from hashfleet_coordinator.history.work_sums import ADDITIVE, DAY_S, HOUR_S, MINUTE_S
from hashfleet_coordinator.state_folder import StateFolder

DAYS = 30
TARGET_S = 2.0
QUERIES = ("profit --since 30d", "profit --since 30d --by device", "profit --since 30d --format csv")
_SHARE_INTERVAL_S = 20


def fill(connection: Connection, devices: int) -> None:
    random, now = Random(1), time.time()
    names = [
        {"agent": f"rig{number // 8}", "device": f"0000:0{number % 8}:00.0"} for number in range(devices)
    ]
    series = [{"id": number, **each} for number, each in enumerate(names, 10**6)]
    connection.execute(earnings_series.insert(), [each | {"coin": "quantus"} for each in series])
    unsettled = hour_of(now - SETTLING_DELAY_S)
    for start in range(unsettled - DAYS * DAY_S, unsettled, HOUR_S):
        amounts = ("coins", "revenue", "expected_revenue", "wall_energy_j", "cost")
        rows = [
            {"start": start, "series": each["id"], **dict.fromkeys(amounts, random.random())}
            for each in series
        ]
        connection.execute(earnings_hours.insert(), rows)

    pools = {"main": PoolSample("quantus", 38.5, 0.3, 4e14)._asdict()}
    samples = [
        {"time": moment, "revision": 1, "pools": pools, "is_settled": moment < unsettled}
        for moment in range(unsettled - DAYS * DAY_S, int(now), 300)
    ]
    connection.execute(market_samples.insert(), samples)

    mined = {"pool": "main", "algorithm": "quantus"}
    connection.execute(
        work_series.insert(), [each | mined | {"first_seen": 0, "last_seen": now} for each in series]
    )
    for start in range(unsettled, int(now), MINUTE_S):
        rows = [{"start": start, "series": each["id"], **dict.fromkeys(ADDITIVE, 60.0)} for each in series]
        connection.execute(work_minutes.insert(), rows)
    share = {"verdict": "accepted", "reason": "", "pool_job_id": "1", "target": bytes(64), "is_block": False}
    rounds = (HOUR_S + SETTLING_DELAY_S) // _SHARE_INTERVAL_S
    for number in range(rounds):
        found = {"time": unsettled + (now - unsettled) * number / rounds, "difficulty": 2e10}
        connection.execute(
            shares.insert(), [each | mined | share | found | {"hash": random.randbytes(64)} for each in names]
        )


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
            fill(connection, arguments.devices)
        with coordinator(folder, url):
            medians = [median_seconds(folder, line) for line in (*QUERIES, "--version")]
            (row,) = json.loads(control(folder, f"{QUERIES[0]} --format json").stdout)
        assert row["devices"] == arguments.devices
        assert abs(row["revenue"] / (0.5 * arguments.devices * DAYS * 24) - 1) < 0.05
    return 0 if max(medians) < TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main())

"""Times `coordinatorctl history --since 30d`, start-up included, against a real coordinator.

python benchmarks/history_query.py [--devices 100] [--database EMPTY-POSTGRESQL-URL]
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

from sqlalchemy import Table, func, select, text

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.history import shares, work_hours, work_minutes
from hashfleet_coordinator.history.recorder import Recorder, RecorderLimits
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.history.work_sums import DAY_S, HOUR_S, MINUTE_S
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import ShareRecord, WorkRecord
from hashfleet_coordinator.state_folder import StateFolder

DAYS = 30
SAMPLE_SHARES = 20_000
RUNS = 5
TARGET_S = 1.0
QUERIES = ("history --since 30d", "history --since 30d --group-by day", "history --since 30d --plot")
FLEET_FILE = """
pools:
  practice: {algorithm: quantus, url: "practice://local"}
prices:
  standard: {per_kwh: 0.25}
  peak: {per_kwh: 0.40, match: {when: {days: mon-fri, hours: "16:30-21:00", zone: Europe/Berlin}}}
"""


def work_record(random: Random, names: tuple[str, str], start: int, size_s: int) -> WorkRecord:
    """Whole numbers take less room than fractions, so the amounts are as uneven as real ones."""
    seconds = size_s * random.uniform(0.999, 1.001)
    return WorkRecord(
        start,
        *names,
        "main",
        "quantus",
        observed_s=seconds,
        mining_s=seconds,
        claimed_work=1e9 * seconds,
        verified_work=1e9 * seconds * random.uniform(0.9, 1.1),
        proof_shares=size_s // 20,
        energy_j=250 * seconds,
        temperature_c=random.uniform(60, 70),
    )


async def fill(database: Database, device_count: int) -> None:
    """Hours for the whole time, and minutes for as long as they are kept by default."""
    random, now = Random(1), int(time.time())
    devices = [(f"rig-{number // 8:03}", f"0000:{number % 8:02}:00.0") for number in range(device_count)]
    recorder = Recorder(database, RecorderLimits(flush_timeout_s=600))
    minutes_from = int(now - Retention().minutes_s) // HOUR_S * HOUR_S
    for hour in range((now - DAYS * DAY_S) // HOUR_S * HOUR_S, now, HOUR_S):
        size_s = MINUTE_S if hour >= minutes_from else HOUR_S
        for start in range(hour, min(hour + HOUR_S, now), size_s):
            for names in devices:
                recorder.work(work_record(random, names, start, size_s))
        await recorder.flush()
        if size_s == HOUR_S:
            with database.transaction() as connection:
                connection.execute(work_minutes.delete())
    for number in range(SAMPLE_SHARES):
        moment, names = now - SAMPLE_SHARES + number + random.random(), random.choice(devices)
        share = ShareRecord(
            random.randbytes(32),
            moment,
            *names,
            "main",
            "quantus",
            Verdict.ACCEPTED,
            pool_job_id=f"{number:08x}",
            target=random.randbytes(32),
            difficulty=1e10 / 3,
            latency_s=0.03,
        )
        recorder.share(share)
    await recorder.flush()
    assert not recorder.dropped + recorder.queued


def bytes_per_row(database: Database, table: Table) -> float:
    """Indexes included."""
    size = (
        "SELECT pg_total_relation_size(CAST(:name AS regclass))"
        if database.is_shared
        else "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name = :name"
    )
    with database.transaction(read_only=True) as connection:
        rows = connection.execute(select(func.count()).select_from(table)).scalar_one()
        return float(connection.execute(text(size), {"name": table.name}).scalar_one() / rows)


def control(folder: Path, line: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "hashfleet.ctl", "--state-dir", str(folder), *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@contextmanager
def coordinator(folder: Path, url: str) -> Iterator[None]:
    (folder / "fleet.yaml").write_text(FLEET_FILE)
    options = ["--state-dir", str(folder), "--config", str(folder / "fleet.yaml"), "--database", url]
    options += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--log-level", "warning"]
    with subprocess.Popen([sys.executable, "-m", "hashfleet", "coordinator", *options]) as process:
        try:
            while not StateFolder(folder).address() or control(folder, "events").returncode:
                assert process.poll() is None, "the coordinator did not start"
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def median_seconds(folder: Path, line: str) -> float:
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        control(folder, line).check_returncode()
        times.append(time.perf_counter() - started)
    print(
        f"coordinatorctl {line}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s of {RUNS}"
    )
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100)
    parser.add_argument("--database", help="an empty PostgreSQL database to use instead of SQLite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # An installed program starts from compiled bytecode, whatever this shell says about writing it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        url = arguments.database or f"sqlite:///{StateFolder(folder).database}"
        with closing(open_database(url)) as database:
            asyncio.run(fill(database, arguments.devices))
            print(f"hours: {24 * bytes_per_row(database, work_hours):.0f} bytes a device-day")
            print(f"minutes: {1440 * bytes_per_row(database, work_minutes):.0f} bytes a device-day")
            print(f"shares: {bytes_per_row(database, shares):.0f} bytes each")
        with coordinator(folder, url):
            medians = [median_seconds(folder, line) for line in (*QUERIES, "--version")]
            rows = json.loads(control(folder, f"{QUERIES[0]} --format json").stdout)
        assert len(rows) == arguments.devices
        assert all(row["cost"] and abs(row["mining_s"] / (DAYS * DAY_S) - 1) < 0.01 for row in rows)
    return 0 if medians[0] < TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main())

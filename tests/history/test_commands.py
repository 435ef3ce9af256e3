"""`coordinatorctl` against the real service and guard, over TLS, with a read-only token."""

import asyncio
import csv
import json
import time
from datetime import UTC, datetime
from itertools import product
from types import SimpleNamespace

import grpc
import pytest

from hashfleet.failures import CommandError
from hashfleet_coordinator.api.rpc.guard import Guard
from hashfleet_coordinator.api.rpc.history import HistoryService
from hashfleet_coordinator.auth.tokens import Role
from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.history.retention import prune
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_coordinator.queries.history_rows import HistoryQuery, parse_moment
from hashfleet_coordinator.queries.rows import to_json
from hashfleet_proto.v1.history_pb2_grpc import add_HistoryServiceServicer_to_server
from tests.history.records import DAY, HOUR, MONDAY, event, new_recorder, record, share, work
from tests.support.in_process import invoke_ctl
from tests.support.stand_in_coordinator import self_signed


@pytest.fixture(autouse=True)
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


class Control:
    def __init__(self):
        self.prices = {}
        self.options = []

    async def authenticate(self, _credential):
        return SimpleNamespace(name="viewer", role=Role.READ_ONLY)

    async def run(self, line):
        result = await asyncio.to_thread(invoke_ctl, *self.options, *line.split())
        assert result.exit_code == 0, result.stderr
        return result

    async def pick(self, line, *keys):
        rows = json.loads((await self.run(f"{line} --format json")).stdout)
        return [tuple(row[key] for key in keys) if keys[1:] else row[keys[0]] for row in rows]


@pytest.fixture
async def ctl(database, tmp_path):
    control = Control()
    token, credentials = self_signed()
    (tmp_path / "token").write_text(token.encode())
    server = grpc.aio.server(interceptors=[Guard(control)])
    add_HistoryServiceServicer_to_server(
        HistoryService(HistoryQueries(database, lambda: control.prices)), server
    )
    port = server.add_secure_port("127.0.0.1:0", credentials)
    control.options = ["--coordinator", f"127.0.0.1:{port}", "--token-file", str(tmp_path / "token")]
    await server.start()
    yield control
    await server.stop(None)


def mining(since, until, **changes):
    return [work(start, **changes) for start in range(since, until, 60)]


def steady(since, until, **changes):
    """As `mining`, for devices that were first seen before `since`."""
    return [work(MONDAY - DAY, **changes), *mining(since, until, **changes)]


async def test_shares_stream_newest_first_across_pages(ctl, database):
    await record(database, *(share(number, time=MONDAY + number // 700) for number in range(1200)))
    newest_first = [f"{number:064x}" for number in reversed(range(1200))]
    assert await ctl.pick("shares", "hash") == newest_first
    assert await ctl.pick("shares --limit 501", "hash") == newest_first[:501]
    glance = await ctl.run("shares")
    assert (len(glance.stdout.splitlines()), "--limit" in glance.stderr) == (21, True)


async def test_shares_are_filtered_and_counted(ctl, database):
    await record(
        database,
        share(1, difficulty=10, is_block=True, latency_s=0.5),
        share(2, Verdict.REJECTED, agent="rig_2", difficulty=10),
        share(3, agent="rigx2", pool="spare", device="cpu"),
        share(4, time=MONDAY + 23 * HOUR, difficulty=5),
    )
    for line, numbers in {
        "--agent RIG_2": [2],
        "--agent rig?*": [3, 2],
        "--agent %": [],
        "--device rig/01:00.0": [4, 1],
        "--device cpu --pool spare": [3],
        "--verdict Rejected": [2],
        "--blocks": [1],
        "--since 2026-01-06": [4],
        "--until 2026-01-05T00:00:02Z": [1],
    }.items():
        assert [int(each, 16) for each in await ctl.pick(f"shares {line}", "hash")] == numbers, line
    keys = ("day", "pool", "accepted", "rejected", "blocks", "accepted_work")
    assert await ctl.pick("shares --by day,pool --until 2026-01-08", *keys) == [
        ("2026-01-06", "main", 1, 0, 0, 5),
        ("2026-01-05", "main", 1, 1, 1, 10),
        ("2026-01-05", "spare", 1, 0, 0, 0),
    ]
    assert "quantus 4 3 0 1 0 0 1 500 ms" in " ".join((await ctl.run("shares --by fleet")).stdout.split())


async def test_events_are_counted_and_their_text_stays_text(ctl, database):
    crash = EventKind.WORKER_CRASHED
    await record(database, event(), event(MONDAY + 1, crash), event(MONDAY + 2, crash, "=1+1\x1b[2J"))
    assert await ctl.pick("events --group-by device", "agent", "kind", "count") == [
        ("rig", "agent-joined", 1),
        ("rig", "worker-crashed", 2),
    ]
    output = (await ctl.run("events --kind worker-crashed --format csv")).stdout
    assert [row["message"] for row in csv.DictReader(output.splitlines())] == ["'=1+1\\x1b[2J", "hello"]


async def test_history_keeps_algorithms_apart_and_counts_silence_as_downtime(ctl, database):
    idle = {"pool": "", "algorithm": "", "mining_s": 0, "claimed_work": 0}
    await record(
        database,
        *steady(MONDAY, MONDAY + HOUR, temperature_c=70),
        *mining(MONDAY + HOUR, MONDAY + 2 * HOUR, **idle),
        *steady(MONDAY, MONDAY + 4 * HOUR, agent="unmetered", energy_j=None),
        *steady(MONDAY, MONDAY + 4 * HOUR, agent="solver", algorithm="equihash-192-7"),
    )
    line = "history --since 2026-01-05T00:00Z --until 2026-01-05T04:00Z"
    keys = ("unit", "claimed_rate", "uptime", "work_per_joule", "temperature_max_c", "cost")
    assert await ctl.pick(f"{line} --by fleet", *keys) == [
        ("solutions", 100, 1, 0.5, None, None),
        ("hashes", 125, 0.625, 0.25, 70, None),
    ]
    assert await ctl.pick(f"{line} --agent rig --by pool", "pool", "energy_j") == [
        ("", 720_000),
        ("main", 720_000),
    ]
    table = " ".join((await ctl.run(line)).stdout.split())
    assert "rig 0000:01:00.0 quantus 25 H/s 0 H/s 25.0% 400 Wh 0.25 H/J 70 C" in table


async def test_adjoining_ranges_add_up_before_and_after_minutes_are_pruned(ctl, database):
    async def halves():
        ranges = ("--since 2026-01-05T00:00Z --until 2026-01-05T01:20Z", "--since 2026-01-05T01:20Z")
        return [await ctl.pick(f"history {each}", "mining_s") for each in ranges]

    await record(database, *mining(MONDAY, MONDAY + 3 * HOUR))
    assert await halves() == [[80 * 60], [100 * 60]]
    await prune(database, Retention(), MONDAY + 10 * DAY)
    assert await halves() == [[60 * 60], [120 * 60]]


async def test_cost_follows_labels_and_windows_through_a_change_of_clocks(ctl, database):
    saturday = int(datetime(2025, 3, 29, tzinfo=UTC).timestamp())
    peak = {"when": {"hours": "16:30-18:00", "zone": "Europe/Berlin"}, "labels": {"site": "garage"}}
    ctl.prices["peak"] = Price.model_validate({"match": peak, "per_kwh": "3"})
    recorder = new_recorder(database)
    recorder.labels("rig", {"site": "garage"})
    # 15:00 to 16:00 UTC holds half an hour of the peak in winter time, and an hour of it in summer time.
    hours = [saturday + day * DAY + 15 * HOUR for day in (0, 1, 7)]
    for agent in ("rig", "other"):
        records = (each for hour in hours for each in mining(hour, hour + HOUR, agent=agent))
        await record(database, *records, recorder=recorder)
    line = "history --since 2025-03-01 --until 2025-05-01"
    assert "leaves out 0.7 kWh" in (await ctl.run(line)).stderr
    ctl.prices["flat"] = Price.model_validate({"per_kwh": "1"})
    for _ in ("from minutes", "from hours"):
        assert await ctl.pick(line, "cost") == pytest.approx([0.6, 0.4 + 0.6 + 0.6])
        await prune(database, Retention(), saturday + 30 * DAY)


async def test_days_are_local_and_a_silent_day_is_a_row_of_zeros(ctl, database):
    await record(database, *steady(MONDAY + 22 * HOUR, MONDAY + 25 * HOUR))
    assert await ctl.pick("history --since 2026-01-05 --until 2026-01-08 --by day", "day", "mining_s") == [
        ("2026-01-07", 0),
        ("2026-01-06", 2 * HOUR),
        ("2026-01-05", HOUR),
    ]


async def test_each_algorithm_gets_its_own_plot(ctl, database):
    await record(
        database, work(time.time() - 600), work(time.time() - 600, agent="b", algorithm="equihash-192-7")
    )
    first, second = (await ctl.run("history --since 1h --plot")).stdout.split("quantus: rate")
    assert ("Sol/s" in first, "H/s" in first, "H/s" in second, "\x1b" in second) == (True, False, True, False)
    assert "no cost to plot" in (await ctl.run("history --metric cost")).stderr


async def test_an_empty_csv_listing_has_the_header_of_a_full_one(ctl, database):
    await record(database, share(1), event(), work())
    for line in ("history", "shares", "shares --by pool", "events", "events --by device"):
        full, empty = [
            (await ctl.run(f"{line} --since 2026-01-01 --agent {agent} --format csv")).stdout.splitlines()
            for agent in ("rig", "nobody")
        ]
        assert (len(full), empty) == (2, full[:1]), line


async def test_a_server_gives_the_rows_that_the_commands_print(ctl, database):
    await record(database, share(1), event(), *mining(MONDAY, MONDAY + 120))
    history = HistoryQueries(database, dict)
    sources = {"shares": history.share_rows, "events": history.event_rows, "history": history.work_rows}
    for (command, rows_of), groups in product(sources.items(), ((), ("day", "pool"))):
        query = HistoryQuery("2026-01-01", "2026-01-09", groups=frozenset(groups))
        flags = "".join(f" --by {group}" for group in groups)
        printed = await ctl.run(f"{command} --since 2026-01-01 --until 2026-01-09 --format json{flags}")
        assert json.loads(to_json([row async for row in rows_of(query)])) == json.loads(printed.stdout) != []


async def test_an_empty_history_is_an_empty_list_and_bad_flags_are_bad_usage(ctl):
    for line in ("history --since 100y", "history --by day", "shares --by day", "events"):
        assert await ctl.pick(line, "agent") == []
    for line, cause in {
        "history --since soon": "is not a time",
        "history --since 7": "is not a time",
        "history --since 1d --until 2d": "must be earlier",
        "history --since 50y --by day": "at most 4000",
        "history --by week": "cannot group by",
        "shares --verdict good": "accepted",
    }.items():
        with pytest.raises((BadInput, CommandError), match=cause) as refusal:
            await ctl.run(line)
        assert isinstance(refusal.value, BadInput) or refusal.value.status == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7d", "2026-06-24T12:00Z"),
        (" 2 hours ago", "2026-07-01T10:00Z"),
        ("Yesterday", "2026-06-29T22:00Z"),
        ("9:30", "2026-07-01T07:30Z"),
        ("2026-01", "2025-12-31T23:00Z"),
        ("2026-01-31 14:30", "2026-01-31T13:30Z"),
        ("2026-01-31t14:30:00+05:30", "2026-01-31T09:00Z"),
        ("1900-01-01", "1970-01-01T00:00Z"),
    ],
)
def test_times_as_people_type_them(text, expected):
    assert parse_moment("--since", text, datetime(2026, 7, 1, 12, tzinfo=UTC)) == datetime.fromisoformat(
        expected
    )

"""What the core's state turns into."""

import asyncio
import math
import socket
from dataclasses import replace
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hashfleet_coordinator.api.metrics.exporter import Exporter
from hashfleet_coordinator.api.metrics.server import serve_metrics
from hashfleet_coordinator.errors import NotFound
from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.policy import Directive
from hashfleet_coordinator.mining.pools import PoolSpec
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import algorithm_capability
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DeviceInfo, DeviceStatus, WorkTally
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.prometheus import Scrape, check_metrics, fetch

HOSTILE = 'a"} 1\nhashfleet_forged{x="\\ é\r\x1b'


class Rig:
    def __init__(self):
        self.fleet = Fleet(Effects(Mock(), Mock(), Mock(), Mock()), Random(1))
        self.configure()
        self.exporter = Exporter(
            self.fleet, SimpleNamespace(lag_s=0, queued=0, dropped=0), lambda: 1, lambda: 0
        )

    def configure(self, pool="main", **settings):
        directive = Directive(Settings(**settings), 1)
        policy = SimpleNamespace(pools_for=lambda _: (pool,), directive_for=lambda *_: directive)
        self.fleet.configure([PoolSpec(pool, "", ALGORITHMS["decred"])], [], policy, 0)

    def connect(self, name="rig", text="plain"):
        info = DeviceInfo(address="cpu", model=text, vendor=text, driver=text)
        hello = Hello(version=text, devices=[info], capabilities=[algorithm_capability("decred")])
        self.agent = self.fleet.agent_connected(name, hello, "", 0)

    def report(self, state=DEVICE_STATE_MINING, **fields):
        status = DeviceStatus(address="cpu", state=state, **fields)
        self.fleet.agent_reported(self.agent, ConnectRequest(statuses=[status]), 1)

    def scrape(self):
        return Scrape("".join(self.exporter.scrape()))


@pytest.fixture
def rig():
    rig = Rig()
    rig.connect()
    return rig


def test_counters_start_at_zero_and_survive_an_agents_restart(rig):
    counters = [sample for sample in rig.scrape().samples if sample.name.endswith("_total")]
    assert {sample.value for sample in counters if "_process_" not in sample.name} == {0}
    assert rig.scrape().values("wrong_results_total", algorithm="decred") == [0]
    assert rig.scrape().values("device_shares_total") == [0] * 8

    for _ in range(2):
        rig.report(tallies=[WorkTally(algorithm="decred", work=5, wrong_results=1)], energy_j=3, restarts=2)
        rig.fleet.agent_disconnected(rig.agent, "it restarted", 2)
        rig.connect()
    scrape = rig.scrape()
    names = ("hashes_total", "wrong_results_total", "device_energy_joules_total", "device_restarts_total")
    assert [scrape.values(name) for name in names] == [[10], [2], [6], [4]]


def test_readings_are_in_base_units_and_a_missing_one_is_absent(rig):
    rig.report(telemetry={"core_clock_mhz": 2505, "fan_percent": 0, "temperature_c": 61, "power_w": math.nan})
    scrape = rig.scrape()
    assert scrape.values("device_clock_hertz") == [2.505e9]
    assert scrape.values("device_fan_ratio") == [0]
    assert [sample.labels["sensor"] for sample in scrape.find("device_temperature_celsius")] == ["core"]
    for name in ("power_watts", "power_limit_watts", "throttled", "energy_joules_total"):
        assert not scrape.find(f"device_{name}")

    rig.fleet.agent_disconnected(rig.agent, "it left", 2)
    assert not rig.scrape().find("device_temperature_celsius")
    assert rig.scrape().values("device_state", state="offline") == [1]


def test_what_is_forgotten_leaves_no_series(rig):
    rig.report(tallies=[WorkTally(algorithm="decred", work=5)])
    rig.configure(pool="other")
    rig.fleet.forget("rig", NotFound("forgotten"), 2)
    scrape = rig.scrape()
    assert not [sample for sample in scrape.samples if {"rig", "main"} & set(sample.labels.values())]
    assert scrape.values("blocks_total", pool="other") == [0]


def test_a_scrape_works_while_the_coordinator_hangs_up_on_its_pools(rig):
    rig.fleet.pools["main"].connections.clear()
    assert rig.scrape().values("pool_state", state="down") == [1]


def test_an_agents_text_stays_text_and_makes_no_new_series(rig):
    rig.connect("other", HOSTILE)
    rig.report(state=99, backend='"\n\\', tallies=[WorkTally(algorithm="made-up", work=1, job_switch_s=[1])])
    scrape = rig.scrape()
    check_metrics(scrape.text)
    assert scrape.values("device_info", model=HOSTILE, vendor=HOSTILE, driver=HOSTILE) == [1]
    assert scrape.values("agent_info", version=HOSTILE) == [1]
    assert scrape.values("device_assignment_info", backend='"\n\\') == [1]
    assert scrape.values("device_state", agent="other", state="unspecified") == [1]
    assert not scrape.find("forged")
    assert "made-up" not in scrape.text


def test_job_switches_fall_into_fine_buckets_and_impossible_ones_into_none(rig):
    rig.report(tallies=[WorkTally(algorithm="decred", job_switch_s=[0.018, 0.023, 0.028, -1, math.nan])])
    scrape = rig.scrape()
    buckets = [scrape.values("job_switch_seconds_bucket", le=le) for le in ("0.02", "0.025", "0.03", "+Inf")]
    assert buckets == [[1], [2], [3], [3]]
    assert scrape.values("job_switch_seconds_sum") == [pytest.approx(0.069)]


def test_the_checksum_follows_the_settings(rig):
    checksums = []
    for watts in (250, 200, 250):
        rig.configure(power_limit_w=watts)
        checksums += rig.scrape().values("device_settings_checksum")
    assert checksums[0] == checksums[2] != checksums[1]


def test_each_problem_has_a_series(rig):
    problem = Problem("feed-down", Severity.WARNING, "it is down", "wait", pool=HOSTILE, since=1234)
    scrape = Scrape("".join(replace(rig.exporter, problems=lambda: [problem]).scrape()))
    assert scrape.values("problem_start_time_seconds", id=problem.id, kind="feed-down", pool=HOSTILE) == [
        1234
    ]
    assert (
        scrape.values("problems", severity="warning"),
        scrape.values("problems", severity="critical"),
    ) == ([1], [0])


async def test_a_client_that_stalls_is_dropped(rig, monkeypatch):
    monkeypatch.setattr("hashfleet_coordinator.api.http.server.EXCHANGE_TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = asyncio.create_task(serve_metrics(listener, rig.exporter.scrape))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"GET /metrics HTTP/1.1\r\n")
        assert await reader.read() == b""
        writer.close()
        server.cancel()
        await asyncio.wait([server])


async def test_the_event_loop_runs_and_the_fleet_changes_during_a_scrape(rig):
    for number in range(500):
        rig.connect(f"rig-{number}")
    in_progress = []

    def scrape():
        in_progress.append(True)
        yield from rig.exporter.scrape()
        in_progress.clear()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = asyncio.create_task(serve_metrics(listener, scrape))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/metrics"
        text = asyncio.create_task(asyncio.to_thread(fetch, url))
        turns = 0
        while not text.done():
            await asyncio.sleep(0)
            if in_progress and turns < 500:
                rig.fleet.forget(f"rig-{turns}", NotFound("forgotten"), 2)
                turns += 1
        server.cancel()
        await asyncio.wait([server])
    assert turns > 3
    check_metrics(text.result())

"""When an agent mines alone, when it hands back, and what it keeps on disk."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from math import inf
from random import Random
from types import SimpleNamespace

import grpc
import pytest

from hashfleet_agent.errors import BadUsage
from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.link.stream import StreamEnded
from hashfleet_agent.options import AgentOptions, DirectFallback
from hashfleet_agent.standby import switch as switching
from hashfleet_agent.standby.timing import OutageClock
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello, Share
from tests.support.waiting import eventually

TOKEN = Token("0" * 16, "1" * 64, b"our fleet")
PLAN = {"document": "the plan", "logins": {"main": "abc"}}
WORK = {"assignments": [{"address": "cpu", "connection": 1}]}


def test_rigs_go_alone_after_about_30_s_but_not_all_at_once():
    moments = []
    for seed in range(100):
        clock = OutageClock(30, Random(seed), now=0)
        clock.connected(1)
        assert clock.alone_at == inf
        for failed_at in (1000, 1001, 1005):
            clock.lost(failed_at)
        moments.append(clock.alone_at - 1000)
    assert 27 <= min(moments) < 28
    assert 29 < max(moments) <= 30


@pytest.mark.parametrize(("silent_s", "wait_s"), [(0, 30), (20, 10), (86400, 2), (-86400, 30)])
def test_a_restart_does_not_begin_the_wait_again(silent_s, wait_s):
    assert max(wait_s - 3, 2) <= OutageClock(30, Random(0), 0, silent_s).alone_at <= wait_s


def test_a_coordinator_that_keeps_crashing_cannot_keep_the_cards_idle():
    clock = OutageClock(30, Random(0), now=0)
    for up_at in range(0, 60, 15):
        clock.connected(up_at)
        clock.lost(up_at + 5)
    assert clock.alone_at < 60


def test_a_coordinator_that_has_flapped_must_stay_up_for_longer():
    clock, waits = OutageClock(30, Random(0), now=0), []
    for now in (0, 100, 200, 5000):
        clock.went_alone(now)
        clock.connected(now)
        waits.append(clock.hand_back_at(has_work=True) - now)
        clock.handed_back(now)
    assert waits == [10, 20, 20, 10]


def test_a_wait_of_under_a_second_is_refused():
    with pytest.raises(BadUsage, match="remove direct_fallback"):
        DirectFallback("module", after_s=0)


@pytest.mark.parametrize("words", [["agent"], ["service", "run", "agent"], ["status"]])
def test_an_agent_loads_no_coordinator_until_it_needs_a_standby(words):
    code = (
        "import atexit, runpy, sys, hashfleet.service.flags; atexit.register(lambda: print(*sys.modules));"
        " runpy.run_module('hashfleet', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, *words, "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    heavy = ("hashfleet_coordinator.mining", "hashfleet_coordinator.config", "sqlalchemy")
    assert not [name for name in loaded.split() if name.startswith(heavy)]


class RecordingHost:
    def __init__(self):
        self.outbox, self.received = Outbox(), []

    def introduce(self):
        return ConnectRequest(hello=Hello(devices=[{"address": "cpu"}]))

    def receive(self, response):
        self.received.append(response)

    def report(self, *, everything):
        return ConnectRequest()

    def lose_coordinator(self, reason):
        self.received.clear()


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """Runs a switch whose standbys are only records."""
    standbys = []

    class RecordedStandby:
        def __init__(self, module, setup, plan, host):
            self.ended, self.documents = asyncio.Future(), [plan.document]
            standbys.append(self)

        def follow(self, plan):
            self.documents.append(plan.document)

        def detach(self):
            pass

        async def close(self, grace_s):
            pass

    monkeypatch.setattr(switching, "StandbyProcess", RecordedStandby)
    monkeypatch.setattr(switching, "_FIRST_RETRY_S", 0.01)
    fallback = SimpleNamespace(standby_module="", after_s=0.05)

    @asynccontextmanager
    async def running(token=TOKEN):
        host = RecordingHost()
        switch = switching.StandbySwitch(host, AgentOptions(tmp_path, direct_fallback=fallback), token)
        task = asyncio.create_task(switch.run())
        yield switch, host
        task.cancel()
        await switch.stop(0)

    return SimpleNamespace(running=running, standbys=standbys, plan=tmp_path / "direct-fallback.json")


def connect(switch, **fields):
    switch.introduce()
    switch.receive(ConnectResponse(welcome={"protocol": 1}, **fields))


def lose(switch, code=grpc.StatusCode.UNAVAILABLE):
    switch.note_end(StreamEnded("it ended", code=code))
    switch.lose_coordinator("it ended")


async def go_alone(switch):
    connect(switch, standby_plan=PLAN)
    lose(switch)
    await eventually(lambda: switch.is_alone, "the standby")


async def test_a_returning_coordinator_gets_the_cards_only_once_it_has_work_for_them(rig):
    async with rig.running() as (switch, host):
        await go_alone(switch)
        connect(switch, standby_plan=PLAN | {"document": "a newer plan"}, desired={"assignments": [{}]})
        await asyncio.sleep(0.2)
        assert switch.is_alone
        assert not host.received
        assert "mines alone" in switch.report(everything=True).statuses[0].reason
        assert rig.standbys[0].documents == ["the plan", "a newer plan"]
        switch.receive(ConnectResponse(desired=WORK, jobs=[{"pool": "main"}]))
        await eventually(lambda: not switch.is_alone, "the hand-back")
        (orders,) = host.received
        assert orders.desired == ConnectResponse(desired=WORK).desired
        assert orders.jobs
        assert orders.HasField("welcome")


async def test_streams_that_end_at_once_do_not_disturb_the_standby_and_one_that_dies_is_replaced(rig):
    async with rig.running() as (switch, host):
        await go_alone(switch)
        for _ in range(5):
            connect(switch, standby_plan=PLAN, desired=WORK)
            lose(switch)
            await asyncio.sleep(0.02)
        assert len(rig.standbys) == 1
        assert switch.is_alone
        assert not host.received
        rig.standbys[0].ended.set_result("was killed")
        await eventually(lambda: len(rig.standbys) == 2, "another standby")


@pytest.mark.parametrize(
    "contact",
    [
        pytest.param(connect, id="the key is off, or the coordinator is of release 0.1.0"),
        pytest.param(lambda switch: lose(switch, grpc.StatusCode.PERMISSION_DENIED), id="revoked"),
    ],
)
async def test_the_next_contact_erases_the_plan_and_ends_the_standby(rig, contact):
    async with rig.running() as (switch, _):
        await go_alone(switch)
        await eventually(rig.plan.exists, "the plan to be stored")
        assert switch.introduce().hello.standby_logins.keys() <= {"main"}
        contact(switch)
        await eventually(lambda: not (switch.is_alone or rig.plan.exists()), "the plan to be erased")
    assert not list(rig.plan.parent.iterdir())


async def test_an_agent_that_is_cut_off_for_bad_shares_does_not_take_them_to_the_pool(rig):
    async with rig.running() as (switch, _):
        connect(switch, standby_plan=PLAN)
        lose(switch, grpc.StatusCode.RESOURCE_EXHAUSTED)
        await asyncio.sleep(0.2)
        assert not rig.standbys


async def test_a_plan_outlasts_a_restart_but_not_a_move_to_another_fleet(rig):
    async with rig.running() as (switch, _):
        connect(switch, standby_plan=PLAN)
        await eventually(lambda: switch.report(everything=False).hello.standby_logins, "a new hello")
    answered = rig.plan.with_suffix(".answered")
    assert time.time() - answered.stat().st_mtime < 60
    os.utime(answered, (0, 0))
    async with rig.running() as (switch, _):
        await eventually(lambda: switch.is_alone, "the standby")
    async with rig.running(replace(TOKEN, ca_der=b"another fleet")) as (switch, _):
        await eventually(lambda: not rig.plan.exists(), "the plan to be erased")
    assert [each.documents for each in rig.standbys] == [["the plan"]]


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"member": 1, "document": 2, "logins": 3}', b"\xff"])
async def test_a_damaged_plan_is_erased(rig, content, caplog):
    rig.plan.write_bytes(content)
    async with rig.running():
        await eventually(lambda: not rig.plan.exists(), "the plan to be erased")
    assert "cannot be read" in caplog.text


async def test_a_share_that_a_lost_coordinator_may_have_submitted_outlasts_the_agent(rig, monkeypatch):
    async with rig.running() as (switch, host):
        monkeypatch.setattr(host.outbox, "unacknowledged_shares", lambda: [Share(claim={"hash": b"\1"})])
        connect(switch, standby_plan=PLAN)
        lose(switch)
        monkeypatch.setattr(host.outbox, "unacknowledged_shares", list)
    async with rig.running() as (switch, _):
        connect(switch, standby_plan=PLAN)
        (record,) = switch.report(everything=True).backlog.records
        assert (record.share.hash, record.share.verdict) == (b"\1", "unknown")
        assert not switch.report(everything=True).HasField("backlog")
        switch.receive(ConnectResponse(backlog_stored=record.sequence))
        assert not switch.report(everything=True).HasField("backlog")
        assert not list(rig.plan.parent.glob("backlog-*"))

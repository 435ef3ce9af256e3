"""Notifiers on a real database, with a made-up fleet and a stand-in for the sending."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from hashfleet_coordinator.config.fleetfile.notifications import NotificationTarget
from hashfleet_coordinator.database.tables.history import events
from hashfleet_coordinator.errors import DatabaseUnavailable
from hashfleet_coordinator.notifications import controller, decisions, delivery
from hashfleet_coordinator.notifications.controller import Notifier
from hashfleet_coordinator.notifications.store import StateStore
from hashfleet_coordinator.queries import kinds
from hashfleet_coordinator.queries.earnings import sum_earnings
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING
from hashfleet_proto.v1.fleet_pb2 import CoordinatorView, DeviceView, PoolView
from tests.support.waiting import eventually

NO_JOB = kinds.NO_JOB.problem("pool main is down", pool="main")


class World:
    def __init__(self, database):
        self.database, self.leader = database, "first"
        self.targets = {"phone": NotificationTarget(url="json://receiver.invalid", after=0)}
        self.problems, self.database_problem, self.is_practice = [], "", False
        self.sent, self.answering, self.looks = [], asyncio.Event(), 0
        self.answering.set()

    async def send(self, url, title, body, tone):
        self.sent.append(title.removeprefix("Hashfleet: "))
        await self.answering.wait()
        return ""

    def fleet(self):
        self.looks += 1
        return FleetSnapshot(
            [CoordinatorView(started={"seconds": 1}, problem=self.database_problem)],
            devices=[DeviceView(pool="main", state=DEVICE_STATE_MINING)],
            pools=[PoolView(name="main", practice=self.is_practice)],
            problems=self.problems,
            taken_at=time.time(),
        )

    def earnings(self, request):
        return sum_earnings(self.database, request, {}, time.time())

    @asynccontextmanager
    async def notifier(self, name="first"):
        history = HistoryQueries(self.database, dict)
        notifier = Notifier(
            self.database,
            lambda: self.targets,
            self.fleet,
            history,
            self.earnings,
            lambda: self.leader == name,
        )
        running = asyncio.create_task(notifier.run())
        try:
            yield notifier
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def has_sent(self, *titles):
        """Wait for these messages, and for some more steps in which no other may come."""
        await eventually(lambda: len(self.sent) >= len(titles), titles)
        looks = self.looks
        await eventually(lambda: self.looks > looks + 30, "more steps")
        assert self.sent == list(titles)

    async def stored(self, change=lambda state: state):
        return await StateStore(self.database).change(change)


@pytest.fixture
def world(database, monkeypatch, caplog):
    made = World(database)
    monkeypatch.setattr(delivery, "send", made.send)
    for name in ("_STEP_S", "_BLOCKS_STEP_S", "_SUMMARY_STEP_S", "_HEARTBEAT_S"):
        monkeypatch.setattr(controller, name, 0.01)
    for name in ("_SHORTEST_WAIT_S", "SETTLING_S"):
        monkeypatch.setattr(decisions, name, 0)
    yield made
    assert not [record for record in caplog.get_records("call") if record.exc_info]


async def test_a_stop_in_mid_send_does_not_repeat_the_message_but_a_crash_does(world, monkeypatch):
    monkeypatch.setattr(decisions, "CLAIM_S", 0.2)
    world.problems = [NO_JOB]
    world.answering.clear()
    async with world.notifier():
        await world.has_sent("1 new problem")
    async with world.notifier() as notifier:
        await world.has_sent("1 new problem", "1 new problem")
        asyncio.get_running_loop().call_soon(world.answering.set)
        await notifier.finish()
    world.problems = []
    async with world.notifier():
        await world.has_sent("1 new problem", "1 new problem", "1 problem ended")


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_a_change_of_leader_in_mid_send_repeats_and_loses_nothing(world):
    world.problems = [NO_JOB]
    world.answering.clear()
    async with world.notifier("first"), world.notifier("second"):
        await world.has_sent("1 new problem")
        world.leader = "second"
        await world.has_sent("1 new problem")
        world.answering.set()
        world.problems = []
        await world.has_sent("1 new problem", "1 problem ended")


async def test_an_outage_of_the_database_is_announced_once(world, monkeypatch):
    async def fail(_):
        raise DatabaseUnavailable("it is down")

    async with world.notifier("first"), world.notifier("second"):
        await world.has_sent()
        with monkeypatch.context() as outage:
            outage.setattr(world.database, "run", fail)
            world.leader = None if world.database.is_shared else "first"
            await world.has_sent()
            world.database_problem, world.problems = "down", [kinds.DATABASE_DOWN.problem("down")]
            await world.has_sent("1 new problem")
        await world.has_sent("1 new problem")
        world.database_problem, world.problems = "", []
        world.leader = "second" if world.database.is_shared else "first"
        await world.has_sent("1 new problem", "1 problem ended")


async def test_a_block_and_a_summary_that_a_restart_would_miss_are_sent_once(world):
    async def find_block():
        row = dict.fromkeys(("agent", "device", "pool", "actor", "message"), "")
        insert = events.insert().values(time=time.time(), kind="block", **row)
        await world.database.run(lambda connection: connection.execute(insert))

    def go_back_a_day(state):
        state.targets["phone"].summarized_at -= 86400

    world.targets = {
        "phone": NotificationTarget(url="json://receiver.invalid", daily_summary=True, zone="UTC")
    }
    # A block from before the target was added is no news.
    await find_block()
    async with world.notifier():
        await world.has_sent()
    await find_block()
    await world.stored(go_back_a_day)
    for _ in range(2):
        async with world.notifier():
            await eventually(lambda: len(world.sent) == 2, "both messages")
            await world.has_sent(*world.sent[:2])
    block, summary = sorted(world.sent)
    assert block == "1 block found"
    assert summary.startswith("summary of 20")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_the_heartbeat_is_called_only_while_the_fleet_earns(world, receiver):
    world.targets, world.is_practice = (
        {"deadman": NotificationTarget(heartbeat_url=receiver.heartbeat_url)},
        True,
    )
    async with world.notifier() as notifier:
        await world.has_sent()
        assert not receiver.heartbeats
        world.is_practice = False
        await eventually(lambda: len(receiver.heartbeats) >= 2, "two heartbeats")
        receiver.status = 500
        [problem] = await eventually(lambda: list(notifier.problems()), "a problem")
        assert problem.id == "heartbeat-failed:deadman"
        receiver.status = 200
        await eventually(lambda: not list(notifier.problems()), "the problem's end")

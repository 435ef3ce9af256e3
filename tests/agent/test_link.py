"""Joining a coordinator, and being turned away."""

import asyncio
import gc
import socket
import stat

import grpc
import psutil
import pytest

from hashfleet_agent.errors import AgentError
from hashfleet_agent.link import reconnecting
from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.link.reconnecting import Reconnector
from hashfleet_agent.state_folder import load_key, locked
from hashfleet_proto.channels import Address
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, Hello
from tests.support.stand_in_coordinator import self_signed
from tests.support.waiting import eventually


class HostWithNoDevices:
    def __init__(self):
        self.outbox = Outbox()
        self.losses = []

    def introduce(self):
        return ConnectRequest(hello=Hello(version="test"))

    def receive(self, response):
        pass

    def report(self, *, everything):
        return ConnectRequest()

    def lose_coordinator(self, reason):
        self.losses.append(reason)


@pytest.mark.parametrize(
    "code", ["UNAUTHENTICATED", "PERMISSION_DENIED", "ALREADY_EXISTS", "FAILED_PRECONDITION"]
)
async def test_a_first_refusal_is_fatal(coordinator, code):
    coordinator.refusal = (grpc.StatusCode[code], "the cause")
    with pytest.raises(AgentError, match=f"{coordinator.address} refused this agent: the cause"):
        await Reconnector([coordinator.address], coordinator.token, {}, HostWithNoDevices()).run()


async def test_another_fleets_token_is_fatal(coordinator):
    with pytest.raises(AgentError, match="not the one that made this token"):
        await Reconnector([coordinator.address], self_signed()[0], {}, HostWithNoDevices()).run()


async def test_a_later_refusal_is_logged_once_and_retried(coordinator, monkeypatch, caplog):
    monkeypatch.setattr(reconnecting, "REFUSED_RETRY_S", 0.05)
    link = Reconnector([coordinator.address], coordinator.token, {}, HostWithNoDevices())
    running = asyncio.create_task(link.run())
    await eventually(lambda: link.is_connected, "the first stream")
    coordinator.refusal = (grpc.StatusCode.UNAUTHENTICATED, "revoked")
    await coordinator.stop()
    await coordinator.start(coordinator.address.port)
    await eventually(lambda: coordinator.attempts >= 4, "retries")
    coordinator.refusal = None
    await eventually(lambda: len(coordinator.hellos) == 2 and link.is_connected, "the second stream")
    link.leave()
    await running
    assert sum("revoked" in record.message for record in caplog.records) == 1


async def test_a_silent_coordinator_is_passed_over(coordinator, monkeypatch):
    monkeypatch.setattr(reconnecting, "FIRST_WELCOME_DEADLINE_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host, silent_address = HostWithNoDevices(), Address(*silent.getsockname())
        monkeypatch.setattr(reconnecting.random, "randrange", lambda _: 0)
        link = Reconnector([silent_address, coordinator.address], coordinator.token, {}, host)
        running = asyncio.create_task(link.run())
        await eventually(lambda: link.is_connected, "the second coordinator")
        link.leave()
        await running
    assert host.losses[0] == f"the coordinator at {silent_address} did not answer in time"


async def test_an_agent_waits_longer_each_time_for_a_coordinator_that_is_swamped(coordinator, monkeypatch):
    monkeypatch.setattr(reconnecting, "FIRST_WELCOME_DEADLINE_S", 0.1)
    coordinator.welcome_delay_s, host = 0.4, HostWithNoDevices()
    link = Reconnector([coordinator.address], coordinator.token, {}, host)
    running = asyncio.create_task(link.run())
    await eventually(lambda: link.is_connected, "a late welcome")
    link.leave()
    await running
    assert host.losses[:2] == [f"the coordinator at {coordinator.address} did not answer in time"] * 2


async def test_an_agent_with_nothing_to_tell_still_reports(coordinator):
    """A coordinator drops a silent stream."""
    link = Reconnector([coordinator.address], coordinator.token, {}, HostWithNoDevices())
    running = asyncio.create_task(link.run())
    await eventually(lambda: coordinator.messages >= 4, "the hello and three empty reports")
    link.leave()
    await running
    assert coordinator.attempts == 1


@pytest.fixture
def without_garbage_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_garbage_collection")
@pytest.mark.parametrize("ending", ["leaves", "is cancelled", "is refused"])
async def test_a_stream_takes_its_connection_with_it(coordinator, ending):
    def connections():
        ends = (each.raddr for each in psutil.Process().net_connections() if each.status == "ESTABLISHED")
        return sum(end.port == coordinator.address.port for end in ends)

    if ending == "is refused":
        coordinator.refusal = (grpc.StatusCode.RESOURCE_EXHAUSTED, "not now")
    link = Reconnector([coordinator.address], coordinator.token, {}, HostWithNoDevices())
    running = asyncio.create_task(link.run())
    await eventually(lambda: coordinator.attempts >= 2 or link.is_connected, "two refusals, or a welcome")
    coordinator.refusal = None
    await eventually(lambda: link.is_connected and connections() == 1, "one connection")

    running.cancel() if ending == "is cancelled" else link.leave()
    await asyncio.wait([running])
    await eventually(lambda: connections() == 0, "its connection to close")


def test_the_key_is_private_kept_and_checked(tmp_path):
    key, path = load_key(tmp_path), tmp_path / "agent-key"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text(f"\ufeff{key}\r\n")
    assert load_key(tmp_path) == key
    path.write_text(key[:10])
    with pytest.raises(AgentError, match="damaged"):
        load_key(tmp_path)


def test_a_state_folder_takes_one_agent(tmp_path):
    with locked(tmp_path), pytest.raises(AgentError, match="another agent is using"), locked(tmp_path):
        pass

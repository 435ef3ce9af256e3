"""Real coordinators and a real agent, with a receiver on loopback."""

from urllib.request import urlopen

from hashfleet_proto.v1.fleet_pb2 import GetSnapshotRequest
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub
from hashfleet_proto.v1.history_pb2 import ListEventsRequest
from hashfleet_proto.v1.history_pb2_grpc import HistoryServiceStub
from hashfleet_proto.v1.profiles_pb2 import GetConfigurationRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub
from tests.support.fleet import free_port
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrd
from tests.support.mocks.receiver import SECRET
from tests.support.waiting import wait_until


def test_a_rig_that_falls_and_returns_makes_two_messages_across_a_restart(fleet, receiver, database_url):
    """On PostgreSQL the leader stops for good, and the second coordinator takes over."""
    is_shared = database_url.startswith("postgresql")
    targets = {
        "phone": {"url": receiver.url, "severity": "critical", "after": "0s"},
        "deadman": {"heartbeat_url": receiver.heartbeat_url},
    }
    if not is_shared:
        targets["broken"] = {"url": f"json://127.0.0.1:{free_port()}/{SECRET}"}
    with running(Dcrd(4_000_000, advances=True)) as node:
        config = fleet.fleet_file(pools={"node": node.keys}, notifications=targets)
        flags = ("--database", database_url, "--log-level", "debug")
        leader = other = fleet.coordinator("--config", config, *flags)
        if is_shared:
            leader.wait_for_log("now leads")
            other = fleet.coordinator(*flags, name="other")
        rig = fleet.agent("rig7", other)
        wait_until(lambda: receiver.saying("a block from rig7/cpu") and receiver.heartbeats, "a block")
        rig.stop()

    [fallen] = wait_until(lambda: receiver.saying("CRITICAL: agent-down"), "the rig's fall")
    assert "agent rig7 is not connected" in fallen["message"]
    assert "What to do: Check the rig's power" in fallen["message"]
    assert leader.stop() == 0
    if not is_shared:
        leader.start()
        leader.wait_until_serving()
    rig.start()
    wait_until(lambda: receiver.saying("Ended: agent-down"), "the rig's return")
    assert len(receiver.saying("CRITICAL: agent-down")) == len(receiver.saying("Ended: agent-down")) == 1
    rig.stop()

    connection = other.connection()
    if not is_shared:

        def failures():
            found = connection.call(FleetServiceStub(connection.channel).GetSnapshot, GetSnapshotRequest())
            return [each.message for each in found.problems if each.id == "notification-failed:broken"]

        assert "refused the connection" in wait_until(failures, "the broken target's problem")[0]
        tried = other.try_ctl("notify", "test")
        rows = [" ".join(line.split()[:3]) for line in tried.stdout.splitlines()[1:]]
        assert rows == ["phone message yes", "deadman heartbeat yes", "broken message no"]
        assert (tried.returncode, len(receiver.saying("test message"))) == (1, 1)
        assert SECRET not in tried.stdout + tried.stderr
    with connection.channel, urlopen(f"http://{other.metrics_address}/metrics") as metrics:
        file = connection.call(
            ProfileServiceStub(connection.channel).GetConfiguration, GetConfigurationRequest()
        ).file
        events = list(
            connection.stream(HistoryServiceStub(connection.channel).ListEvents, ListEventsRequest())
        )
        assert "url: <redacted>" in file
        assert "notifications.phone" in str(events)
        assert SECRET not in f"{file}{events}{metrics.read()}{leader.log}{other.log}{rig.log}"

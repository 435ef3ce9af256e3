import pytest

from hashfleet_coordinator.errors import OverLimit
from hashfleet_coordinator.mining import limits
from hashfleet_proto import protocol
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, DeviceEvent, Hello, Share
from hashfleet_proto.v1.device_pb2 import DeviceInfo, DeviceStatus, WorkTally
from tests.support.simulation.bench import Rig
from tests.support.simulation.toy import toy_hello

ADDRESS = toy_hello().devices[0].address


def send_bad_shares(rig, number, now):
    rig.send(*(rig.find(extranonce=0) for _ in range(number)), now=now)


def test_an_agent_that_keeps_sending_bad_shares_is_cut_off_alone_and_for_a_while(bench, rig):
    honest = Rig(bench, "honest")
    send_bad_shares(rig, limits.BAD_SHARES, now=0)
    assert not bench.ended
    send_bad_shares(rig, 1, now=0)
    assert [(agent.name, type(error)) for agent, error in bench.ended] == [("rig", OverLimit)]
    honest.send(honest.find())
    assert len(bench.submissions) == 1
    with pytest.raises(OverLimit, match="outside its sender's leases"):
        rig.connect(limits.CUT_OFF_S - 1)
    rig.connect(limits.CUT_OFF_S)
    assert rig.leases


def test_reconnecting_does_not_reset_the_limit(bench, rig):
    send_bad_shares(rig, limits.BAD_SHARES, now=0)
    rig.disconnect(1)
    rig.connect(2)
    send_bad_shares(rig, 1, now=2)
    assert bench.ended


def test_a_rare_bad_share_is_forgiven(bench, rig):
    for hour in range(2 * limits.BAD_SHARES):
        send_bad_shares(rig, 1, now=hour * 3600)
    assert not bench.ended


@pytest.mark.parametrize("figure", [float("nan"), float("inf"), -1, 1e30])
def test_a_cards_impossible_figures_cost_only_themselves(bench, rig, figure):
    (device,) = rig.agent.devices.values()
    algorithm = device.status.algorithm
    tally = WorkTally(algorithm=algorithm, work=7, mining_s=figure, job_switch_s=[figure])
    same = {name: getattr(device.status, name) for name in ("state", "worker_id", "algorithm")}
    odd = DeviceStatus(address=device.address, **same, rate=figure, host_share=figure, tallies=[tally])
    report = ConnectRequest(statuses=[odd])
    bench.fleet.agent_reported(rig.agent, report, 1)
    assert not bench.ended
    assert (device.status.rate, device.status.host_share) == (0, 0)
    assert report.statuses[0].tallies[-1] == WorkTally(algorithm=algorithm, work=7)
    assert "impossible speed" in device.status.reason
    rig.send(rig.find(), now=2)
    assert len(bench.submissions) == 1


def test_answers_to_a_difficulty_that_keeps_changing_never_count(bench, rig):
    for _ in range(limits.BURST - 10):
        bench.fleet.agent_reported(rig.agent, ConnectRequest(), 0)
    for number in range(800):
        bench.job("main", 1, now=number / 400, share_work=2 + number % 2)
        assert rig.receive().HasField("desired")
        rig.report(number / 400)
    assert not bench.ended


@pytest.mark.parametrize(
    ("message", "allowed"),
    [
        (ConnectRequest(), limits.BURST),
        (ConnectRequest(shares=[Share()] * 1000), limits.BURST // 1000),
        (ConnectRequest(events=[DeviceEvent()] * 100), limits.EVENT_BURST // 100),
        (ConnectRequest(shares=[Share()] * (protocol.MAX_SHARES_PER_MESSAGE + 1)), 0),
        (ConnectRequest(statuses=[DeviceStatus()] * 2000), 0),
        (ConnectRequest(statuses=[DeviceStatus(address=ADDRESS, reason="x" * 300_000)]), 0),
    ],
    ids=["messages", "shares", "events", "shares at once", "statuses at once", "status size"],
)
def test_an_agent_is_cut_off_just_past_each_limit(bench, rig, message, allowed):
    for _ in range(allowed):
        bench.fleet.agent_reported(rig.agent, message, 0)
    assert not bench.ended
    bench.fleet.agent_reported(rig.agent, message, 0)
    assert [agent for agent, _ in bench.ended] == [rig.agent]


@pytest.mark.parametrize(
    ("hello", "words"),
    [
        (toy_hello(protocol.MAX_DEVICES_PER_AGENT + 1), "devices"),
        (Hello(labels={str(number): "" for number in range(protocol.MAX_LABELS + 1)}), "labels"),
        (Hello(version="1" * (protocol.MAX_TEXT_LENGTH + 1)), "text longer"),
        (Hello(devices=[DeviceInfo(address="0000/../1")]), "PCI address"),
    ],
)
def test_a_hello_past_a_limit_is_refused_and_leaves_no_trace(bench, hello, words):
    with pytest.raises(OverLimit, match=words):
        bench.fleet.agent_connected("rig", hello, "", 0)
    assert not bench.fleet.agents

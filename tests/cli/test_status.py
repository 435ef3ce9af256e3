from hashfleet.ctl.status import _Status
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING
from hashfleet_proto.v1.fleet_pb2 import CoordinatorView, DeviceView


def test_the_check_cannot_vouch_for_the_devices_of_a_coordinator_that_does_not_answer():
    answering = CoordinatorView(name="one", started={"seconds": 1}, problem="the database is down")
    silent = CoordinatorView(name="other", problem="cannot reach it")
    devices = [DeviceView(state=DEVICE_STATE_MINING)]
    assert _Status([answering], [], devices, []).shortfalls(None, None) == []

    partial = _Status([answering, silent], [], devices, [])
    assert partial.shortfalls(None, None) == ["coordinator other: cannot reach it"]
    assert partial.shortfalls(1, None) == []
    assert "coordinator other: cannot reach it" in partial.shortfalls(2, None)

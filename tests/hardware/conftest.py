import pytest

from hashfleet_agent.hardware.host import HostHardware
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import eventually


@pytest.fixture
def host(tmp_path, monkeypatch):
    stand_in = StandInHost(tmp_path)
    stand_in.install(monkeypatch)
    return stand_in


@pytest.fixture
async def start(host, tmp_path):
    """Start the hardware side of an agent on the stand-in cards."""
    started = []

    async def start(allowed=True, ceilings=(), **timing):
        options = TuningOptions.from_flags(allowed, ceilings)
        started.append(HostHardware(options, tmp_path, lambda address: None, poll_s=0.02, **timing))
        await started[-1].start()
        return started[-1]

    yield start
    for hardware in started:
        await hardware.stop()


@pytest.fixture
def apply():
    async def apply(device, **settings):
        device.configure(Settings(**settings))
        await eventually(lambda: device.settled, "the settings to be dealt with")
        return {status.key: status for status in device.statuses}

    return apply

"""What a coordinator makes of odd cards, and of the profile keys that reach them."""

import math

import pytest

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.profile import Profile
from hashfleet_coordinator.config.layering import SETTINGS_FIELDS, Layers
from hashfleet_coordinator.mining.limits import vet_hello, vet_status
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.agent_pb2 import Hello
from hashfleet_proto.v1.device_pb2 import DeviceInfo, DeviceStatus, Telemetry
from hashfleet_proto.v1.settings_pb2 import Settings

RADEON = DeviceInfo(address="0000:03:00.0", model="Radeon RX 7900 XTX", model_alias="AMD 0x744c")


def settings_for(info, **profile):
    layers = Layers(Configuration.model_validate({"profiles": {"only": profile}}), 0)
    return layers.for_device(DeviceFacts("rig", info, {}), "quantus").settings


def test_an_odd_card_is_repaired_and_its_host_is_let_in():
    odd = DeviceInfo(address="opencl0", model="9" * 300_000, memory_bytes=2**64 - 1)
    odd.tunable["power_limit_w"].max = 4_294_967
    hello = Hello(devices=[odd, RADEON])
    vet_hello(hello)
    assert list(hello.devices) == [DeviceInfo(address="opencl0", model="9" * 1000), RADEON]


@pytest.mark.parametrize("energy_j", [22e6, -1, math.nan, math.inf])
def test_an_implausible_reading_costs_only_itself(energy_j):
    telemetry = Telemetry(power_w=4_294_967, temperature_c=61, memory_temperature_c=511, fan_percent=math.nan)
    status = DeviceStatus(rate=5, energy_j=energy_j, telemetry=telemetry)
    vet_status(status, elapsed_s=34)
    assert status == DeviceStatus(rate=5, telemetry=Telemetry(temperature_c=61))


@pytest.mark.parametrize(("pattern", "fits"), [("*7900*", True), ("AMD 0x744c", True), ("*6800*", False)])
def test_a_profile_matches_either_name_of_a_card(pattern, fits):
    assert settings_for(RADEON, match={"model": pattern}, fan_percent=70).HasField("fan_percent") == fits


def test_each_key_that_a_profile_shares_with_settings_reaches_the_agent():
    samples = {"backend": "cuda", "yield_to_other_work": True, "yield_ignore": ["obs"]}
    fields = {key: SETTINGS_FIELDS.get(key, key) for key in Profile.model_fields if key != "knobs"}
    shared = {key: field for key, field in fields.items() if field in Settings.DESCRIPTOR.fields_by_name}
    assert len(shared) >= 21
    for key, field in shared.items():
        value = samples.get(key, 100)
        assert settings_for(RADEON, **{key: value}) == Settings(**{field: value})

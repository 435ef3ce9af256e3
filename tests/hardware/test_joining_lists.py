"""Each card is one device with a good name, however its drivers list it."""

import json
from dataclasses import asdict, replace

import pytest

from hashfleet_agent.discovery.devices import merge
from hashfleet_agent.discovery.known_cards import KnownCards
from hashfleet_agent.discovery.selection import select_devices
from hashfleet_agent.host import Host
from hashfleet_agent.options import AgentOptions
from hashfleet_kernels.backends.base import DeviceInfo, Language
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import ConnectResponse, Welcome

CUDA, OPENCL, GIB = Language.CUDA, Language.OPENCL, 1 << 30
FIRST, SECOND = "0000:03:00.0", "0000:07:00.0"
ROCM = DeviceInfo(OPENCL, 0, "Radeon RX 7900 XTX", "amd", False, FIRST, None, "ROCm", 1, 1, 1, 24 * GIB, 1)
MESA = replace(ROCM, index=1, pci_address=None, driver="Clover")
MESA = replace(MESA, model="AMD Radeon RX 7900 XTX (radeonsi, navi31, LLVM 15.0.7, DRM 3.54, 6.5.0)")
MESA_580 = replace(MESA, index=2, model="Radeon RX 580 Series", memory_bytes=8 * GIB)


def sysfs(address, gib=24):
    names = {"model": "AMD 0x744c", "model_alias": "AMD 0x744c"}
    return device_pb2.DeviceInfo(address=address, vendor="amd", memory_bytes=gib * GIB, **names)


def devices(listings, cards):
    return merge({CUDA: [], OPENCL: listings}, cards)


@pytest.mark.parametrize(
    ("listings", "cards", "miners"),
    [
        pytest.param([MESA, ROCM], [FIRST], {FIRST: FIRST}, id="ROCm and Mesa"),
        pytest.param([MESA, ROCM], [], {FIRST: FIRST}, id="no sysfs"),
        pytest.param([MESA, replace(ROCM, model="gfx1100")], [FIRST], {FIRST: FIRST}, id="a chip's name"),
        pytest.param([replace(MESA, pci_address="0000:00:00.0"), ROCM], [], {FIRST: FIRST}, id="address 0"),
        pytest.param([MESA], [FIRST], {FIRST: "ffff:00:01.0"}, id="Mesa alone"),
        pytest.param(
            [MESA, replace(MESA, index=2, driver="rusticl")],
            [FIRST],
            {FIRST: "ffff:00:01.0"},
            id="Mesa twice",
        ),
        pytest.param(
            [MESA_580, MESA, ROCM], [FIRST, SECOND], {FIRST: FIRST, SECOND: "ffff:00:02.0"}, id="one of two"
        ),
        pytest.param(
            [MESA_580, ROCM], [FIRST, SECOND], {FIRST: FIRST, SECOND: "ffff:00:02.0"}, id="one each"
        ),
        pytest.param(
            [MESA, replace(MESA, index=2), ROCM, replace(ROCM, pci_address=SECOND)],
            [FIRST, SECOND],
            {FIRST: FIRST, SECOND: SECOND},
            id="two alike",
        ),
        pytest.param([ROCM], ["0001:03:00.0"], {"0001:03:00.0": FIRST}, id="no domain"),
    ],
)
def test_a_card_is_one_device_and_has_its_sensors(listings, cards, miners):
    found = devices(listings, list(map(sysfs, cards)))
    assert {device.address: device.worker_address for device in found} == miners
    assert all(device.backends == (OPENCL,) for device in found)


def test_a_card_with_no_address_is_not_taken_for_the_processors_graphics():
    found = devices([MESA], [sysfs(FIRST, gib=1), sysfs(SECOND)])
    assert [(device.address, bool(device.backends)) for device in found] == [(FIRST, False), (SECOND, True)]


def test_an_nvidia_card_whose_address_nvml_cannot_read_is_joined_by_uuid():
    cuda = replace(ROCM, language=CUDA, vendor="nvidia", uuid="GPU-1")
    card = device_pb2.DeviceInfo(address="ffff:02:00.0", uuid="GPU-1", vendor="nvidia")
    [device] = merge({CUDA: [cuda], OPENCL: [replace(cuda, language=OPENCL)]}, [card])
    assert (device.address, device.worker_address, device.backends) == (card.address, FIRST, (CUDA, OPENCL))


def test_an_odd_card_is_described_within_the_limits_of_release_0_1_0():
    odd = replace(MESA, vendor="other", model="Mali\0\x1b" + "G" * 5000)
    found = devices([ROCM, odd], [])
    info = found[1].info()
    assert (info.address.strip("0123456789abcdef:.pu"), info.model) == ("", "Mali  " + "G" * 994)
    assert select_devices(found, "opencl1", cpu_fallback=False) == found[1:]


@pytest.mark.parametrize(
    ("listing", "name"), [(ROCM, "Radeon RX 7900 XTX"), (MESA, "AMD Radeon RX 7900 XTX")]
)
def test_a_consumer_card_has_the_backends_name_and_keeps_its_old_one(listing, name):
    [device] = devices([listing], [sysfs(FIRST)])
    assert (device.model, device.model_alias) == (name, "AMD 0x744c")


@pytest.mark.parametrize(("knows_aliases", "model"), [(True, "Radeon RX 7900 XTX"), (False, "AMD 0x744c")])
async def test_an_old_coordinator_is_given_the_name_that_its_profiles_match(
    host, tmp_path, knows_aliases, model
):
    agent = Host(AgentOptions(tmp_path))
    agent._adopt(devices([ROCM], [sysfs(FIRST)]))
    hello = agent.introduce().hello
    agent.receive(ConnectResponse(welcome=Welcome(matches_model_alias=knows_aliases)))
    hello = report.hello if (report := agent.report(everything=False)).HasField("hello") else hello
    await agent.hardware.stop()
    assert hello.devices[0].model == model


def test_a_moved_card_is_not_also_missing_but_a_lost_one_is(tmp_path):
    [one] = devices([replace(ROCM, uuid="one")], [])
    two, known = replace(one, address=SECOND, uuid="two"), KnownCards(tmp_path, None)
    known.store([one, two])
    assert known.absent_from([one, replace(two, address="0000:09:00.0")]) == []
    assert len(known.absent_from([replace(two, address=FIRST)])) == 1


def test_release_0_1_0s_name_for_a_card_with_no_address_is_not_remembered(tmp_path):
    [device] = devices([ROCM], [])
    stored = {key: value for key, value in asdict(device).items() if key not in ("model_alias", "listed_as")}
    cards = [stored, stored | {"address": "opencl0"}]
    (tmp_path / "known-cards.json").write_text(json.dumps({"selection": ["all"], "cards": cards}))
    assert KnownCards(tmp_path, None).absent_from([]) == [device]

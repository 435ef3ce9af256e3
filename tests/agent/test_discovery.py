"""Joining the drivers' lists, and choosing from them."""

from dataclasses import replace
from pathlib import Path

import pytest

from hashfleet_agent.discovery.devices import merge
from hashfleet_agent.discovery.known_cards import KnownCards
from hashfleet_agent.discovery.selection import select_devices
from hashfleet_agent.errors import BadUsage
from hashfleet_agent.options import AgentOptions, parse_labels
from hashfleet_agent.supervision.backoff import Patience
from hashfleet_kernels.backends.base import DeviceInfo, Language
from hashfleet_proto.v1 import device_pb2

CUDA, OPENCL = Language.CUDA, Language.OPENCL
NVIDIA = DeviceInfo(CUDA, 0, "RTX", "nvidia", False, "0000:0a:00.0", "GPU-ab-12", "CUDA 13", 1, 1, 1, 1, 1)
NVIDIA_CL = replace(NVIDIA, language=OPENCL)
AMD = replace(NVIDIA_CL, model="Radeon", vendor="amd", pci_address="0000:03:00.0", uuid=None)
CPU = replace(AMD, model="Xeon", vendor="other", is_cpu=True, pci_address=None)
MANAGED = [
    device_pb2.DeviceInfo(address="0000:0a:00.0", vendor="nvidia", driver="580.1"),
    device_pb2.DeviceInfo(address="0000:00:02.0", vendor="intel", model="UHD"),
]
DEVICES = merge({CUDA: [NVIDIA], OPENCL: [CPU, NVIDIA_CL, AMD, AMD]}, MANAGED)


def test_each_card_is_listed_once():
    assert [(device.address, device.backends) for device in DEVICES] == [
        ("0000:00:02.0", ()),
        ("0000:03:00.0", (OPENCL,)),
        ("0000:0a:00.0", (CUDA, OPENCL)),
        ("cpu", (OPENCL,)),
    ]
    assert [bool(device.backend_reason) for device in DEVICES] == [True, False, False, False]
    assert (DEVICES[2].model, DEVICES[2].driver) == ("RTX", "580.1")
    assert DEVICES[2].worker_environment() == {"CUDA_VISIBLE_DEVICES": "GPU-ab-12"}


def test_an_nvidia_card_falls_back_to_opencl_with_the_reason():
    (device,) = merge({CUDA: "install hashfleet[cuda]", OPENCL: [NVIDIA_CL]}, [])
    assert (device.backends, device.backend_reason) == ((OPENCL,), "install hashfleet[cuda]")


@pytest.mark.parametrize(
    ("selection", "models"),
    [
        (None, ["Radeon", "RTX"]),
        ("ALL, cpu", ["Radeon", "RTX", "Xeon"]),
        ("2,1,2,", ["Radeon", "RTX"]),
        ("00000000:0A:00.0", ["RTX"]),
        ("03:00.0", ["Radeon"]),
        ("GPU-AB-12 ab-12", ["RTX"]),
    ],
)
def test_devices_are_chosen_in_every_form(selection, models):
    assert [device.model for device in select_devices(DEVICES, selection, cpu_fallback=True)] == models


@pytest.mark.parametrize(("selection", "message"), [("9", 'no device "9"'), ("0", "cannot mine: no opencl")])
def test_a_device_that_cannot_be_had_is_refused(selection, message):
    with pytest.raises(BadUsage, match=message):
        select_devices(DEVICES, selection, cpu_fallback=True)


def test_the_cpu_stands_in_only_when_allowed():
    devices = merge({CUDA: "no driver", OPENCL: [CPU]}, MANAGED)
    assert select_devices(devices, "all", cpu_fallback=False) == []
    assert select_devices(devices, "all", cpu_fallback=True) == devices[-1:]


def test_cards_are_remembered_for_the_same_selection_only(tmp_path, caplog):
    _, radeon, rtx, cpu = DEVICES
    KnownCards(tmp_path, "1,2,cpu").store([radeon, rtx, cpu])
    unusable = replace(rtx, backends=())
    assert KnownCards(tmp_path, "CPU 2 1").absent_from([radeon, unusable]) == [rtx]
    assert KnownCards(tmp_path, "1").absent_from([radeon]) == []
    (tmp_path / "known-cards.json").write_text("[")
    assert KnownCards(tmp_path, "1,2,cpu").absent_from([]) == []
    assert "known-cards.json" in caplog.text


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("my rig", [], "--name"),
        ("rig", ["site"], "KEY=VALUE"),
        ("rig", ["a=1", "a=2"], "two values"),
        ("rig", ["a b=1"], "key"),
        ("rig", ["a=\x1b[2J"], "printable"),
        ("rig", [f"k{number}=v" for number in range(33)], "can have 32"),
    ],
)
def test_bad_names_and_labels_are_refused(name, labels, message):
    with pytest.raises(BadUsage, match=message):
        AgentOptions(Path(), name, parse_labels(labels))


def test_options_take_the_arguments_of_release_0_1_0():
    options = AgentOptions(Path(), patience=Patience(2, 20, 4, 500, 400, 9, 200, 25))
    assert (options.timeouts.hang_s, options.patience.search_again_s) == (9, 25)

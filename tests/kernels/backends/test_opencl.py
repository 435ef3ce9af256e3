from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory, Source
from hashfleet_kernels.backends.loading import list_devices, open_device
from hashfleet_kernels.backends.sources import packaged_source
from tests.support.cpu_device import cpu_info

SCALE = """
typedef struct { u32 addends[3]; } Extra;
KERNEL(4) scale(GLOBAL u32 *data, u32 factor, Extra extra) {
    data[global_id()] = data[global_id()] * factor + extra.addends[2] + OFFSET;
}
"""


@pytest.fixture(scope="module")
def device():
    return open_device(cpu_info())


def test_commands_run_in_order_across_two_queues(device, tmp_path):
    (tmp_path / "scale.h").write_text(SCALE)
    kernel = device.compile(packaged_source("scale", [tmp_path / "scale.h"], {"OFFSET": 100})).kernel("scale")
    first, second = device.create_queue(), device.create_queue()
    buffer, result = device.allocate(32), device.host_array(32).view(np.uint32)
    start = first.mark()
    first.write(buffer, np.arange(1, 9, dtype=np.uint32))
    first.clear(buffer, 8)
    first.launch(kernel, 2, 4, [buffer, np.uint32(10), np.array([7, 7, 1], np.uint32)])
    second.run_after(first.mark())
    second.read(result, buffer)
    end = second.mark()
    end.wait()
    assert result.tolist() == [101, 101, 131, 141, 151, 161, 171, 181]
    assert end.seconds_since(start) > 0


def test_the_drivers_errors_become_device_errors(device):
    with pytest.raises(DeviceError, match=r"(?s)compile broken.*no_such_name"):
        device.compile(Source("broken", "__kernel void k() { no_such_name = 1; }"))
    with pytest.raises(DeviceError, match="load kernel absent"):
        device.compile(Source("empty", "__kernel void k() {}")).kernel("absent")
    with pytest.raises(DeviceError, match="clear memory"):
        device.create_queue().clear(device.allocate(4), 64)
    with pytest.raises(OutOfDeviceMemory, match="1,125,899,906,842,624 bytes"):
        device.allocate(1 << 50)


def test_a_missing_linker_is_named(monkeypatch, tmp_path):
    info = cpu_info()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match="install gcc"):
        open_device(info)


def test_a_device_that_has_gone_is_refused():
    with pytest.raises(DeviceError, match="no longer lists Vanished"):
        open_device(replace(cpu_info(), model="Vanished"))


@pytest.fixture
def list_with(monkeypatch):
    """Lists the real CPU twice, as two runtimes would, and stand-ins for cards that CI does not have."""
    cpu_info()
    import pyopencl as cl

    real = cl.get_platforms()

    def listing(**traits):
        sizes = ("max_compute_units", "max_work_group_size", "local_mem_size", "global_mem_size")
        card = SimpleNamespace(
            **dict.fromkeys((*sizes, "max_mem_alloc_size"), 1),
            type=cl.device_type.GPU,
            name="chip",
            platform=SimpleNamespace(name="platform"),
            driver_version="1",
            **traits,
        )
        empty, with_card = SimpleNamespace(get_devices=list), SimpleNamespace(get_devices=lambda: [card])
        monkeypatch.setattr(cl, "get_platforms", lambda: [*real, *real, empty, with_card])
        *_, listed_card, cpu = listed = list_devices(Language.OPENCL)
        assert [info for info in listed if info.is_cpu] == [cpu]
        return listed_card

    return listing


def test_an_amd_card_is_placed_by_its_signed_topology(list_with):
    card = list_with(
        vendor_id=0x1002,
        extensions="cl_amd_device_attribute_query",
        board_name_amd="Radeon",
        topology_amd=SimpleNamespace(bus=-61, device=0, function=1),
    )
    assert (card.vendor, card.model, card.pci_address) == ("amd", "Radeon", "0000:c3:00.1")


def test_an_nvidia_card_is_placed_by_its_slot(list_with):
    card = list_with(
        vendor_id=0x10DE,
        extensions="cl_nv_device_attribute_query",
        pci_domain_id_nv=1,
        pci_bus_id_nv=10,
        pci_slot_id_nv=6 << 3 | 2,
        compute_capability_major_nv=8,
        compute_capability_minor_nv=6,
    )
    assert (card.vendor, card.pci_address, card.compute_capability) == ("nvidia", "0001:0a:06.2", 86)

"""The OpenCL sources on a real driver, and how a driver's devices are listed."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks import amd_resources
from hashfleet_agent.worker.loading import load_kernel
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.backends import loading
from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory, Source
from hashfleet_kernels.backends.loading import cpu_runtimes, list_devices, open_device
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from tests.support.cpu_device import opencl_cpu_info
from tests.support.requirements import require_program


@pytest.mark.parametrize("name", ["quantus", "decred", "decred-blake256", "equihash-48-5"])
def test_each_family_passes_its_self_test_on_an_opencl_driver(name):
    algorithm = ALGORITHMS[name]
    plan = load_plan(algorithm)
    with closing(plan.open(open_device(opencl_cpu_info()), {})) as searcher:
        self_test(algorithm, plan, searcher)


def test_a_drivers_cpu_is_the_last_runtime():
    first, *_, last = cpu_runtimes()
    assert first.c_compiler is not None
    assert (last.c_compiler, last.is_cpu) == (None, opencl_cpu_info().is_cpu)


def test_a_worker_whose_compiler_is_broken_falls_back_to_a_drivers_cpu(monkeypatch):
    driver = opencl_cpu_info().driver
    monkeypatch.setattr(loading, "find_compilers", lambda: ["false"])
    kernel = load_kernel("cpu", KernelConfig("decred", Language.OPENCL, {}))
    kernel.searcher.close()
    assert (kernel.info.c_compiler, kernel.info.driver) == (None, driver)


def test_a_missing_linker_is_named(monkeypatch, tmp_path):
    info = opencl_cpu_info()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match="install gcc"):
        open_device(info)


def test_a_device_that_has_gone_is_refused():
    with pytest.raises(DeviceError, match="no longer lists Vanished"):
        open_device(replace(opencl_cpu_info(), model="Vanished"))


@pytest.mark.parametrize(
    ("call", "code", "lacks_memory"),
    [
        ("Context", "OUT_OF_HOST_MEMORY", True),
        ("Context", "OUT_OF_RESOURCES", True),
        ("Context", "INVALID_DEVICE", False),
        ("Buffer", "MEM_OBJECT_ALLOCATION_FAILURE", True),
        ("enqueue_fill_buffer", "MEM_OBJECT_ALLOCATION_FAILURE", True),
        ("enqueue_fill_buffer", "OUT_OF_RESOURCES", False),
    ],
)
def test_lack_of_memory_is_told_from_a_fault_wherever_it_shows(monkeypatch, call, code, lacks_memory):
    info = opencl_cpu_info()
    import pyopencl as cl

    def fail(*_):
        raise cl.RuntimeError(cl._cl._ErrorRecord(call, getattr(cl.status_code, code), ""))

    def use_device():
        device = open_device(info)
        device.create_queue().clear(device.allocate(64))

    monkeypatch.setattr(cl, call, fail)
    with pytest.raises(DeviceError, match=code) as raised:
        use_device()
    assert isinstance(raised.value, OutOfDeviceMemory) == lacks_memory


@pytest.fixture
def list_with(monkeypatch):
    """Lists a stand-in card beside a broken driver, and the real CPU twice, as two drivers would."""
    opencl_cpu_info()
    import pyopencl as cl

    real = cl.get_platforms()

    def fail():
        raise cl.RuntimeError("the driver is broken")

    def listing(card_type=SimpleNamespace, **traits):
        sizes = ("max_compute_units", "max_work_group_size", "local_mem_size", "global_mem_size")
        card = card_type(
            **dict.fromkeys((*sizes, "max_mem_alloc_size"), 1),
            type=cl.device_type.GPU,
            name="chip",
            platform=SimpleNamespace(name="platform"),
            driver_version="1",
            **traits,
        )
        broken, with_card = SimpleNamespace(get_devices=fail), SimpleNamespace(get_devices=lambda: [card])
        monkeypatch.setattr(cl, "get_platforms", lambda: [*real, *real, broken, with_card])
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


def test_a_name_that_is_not_utf_8_costs_only_itself(list_with):
    class GarbledCard(SimpleNamespace):
        board_name_amd = property(lambda _: b"Radeon \xff".decode())

    topology = SimpleNamespace(bus=3, device=0, function=0)
    card = list_with(
        GarbledCard, vendor_id=0x1002, extensions="cl_amd_device_attribute_query", topology_amd=topology
    )
    assert (card.model, card.pci_address, card.driver) == ("", "0000:03:00.0", "platform 1")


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


def test_the_sources_compile_for_amd_and_a_broken_one_fails_the_script(monkeypatch, capsys):
    """.ci/run gives the script every algorithm."""
    flags = ["--algorithm", "quantus", "--clang", require_program(amd_resources.DEFAULT_CLANG)]
    amd_resources.main(flags)
    rows = [line.split()[1:3] for line in capsys.readouterr().out.splitlines()]
    assert [chip for chip, kernel in rows if kernel == "search"] == ["gfx906", "gfx1100"]
    monkeypatch.setattr(amd_resources, "plan_sources", lambda *_: [Source("broken", "no_such_type k;")])
    with pytest.raises(SystemExit, match=r"(?s)no kernel for gfx906.*no_such_type"):
        amd_resources.main(flags)

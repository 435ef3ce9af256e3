"""Which OpenCL devices this host has, and which card each one is."""

import ctypes
import struct
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import pyopencl as cl

from hashfleet_kernels.backends.base import DeviceInfo, Language, NoDriver, pci_address

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
_PCI_BUS_INFO_KHR = 0x410F
_UUID_KHR = 0x106A


def usable_devices() -> list[cl.Device]:
    """Return every GPU, then the CPU once for each driver that offers it."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise NoDriver(
            "no OpenCL driver (ICD) was found; install the card maker's, with its file in /etc/OpenCL/vendors"
        ) from error
    devices: list[cl.Device] = []
    for platform in platforms:
        # A broken driver must not hide the devices of the others.
        with suppress(cl.Error):
            devices += platform.get_devices()
    return sorted(devices, key=_is_cpu)


def describe(index: int, device: cl.Device) -> DeviceInfo:
    is_cpu = _is_cpu(device)
    extensions = device.extensions.split()
    # PoCL gives a CPU of any make Intel's vendor id.
    vendor = "other" if is_cpu else _VENDORS.get(device.vendor_id, "other")
    return DeviceInfo(
        language=Language.OPENCL,
        index=index,
        model=_optional(lambda: _model(device, extensions)) or "",
        vendor=vendor,
        is_cpu=is_cpu,
        pci_address=None if is_cpu else _optional(lambda: _pci_address(device, extensions)),
        uuid=None if is_cpu else _uuid(device, extensions, vendor),
        driver=_optional(lambda: f"{device.platform.name} {device.driver_version}") or "",
        compute_units=device.max_compute_units,
        max_group_size=device.max_work_group_size,
        shared_memory_bytes=device.local_mem_size,
        memory_bytes=device.global_mem_size,
        max_allocation_bytes=device.max_mem_alloc_size,
        compute_capability=_compute_capability(device, extensions),
    )


def _optional(query: Callable[[], str | None]) -> str | None:
    """Return None for a text that the driver cannot give, so that one odd card does not hide the others."""
    try:
        return query()
    except (cl.Error, UnicodeError):
        return None


def _is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU)


def _model(device: cl.Device, extensions: list[str]) -> str:
    # AMD's device name is the chip's, such as gfx1100, and PoCL's starts with that of its thread driver.
    board = device.board_name_amd if "cl_amd_device_attribute_query" in extensions else ""
    return (board or device.name).removeprefix("pthread-").strip()


def _compute_capability(device: cl.Device, extensions: list[str]) -> int:
    if "cl_nv_device_attribute_query" not in extensions:
        return 0
    return device.compute_capability_major_nv * 10 + device.compute_capability_minor_nv


def _pci_address(device: cl.Device, extensions: list[str]) -> str | None:
    if "cl_khr_pci_bus_info" in extensions and (answer := _query_16_bytes(device, _PCI_BUS_INFO_KHR)):
        return pci_address(*struct.unpack("4I", answer))
    if "cl_nv_device_attribute_query" in extensions:
        return pci_address(device.pci_domain_id_nv, device.pci_bus_id_nv, *divmod(device.pci_slot_id_nv, 8))
    if "cl_amd_device_attribute_query" in extensions:
        # The fields are signed bytes, and there is no domain.
        place = device.topology_amd
        return pci_address(0, place.bus & 0xFF, place.device & 0xFF, place.function & 0xFF)
    return None


def _uuid(device: cl.Device, extensions: list[str], vendor: str) -> str | None:
    if "cl_khr_device_uuid" not in extensions or not (answer := _query_16_bytes(device, _UUID_KHR)):
        return None
    # NVIDIA's are written as NVML and CUDA write them.
    return f"{'GPU-' if vendor == 'nvidia' else ''}{UUID(bytes=answer)}"


def _query_16_bytes(device: cl.Device, query: int) -> bytes | None:
    """A query that pyopencl does not wrap, asked of the ICD loader that its extension is linked to."""
    get_device_info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    answer = ctypes.create_string_buffer(16)
    failed = get_device_info(ctypes.c_void_p(device.int_ptr), query, ctypes.c_size_t(16), answer, None)
    return None if failed else answer.raw

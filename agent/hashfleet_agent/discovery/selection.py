"""Choosing devices by the --devices flag."""

import re
from collections.abc import Sequence

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import CPU, made_up_address
from hashfleet_agent.errors import BadUsage
from hashfleet_kernels.backends.base import pci_address

ALL = "all"
_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")
# What release 0.1.0 called a card with no PCI address.
_LIST_POSITION = re.compile(r"(opencl|cuda)([0-9]{1,3})")


def selection_words(selection: str | None) -> list[str]:
    return (selection or "").lower().replace(",", " ").split() or [ALL]


def wants_all_gpus(selection: str | None) -> bool:
    return ALL in selection_words(selection)


def usable_gpus(devices: Sequence[DiscoveredDevice]) -> list[DiscoveredDevice]:
    return [device for device in devices if device.address != CPU and device.backends]


def select_devices(
    devices: Sequence[DiscoveredDevice], selection: str | None, *, cpu_fallback: bool
) -> list[DiscoveredDevice]:
    """Return the devices that --devices names, or raise BadUsage.

    With `cpu_fallback`, "all" means the CPU on a host that has no usable GPU.
    """
    chosen: set[str] = set()
    for word in selection_words(selection):
        if word != ALL:
            chosen.add(_named(devices, word).address)
        elif gpus := usable_gpus(devices):
            chosen.update(gpu.address for gpu in gpus)
        elif cpu_fallback:
            chosen.add(CPU)
    return [device for device in devices if device.address in chosen]


def _named(devices: Sequence[DiscoveredDevice], word: str) -> DiscoveredDevice:
    name = word
    if match := _PCI_ADDRESS.fullmatch(word):
        name = pci_address(*(int(part or "0", 16) for part in match.groups()))
    elif match := _LIST_POSITION.fullmatch(word):
        name = made_up_address(match[1], int(match[2]))
    for number, device in enumerate(devices):
        uuid = device.uuid.lower()
        if name in (str(number), device.address, device.worker_address, uuid, uuid.removeprefix("gpu-")):
            if not device.backends:
                raise BadUsage(
                    f"--devices names {device.address}, which cannot mine: {device.backend_reason}"
                )
            return device
    found = ", ".join(f"{number} ({device.address})" for number, device in enumerate(devices)) or "none"
    raise BadUsage(
        f'--devices: this host has no device "{word}"; it has {found}. '
        "Give all, cpu, or a number, address or UUID from `hashfleet devices`"
    )

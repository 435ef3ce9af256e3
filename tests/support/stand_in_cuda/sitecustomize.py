"""Gives child processes a "cuda" backend whose cards are listed in a file and really run on the CPU.

Put this folder on PYTHONPATH, and name a JSON file of {PCI address: fault} in STAND_IN_CUDA_CARDS. A fault
is "", "memory", "broken" or "abort". The file is read at each call, so cards can come and go. An open card
admits to being the CPU, and so does not race, unless "gpu" stands in place of its fault.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace


def _cards():
    return json.loads(Path(os.environ["STAND_IN_CUDA_CARDS"]).read_text())


def list_devices():
    from hashfleet_kernels.backends.base import DeviceInfo, Language

    card = DeviceInfo(
        Language.CUDA, 0, "Stand-in", "nvidia", False, None, None, "none", 1, 1, 1, 2**30, 2**30
    )
    return [replace(card, index=index, pci_address=address) for index, address in enumerate(_cards())]


def open_device(info):
    from hashfleet_kernels.backends import base, loading

    match _cards()[info.pci_address]:
        case "memory":
            raise base.OutOfDeviceMemory.wanting(5000, 4000)
        case "broken":
            raise base.DeviceError("the card is broken")
        case "abort":
            print("the driver's last words")
            os._exit(134)
    device = loading.open_device(next(loading.cpu_runtimes()))
    device.info = replace(device.info, is_cpu=_cards()[info.pci_address] != "gpu")
    return device


sys.modules["hashfleet_kernels.backends.cuda"] = SimpleNamespace(
    list_devices=list_devices, open_device=open_device
)

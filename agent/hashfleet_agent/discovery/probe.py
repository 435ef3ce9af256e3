"""The child process that asks one backend for its devices."""

import os
import pickle
import sys

from hashfleet_agent.children import bind_to_parent
from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, Language
from hashfleet_kernels.backends.loading import list_devices

CPU = "cpu"

# A backend's devices, or why it has none.
Sighting = list[DeviceInfo] | str


def address_of(info: DeviceInfo) -> str:
    """A card whose driver does not tell its PCI address goes by the backend's number for it."""
    return CPU if info.is_cpu else info.pci_address or f"{info.language}{info.index}"


def main() -> None:
    (language,) = bind_to_parent()
    # Drivers print, so the answer gets the real stdout to itself.
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sighting: Sighting
    try:
        sighting = list_devices(Language(language))
    except DeviceError as error:
        sighting = str(error)
    with answer:
        pickle.dump(sighting, answer)


if __name__ == "__main__":
    main()

"""The child process that asks one backend for its devices."""

from hashfleet_agent.children import connect_to_parent
from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, pci_address
from hashfleet_kernels.backends.loading import list_devices

CPU = "cpu"
# A made-up address is in a PCI domain that hosts do not use. Its bus number tells which list it comes from.
_MADE_UP_DOMAIN = 0xFFFF
_MADE_UP_BUSES = {"opencl": 0, "cuda": 1, "nvml": 2}
# This is the host bridge. A driver that gives it for a card does not know the card's address.
_NULL_ADDRESS = pci_address(0, 0, 0)

# The devices that a backend lists, or the reason why it could not be asked.
Sighting = list[DeviceInfo] | str


def address_of(info: DeviceInfo) -> str:
    """Return "cpu", the card's PCI address, or a made-up address if its driver gives none."""
    if info.is_cpu:
        return CPU
    if info.pci_address in (None, _NULL_ADDRESS):
        return made_up_address(info.language, info.index)
    return str(info.pci_address)


def made_up_address(source: str, index: int) -> str:
    """Name a card by its place in a driver's list. A 0.1.0 coordinator takes only names shaped like this."""
    return pci_address(_MADE_UP_DOMAIN, _MADE_UP_BUSES[source], index)


def is_made_up(address: str) -> bool:
    return address.startswith(f"{_MADE_UP_DOMAIN:04x}:")


def main() -> None:
    channel = connect_to_parent()
    try:
        channel.send(list_devices(channel.receive()))
    except DeviceError as error:
        channel.send(str(error))


if __name__ == "__main__":
    main()

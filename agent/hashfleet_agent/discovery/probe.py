"""The child process that asks one backend for its devices."""

from hashfleet_agent.children import connect_to_parent
from hashfleet_kernels.backends.base import DeviceError, DeviceInfo
from hashfleet_kernels.backends.loading import list_devices

CPU = "cpu"

# A backend's devices, or why it has none.
Sighting = list[DeviceInfo] | str


def address_of(info: DeviceInfo) -> str:
    """A card whose driver does not tell its PCI address goes by the backend's number for it."""
    return CPU if info.is_cpu else info.pci_address or f"{info.language}{info.index}"


def main() -> None:
    channel = connect_to_parent()
    try:
        channel.send(list_devices(channel.receive()))
    except DeviceError as error:
        channel.send(str(error))


if __name__ == "__main__":
    main()

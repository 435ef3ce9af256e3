"""Asking the backends for their devices, and giving each device an address.

Each backend is asked in a child process, which runs this module. A driver that crashes or hangs then harms
neither the agent nor another backend.
"""

import asyncio
from contextlib import suppress

from hashfleet_agent.children import ChildProcess, connect_to_parent
from hashfleet_kernels.backends.base import DeviceError, DeviceInfo, Language, pci_address
from hashfleet_kernels.backends.loading import cpu_runtimes, list_devices

PROBE_DEADLINE_S = 90
CPU = "cpu"
# A made-up address is in a PCI domain that hosts do not use. Its bus number tells which list it comes from.
_MADE_UP_DOMAIN = 0xFFFF
_MADE_UP_BUSES = {"opencl": 0, "cuda": 1, "nvml": 2}
# This is the host bridge. A driver that gives it for a card does not know the card's address.
_NULL_ADDRESS = pci_address(0, 0, 0)

# The devices that a backend lists, or the reason why it could not be asked.
ProbeResult = list[DeviceInfo] | str


class CpuOnly(list[DeviceInfo]):
    """Return the OpenCL result to use when its drivers cannot be probed.

    It lists only the CPU, which needs no driver.
    """

    def __init__(self, cpu: DeviceInfo, failure: str) -> None:
        super().__init__([cpu])
        self.failure = failure


def failure_of(result: ProbeResult) -> str:
    """Return why a backend's drivers could not be asked, or an empty string if they answered."""
    if isinstance(result, CpuOnly):
        return result.failure
    return result if isinstance(result, str) else ""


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


async def probe_backends() -> dict[Language, ProbeResult]:
    """Ask every backend for its devices, all at once."""
    results = dict(zip(Language, await asyncio.gather(*map(_ask, Language)), strict=True))
    if isinstance(failure := results[Language.OPENCL], str):
        # Describing the CPU's first runtime loads no driver, so this process can do it.
        with suppress(DeviceError):
            results[Language.OPENCL] = CpuOnly(await asyncio.to_thread(lambda: next(cpu_runtimes())), failure)
    return results


async def _ask(language: Language) -> ProbeResult:
    answers: list[ProbeResult] = []
    child = ChildProcess(__name__, {}, answers.append)
    child.send(language)
    try:
        has_ended, _ = await asyncio.wait([child.ended], timeout=PROBE_DEADLINE_S)
    finally:
        await child.close()
    if answers:
        return answers[0]
    if not has_ended:
        return f"the {language} driver did not list its devices within {PROBE_DEADLINE_S} s"
    return f"the search for {language} devices {child.ended.result()}: {child.last_output}"


def main() -> None:
    channel = connect_to_parent()
    try:
        channel.send(list_devices(channel.receive()))
    except DeviceError as error:
        channel.send(str(error))


if __name__ == "__main__":
    main()

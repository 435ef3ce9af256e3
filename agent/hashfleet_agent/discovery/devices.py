"""Each card once, however many drivers see it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from hashfleet_agent.discovery.probe import CPU, Sighting, address_of
from hashfleet_kernels.backends import base
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.v1.device_pb2 import DeviceInfo

# Best first. A card of any other make uses OpenCL.
_BACKENDS_BY_VENDOR = {"nvidia": (Language.CUDA, Language.OPENCL)}
_PORTABLE = (Language.OPENCL,)


@dataclass(frozen=True, slots=True)
class Device:
    address: str
    uuid: str
    model: str
    vendor: str
    driver: str
    memory_bytes: int
    # Those that see it, best first. Empty when it cannot mine.
    backends: tuple[Language, ...]
    # Why a better backend is not among them. Empty when the best is.
    backend_reason: str

    def info(self) -> DeviceInfo:
        return DeviceInfo(
            address=self.address,
            uuid=self.uuid,
            model=self.model,
            vendor=self.vendor,
            driver=self.driver,
            memory_bytes=self.memory_bytes,
        )

    def worker_environment(self) -> dict[str, str]:
        """Hides NVIDIA's other cards, so that a worker can put no context on them."""
        return {"CUDA_VISIBLE_DEVICES": self.uuid} if self.uuid.startswith("GPU-") else {}


def merge(sightings: Mapping[Language, Sighting], cards: Sequence[DeviceInfo]) -> list[Device]:
    """Join the backends' devices and the managed `cards`."""
    seen: dict[str, dict[Language, base.DeviceInfo]] = {card.address: {} for card in cards}
    for language, sighting in sightings.items():
        for info in [] if isinstance(sighting, str) else sighting:
            seen.setdefault(address_of(info), {}).setdefault(language, info)
    managed = {card.address: card for card in cards}
    return in_order(_device(address, managed.get(address), seen[address], sightings) for address in seen)


def in_order(devices: Iterable[Device]) -> list[Device]:
    """GPUs in address order, then the CPU. Of two with one address, the later stays."""
    by_address = {device.address: device for device in devices}
    return sorted(by_address.values(), key=lambda device: (device.address == CPU, device.address))


def _device(
    address: str,
    card: DeviceInfo | None,
    seen: Mapping[Language, base.DeviceInfo],
    sightings: Mapping[Language, Sighting],
) -> Device:
    views: list[DeviceInfo | base.DeviceInfo] = [seen[language] for language in Language if language in seen]
    if card:
        views.insert(0, card)
    wanted = _BACKENDS_BY_VENDOR.get(views[0].vendor, _PORTABLE)
    backends = tuple(language for language in wanted if language in seen)
    better = wanted[: wanted.index(backends[0])] if backends else wanted
    return Device(
        address=address,
        uuid=next((view.uuid for view in views if view.uuid), ""),
        model=next((view.model for view in views if view.model), ""),
        vendor=views[0].vendor,
        driver=next((view.driver for view in views if view.driver), ""),
        memory_bytes=next((view.memory_bytes for view in views if view.memory_bytes), 0),
        backends=backends,
        backend_reason="; ".join(_why_unseen(language, sightings[language]) for language in better),
    )


def _why_unseen(language: Language, sighting: Sighting) -> str:
    if isinstance(sighting, str):
        return sighting
    return f"no {language} driver lists it, so install one or stop hiding the card from it"

"""Joining the lists of CUDA, OpenCL, NVML and sysfs, so that each card is one device.

Lists are joined by PCI address, or else by UUID. Some OpenCL runtimes give neither. A card that such a
runtime lists is joined by its vendor and name, because a second device for it would have no heat limit.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hashfleet_agent.discovery.probe import CPU, ProbeResult, address_of, failure_of, is_made_up
from hashfleet_kernels.backends import base
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.readings import repair_info
from hashfleet_proto.v1.device_pb2 import DeviceInfo

# The backends to try, best first. A card of any other vendor uses OpenCL.
_BACKENDS_BY_VENDOR = {"nvidia": (Language.CUDA, Language.OPENCL)}
_PORTABLE = (Language.OPENCL,)
# Mesa appends its own versions to a card's name, which would change with each upgrade.
_MESA_SUFFIX = re.compile(r" \([^()]*\b(?:DRM|LLVM|radeonsi)\b.*\)$")
# The number in a name such as "RX 7900 XTX" or "A770", but not in a chip's name such as "gfx1100".
_MODEL_NUMBER = re.compile(r"\b[A-Za-z]?(\d{3,4})")
_NO_ADDRESS = "its driver gives no PCI address"


@dataclass(frozen=True, slots=True)
class DiscoveredDevice:
    """A card, or the CPU, that this host could mine on."""

    address: str
    uuid: str
    model: str
    vendor: str
    driver: str
    memory_bytes: int
    # The backends that list it, best first. Empty if it cannot mine.
    backends: tuple[Language, ...]
    # Why a better backend is missing, or what is wrong with this one. Empty if all is well.
    backend_reason: str
    # A second name that profiles match, such as "AMD 0x744c".
    model_alias: str = ""
    # The address under which its backends list it, if that is not `address`.
    listed_as: str = ""

    @property
    def worker_address(self) -> str:
        """The address by which a worker finds this device in its backend's list."""
        return self.listed_as or self.address

    def info(self) -> DeviceInfo:
        return repair_info(
            DeviceInfo(
                address=self.address,
                uuid=self.uuid,
                model=self.model,
                model_alias=self.model_alias,
                vendor=self.vendor,
                driver=self.driver,
                memory_bytes=self.memory_bytes,
            )
        )

    def worker_environment(self) -> dict[str, str]:
        """Return the variables that hide NVIDIA's other cards, so that a worker puts no context on them."""
        # Hiding cards renumbers the rest, and a made-up address is a number in that list.
        can_hide = self.uuid.startswith("GPU-") and not is_made_up(self.worker_address)
        return {"CUDA_VISIBLE_DEVICES": self.uuid} if can_hide else {}


@dataclass(slots=True)
class _Entries:
    """The entries that the drivers have for one physical device."""

    address: str
    # From NVML or sysfs, which have the sensors.
    card: DeviceInfo | None = None
    listings: list[base.DeviceInfo] = field(default_factory=list)
    note: str = ""

    @property
    def all(self) -> list[DeviceInfo | base.DeviceInfo]:
        """Every entry, the most reliable first."""
        return [*([self.card] if self.card else []), *self.listings]

    @property
    def vendor(self) -> str:
        return self.all[0].vendor


def merge(
    probe_results: Mapping[Language, ProbeResult], cards: Sequence[DeviceInfo]
) -> list[DiscoveredDevice]:
    """Join what the backends list with the `cards` that NVML and sysfs list."""
    devices = {card.address: _Entries(card.address, card) for card in cards}
    listings = [info for found in probe_results.values() if not isinstance(found, str) for info in found]
    # Listings with an address go first, so that the others can be compared with them.
    listings.sort(key=lambda info: (is_made_up(address_of(info)), list(Language).index(info.language)))
    unidentified: dict[str, list[base.DeviceInfo]] = {}
    for info in listings:
        if device := _identify(info, devices):
            device.listings.append(info)
        elif is_made_up(address_of(info)):
            unidentified.setdefault(f"{info.language} {info.driver} {info.vendor}", []).append(info)
        else:
            devices[address_of(info)] = _Entries(address_of(info), listings=[info])
    for group in unidentified.values():
        _join_by_likeness(group, devices)
    return in_order(_device(entries, probe_results) for entries in devices.values())


def in_order(devices: Iterable[DiscoveredDevice]) -> list[DiscoveredDevice]:
    """Sort GPUs by address, with the CPU last. If two devices have one address, the later one is kept."""
    by_address = {device.address: device for device in devices}
    return sorted(by_address.values(), key=lambda device: (device.address == CPU, device.address))


def _identify(info: base.DeviceInfo, devices: Mapping[str, _Entries]) -> _Entries | None:
    """Find the device that has this listing's address or UUID."""
    address = address_of(info)
    if address in devices:
        return devices[address]
    matches = [
        device
        for device in devices.values()
        # Only NVIDIA's UUIDs are sure to be unique. For other cards, two real addresses mean two cards.
        if info.uuid
        and (info.uuid.startswith("GPU-") or is_made_up(address) or is_made_up(device.address))
        and any(entry.uuid == info.uuid for entry in device.all)
    ]
    if not matches and address.startswith("0000:"):
        # AMD's older runtimes leave out the PCI domain.
        matches = [
            device
            for device in devices.values()
            if device.card and device.vendor == info.vendor == "amd" and device.address.endswith(address[4:])
        ]
    return matches[0] if len(matches) == 1 else None


def _join_by_likeness(group: Sequence[base.DeviceInfo], devices: dict[str, _Entries]) -> None:
    """Place the cards of one vendor that one runtime lists with no address."""
    vendor, runtime = group[0].vendor, group[0].driver
    same_vendor = [device for address, device in sorted(devices.items()) if device.vendor == vendor]
    # A runtime lists each card once, so only a card that another runtime lists can be a duplicate.
    listed_elsewhere = [
        device
        for device in same_vendor
        if device.address != CPU and device.listings and all(it.driver != runtime for it in device.listings)
    ]
    remaining = list(group)
    for is_alike in (_share_a_model_number, _may_be_one_model):
        for info in list(remaining):
            if twin := next((device for device in listed_elsewhere if is_alike(info, device)), None):
                listed_elsewhere.remove(twin)
                remaining.remove(info)
                twin.listings.append(info)

    unlisted = [device for device in same_vendor if not device.listings]
    if len(unlisted) > len(remaining):
        # The extra card is often a processor's own graphics, which has little memory.
        unlisted = [each for each in unlisted if any(_has_the_memory_of(info, each) for info in remaining)]
    if len(unlisted) == len(remaining):
        for info, device in zip(remaining, unlisted, strict=True):
            device.listings.append(info)
            if len(remaining) > 1:
                device.note = f"{_NO_ADDRESS}, so it was matched to its sensors by its place in the list"
    else:
        for info in remaining:
            note = f"{_NO_ADDRESS}, so its sensors cannot be found"
            devices[address_of(info)] = _Entries(address_of(info), listings=[info], note=note)


def _model_numbers(*entries: DeviceInfo | base.DeviceInfo) -> set[str]:
    return {number for entry in entries for number in _MODEL_NUMBER.findall(_name(entry))}


def _share_a_model_number(info: base.DeviceInfo, device: _Entries) -> bool:
    return bool(_model_numbers(info) & _model_numbers(*device.all))


def _may_be_one_model(info: base.DeviceInfo, device: _Entries) -> bool:
    return not _model_numbers(info) or not _model_numbers(*device.all)


def _has_the_memory_of(info: base.DeviceInfo, device: _Entries) -> bool:
    return 0.8 * info.memory_bytes <= device.all[0].memory_bytes <= 1.25 * info.memory_bytes


def _printable(text: str | None) -> str:
    return "".join(each if each.isprintable() else " " for each in text or "").strip()


def _name(entry: DeviceInfo | base.DeviceInfo) -> str:
    return _MESA_SUFFIX.sub("", _printable(entry.model))


def _device(entries: _Entries, probe_results: Mapping[Language, ProbeResult]) -> DiscoveredDevice:
    # A worker looks for one address, so a backend that lists the card under another cannot be used.
    listed_as = address_of(entries.listings[0]) if entries.listings else entries.address
    usable = {info.language for info in entries.listings if address_of(info) == listed_as}
    wanted = _BACKENDS_BY_VENDOR.get(entries.vendor, _PORTABLE)
    backends = tuple(language for language in wanted if language in usable)
    better = wanted[: wanted.index(backends[0])] if backends else wanted
    reasons = [*(_why_unlisted(language, probe_results[language]) for language in better), entries.note]
    alias = _printable(entries.card.model_alias) if entries.card else ""
    model = next((name for name in map(_name, entries.all) if name not in ("", alias)), alias)
    return DiscoveredDevice(
        address=entries.address,
        uuid=next((_printable(entry.uuid) for entry in entries.all if entry.uuid), ""),
        model=model,
        vendor=entries.vendor,
        driver=next((_printable(entry.driver) for entry in entries.all if entry.driver), ""),
        memory_bytes=next((entry.memory_bytes for entry in entries.all if entry.memory_bytes), 0),
        backends=backends,
        backend_reason="; ".join(filter(None, reasons)),
        model_alias="" if model == alias else alias,
        listed_as="" if listed_as == entries.address else listed_as,
    )


def _why_unlisted(language: Language, probe_result: ProbeResult) -> str:
    unlisted = f"no {language} driver lists it, so install one or stop hiding the card from it"
    return failure_of(probe_result) or unlisted

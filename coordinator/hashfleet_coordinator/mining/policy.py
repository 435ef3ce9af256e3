"""The policy: the core's one source for what profiles, pauses and budgets say about a device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from hashfleet_proto.v1.device_pb2 import DeviceInfo
from hashfleet_proto.v1.settings_pb2 import Settings


@dataclass(frozen=True, slots=True)
class DeviceFacts:
    """The facts about a device that a profile's `match` or a selector can test."""

    agent: str
    info: DeviceInfo
    labels: Mapping[str, str]
    # The device's place among its agent's, from 0, in PCI order. Missing cards keep their places.
    number: int | None = None

    @property
    def name(self) -> str:
        return f"{self.agent}/{self.info.address}"


@dataclass(frozen=True, slots=True)
class Directive:
    """The pools, settings and pause that the policy gives one device."""

    settings: Settings
    # The fleet revision that the settings come from.
    revision: int
    # Why the device is idle on purpose. Empty when it should mine.
    pause_reason: str = ""
    # Raising it restarts the device's worker.
    restart_count: int = 0


class Policy(Protocol):
    """Decides each device's pools and settings.

    The core asks when a device appears or changes its algorithm, and for every device when a policy is set.
    """

    def pools_for(self, device: DeviceFacts) -> tuple[str, ...]:
        """Return pool names in failover order."""

    def directive_for(self, device: DeviceFacts, algorithm: str) -> Directive:
        """`algorithm` is what the device mines or last mined. At first it is that of its first pool."""


class IdlePolicy:
    """The policy of a core that has not been configured yet. No device has a pool."""

    def pools_for(self, device: DeviceFacts) -> tuple[str, ...]:
        return ()

    def directive_for(self, device: DeviceFacts, algorithm: str) -> Directive:
        return Directive(Settings(), revision=0)

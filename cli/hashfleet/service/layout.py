"""The three services, and where each keeps its files."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class ServiceRole(StrEnum):
    """The `hashfleet` command that a service runs."""

    AGENT = "agent"
    COORDINATOR = "coordinator"
    UP = "up"

    @property
    def mines(self) -> bool:
        return self is not ServiceRole.COORDINATOR

    @property
    def coordinates(self) -> bool:
        return self is not ServiceRole.AGENT

    @property
    def description(self) -> str:
        return "coordinator and agent" if self is ServiceRole.UP else self.value


@dataclass(frozen=True, slots=True)
class Service:
    """The names and paths of one service on a host."""

    role: ServiceRole
    root: Path = Path("/")

    @property
    def name(self) -> str:
        return f"hashfleet-{self.role}"

    @property
    def user(self) -> str:
        """An agent has a user of its own, so that it cannot read the keys of a coordinator on its host."""
        return "hashfleet" if self.role.coordinates else "hashfleet-agent"

    @property
    def unit_file(self) -> Path:
        return self.root / "etc/systemd/system" / f"{self.name}.service"

    @property
    def drop_ins_dir(self) -> Path:
        return self.unit_file.with_suffix(".service.d")

    @property
    def card_lost_units(self) -> tuple[Path, Path]:
        """The socket unit and the service unit through which --on-card-lost runs as root."""
        name = f"{self.name}-card-lost"
        return self.unit_file.with_name(f"{name}.socket"), self.unit_file.with_name(f"{name}@.service")

    @property
    def card_lost_socket(self) -> Path:
        return self.root / "run" / f"{self.name}-card-lost.socket"

    @property
    def users_file(self) -> Path:
        return self.root / "etc/sysusers.d" / f"{self.name}.conf"

    @property
    def settings_dir(self) -> Path:
        """Holds the service's flags, and its copies of the files that they name."""
        return self.root / "etc/hashfleet" / self.role

    @property
    def flags_file(self) -> Path:
        return self.settings_dir / "flags"

    @property
    def variables_file(self) -> Path:
        """Optional HASHFLEET_* variables. Hosts set up by hand for 0.1.0 have their settings here."""
        return self.root / "etc/hashfleet" / f"{self.role}.env"

    @property
    def state_dir(self) -> Path:
        return self.root / "var/lib" / self.user

    def cache_dir(self, is_tuning: bool) -> Path:
        return self.root / "var/cache" / f"{self.name}{'-tuning' if is_tuning else ''}"

    @property
    def builds_dir(self) -> Path:
        """Holds the copies of the archives that the host's services run."""
        return self.root / "usr/local/lib/hashfleet"

    @property
    def commands_dir(self) -> Path:
        return self.root / "usr/local/bin"

    def others_installed(self) -> list["Service"]:
        others = (Service(role, self.root) for role in ServiceRole if role is not self.role)
        return [other for other in others if other.unit_file.exists()]


def installed_coordinator() -> Service | None:
    """The service that runs this host's coordinator, if `hashfleet service install` made one."""
    services = (Service(role) for role in ServiceRole if role.coordinates)
    return next((service for service in services if os.access(service.flags_file, os.F_OK)), None)

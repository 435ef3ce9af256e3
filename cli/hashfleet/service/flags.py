"""A service's flags: how they are stored, and the files that they name."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hashfleet.failures import CommandError
from hashfleet.service.layout import Service, ServiceRole

_HEADING = "# The flags of `hashfleet {0.role}`. After an edit, run: systemctl restart {0.name}\n"
_CREDENTIAL_FILES = ("ca.crt", "ca.key", "join-token", "admin-token")


class Flag(NamedTuple):
    name: str
    # None for a switch, such as --allow-tuning.
    value: str | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return (self.name,) if self.value is None else (self.name, self.value)


def split_flags(words: Sequence[str], switches: Collection[str]) -> list[Flag]:
    """Pair each flag with its value. The command's own parser must have accepted `words`."""
    flags, remaining = [], iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        flags.append(Flag(name) if name in switches else Flag(name, value if equals else next(remaining, "")))
    return flags


def stored_words(service: Service) -> list[str]:
    """The flags that the service was last installed with, as the words of a command line."""
    try:
        return shlex.split(service.flags_file.read_text(encoding="utf-8-sig"), comments=True)
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise CommandError(
            f"cannot read {service.flags_file}: {getattr(error, 'strerror', error)}", status=2
        ) from None


def stored_variables(service: Service) -> dict[str, str]:
    """The HASHFLEET_* variables that systemd gives the service."""
    if not service.variables_file.exists():
        return {}
    found = re.findall(r"^\s*(HASHFLEET_\w+)=(.*?)\s*$", service.variables_file.read_text(), re.MULTILINE)
    return {name: value.strip("\"'") for name, value in found}


def inherited_words(service: Service, words: Sequence[str], variables: Collection[str]) -> list[str]:
    """The flags that the unit of 0.1.0 supplied by itself, for an agent that was set up by hand with it."""
    token_file = service.variables_file.with_name("join-token")
    is_by_hand = service.role is ServiceRole.AGENT and not words and token_file.exists()
    if not is_by_hand:
        return []
    inherited = [] if "HASHFLEET_TOKEN_FILE" in variables else ["--token-file", str(token_file)]
    return inherited + ["--allow-tuning"] * (service.drop_ins_dir / "tuning.conf").exists()


@dataclass
class Settings:
    """What goes into a service's settings folder: its flags, and copies of the files that they name."""

    service: Service
    # The content of each file, by its path in the settings folder.
    files: dict[Path, bytes] = field(default_factory=dict)

    @classmethod
    def gather(cls, service: Service, flags: Sequence[Flag]) -> "Settings":
        settings = cls(service)
        lines = (shlex.join(settings._with_copied_files(flag).words) for flag in flags)
        text = _HEADING.format(service) + "".join(f"{line}\n" for line in lines)
        settings.files[service.flags_file] = text.encode()
        return settings

    def _with_copied_files(self, flag: Flag) -> Flag:
        if flag.value is None:
            return flag
        source, folder = Path(flag.value), self.service.settings_dir
        if flag.name == "--config":
            copy = self._copy_fleet_file(source)
        elif flag.name == "--credentials-dir":
            copy = folder / "credentials"
            for name in _CREDENTIAL_FILES:
                self._copy(source / name, copy / name)
        elif flag.name.endswith("-file"):
            # A flag may be repeated, once for each pool.
            copy = next(path for path in _numbered(folder, flag.name[2:]) if path not in self.files)
            self._copy(source, copy)
        else:
            return flag
        return Flag(flag.name, str(copy))

    def _copy_fleet_file(self, source: Path) -> Path:
        # An agent's service runs through this module too, and should not load the fleet file's code.
        from hashfleet_coordinator.config.fleetfile.loading import read_fleet_file

        folder = self.service.settings_dir / "config"
        self._copy(source, folder / "fleet.yaml")
        for typed in map(Path, read_fleet_file(source).attachments):
            if typed.is_relative_to("/etc"):
                continue
            if typed.is_absolute() or ".." in typed.parts or str(typed).startswith("~"):
                raise CommandError(
                    f"{source} names {typed}, which a service cannot read;"
                    " put that file beside the fleet file, and give only its name",
                    status=2,
                )
            self._copy(source.parent / typed, folder / typed)
        return folder / "fleet.yaml"

    def _copy(self, source: Path, copy: Path) -> None:
        if not source.is_file():
            raise CommandError(f"{source} is not a regular file, so a service cannot be given it", status=2)
        self.files[copy] = source.read_bytes()


def _numbered(folder: Path, name: str) -> Iterator[Path]:
    yield folder / name
    yield from (folder / f"{name}-{number}" for number in range(2, 10_000))

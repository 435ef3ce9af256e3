"""The text of a service's unit, and the program that the unit runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from hashfleet.service import card_loss
from hashfleet.service.layout import Service
from hashfleet_proto.build import own_archive

_PACKAGES = ("hashfleet", "hashfleet_agent", "hashfleet_coordinator", "hashfleet_kernels", "hashfleet_proto")
# The unit's sandbox shows these as empty.
_HIDDEN_FOLDERS = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


@dataclass(frozen=True, slots=True)
class Program:
    """The Hashfleet that a service runs."""

    # Holds the `hashfleet` and `coordinatorctl` commands.
    commands_dir: Path
    # The folders that it needs and that the sandbox would hide.
    hidden_folders: Sequence[Path] = ()
    # An unpacked archive that must first be copied to the parent of `commands_dir`.
    copied_from: Path | None = None


def running_program(service: Service) -> Program:
    """The program that runs now. An archive is copied to a fixed place; a pip install stays where it is."""
    if archive := own_archive():
        home = service.builds_dir / archive.build_name
        return Program(home / "bin", copied_from=None if archive.folder == home else archive.folder)
    origins = (spec.origin for name in _PACKAGES if (spec := find_spec(name)))
    needed = {Path(sys.prefix), Path(sys.base_prefix), *(Path(each).parents[1] for each in origins if each)}
    commands_dir = Path(sys.argv[0]).resolve().parent
    if not (commands_dir / "hashfleet").is_file():
        commands_dir = Path(sys.executable).parent
    outermost = (each for each in needed if not needed.intersection(each.parents))
    return Program(
        commands_dir, sorted(each for each in outermost if any(map(each.is_relative_to, _HIDDEN_FOLDERS)))
    )


def unit_text(service: Service, program: Program, *, is_tuning: bool, has_card_lost: bool = False) -> str:
    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    return environment.from_string(Path(__file__).with_name("unit.service.jinja").read_text()).render(
        service=service,
        program=_quoted(program.commands_dir / "hashfleet"),
        hidden_folders=" ".join(map(_quoted, program.hidden_folders)),
        is_tuning=is_tuning,
        has_card_lost=has_card_lost,
    )


def card_lost_unit_texts(service: Service, program: Program) -> list[str]:
    return card_loss.unit_texts(service, _quoted(program.commands_dir / "hashfleet"))


def users_text(service: Service) -> str:
    """The service's entries for systemd-sysusers."""
    groups = ("video", "render") if service.role.mines else ()
    user = f'u {service.user} - "Hashfleet {service.role.description}" /var/lib/{service.user}\n'
    return user + "".join(f"m {service.user} {group}\n" for group in groups)


def _quoted(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'

"""Installing and removing a service, as a list of steps that can be printed or carried out."""

import os
import pwd
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hashfleet.failures import CommandError
from hashfleet.service.flags import Settings
from hashfleet.service.layout import Service, ServiceRole
from hashfleet.service.unit import Program, card_lost_unit_texts, unit_text, users_text
from hashfleet_coordinator.state_folder import StateFolder

_COMMANDS = ("hashfleet", "coordinatorctl")
# A taken port or an unreadable file ends the service within this time.
_SETTLING_S = 5
# On a slow host, a coordinator can take this much longer to open its port, or to find it taken.
_LISTENING_S = 60
_POLL_S = 0.25
_LOG_LINES = 15


class Step(NamedTuple):
    description: str
    action: Callable[[], object]


def install_steps(
    settings: Settings, program: Program, *, is_tuning: bool, has_card_lost: bool = False
) -> Iterator[Step]:
    """Each step is harmless when repeated, so an install that was cut short can be run again."""
    service = settings.service
    for other in service.others_installed():
        if ServiceRole.UP in (service.role, other.role):
            raise CommandError(
                f"{other.name} is installed, and `up` is both a coordinator and an agent;"
                f" first run: hashfleet service uninstall {other.role}"
            )
    if source := program.copied_from:
        home = program.commands_dir.parent
        yield Step(f"copy {source} to {home}", partial(_copy_build, source, home))
    yield _writing(service.users_file, users_text(service))
    yield _running("systemd-sysusers", str(service.users_file))
    names = ", ".join(str(path.relative_to(service.settings_dir)) for path in settings.files)
    yield Step(f"write {service.settings_dir} ({names})", partial(_write_settings, settings))
    yield _writing(
        service.unit_file, unit_text(service, program, is_tuning=is_tuning, has_card_lost=has_card_lost)
    )
    if has_card_lost:
        yield from map(_writing, service.card_lost_units, card_lost_unit_texts(service, program))
    else:
        yield from _removing_card_lost_units(service)
    # The drop-in of 0.1.0 would keep tuning on whatever the flags say.
    yield from _removing(service.drop_ins_dir / "tuning.conf")
    yield from _linking(service, program.commands_dir)
    yield _running("systemctl", "daemon-reload")
    yield _running("systemctl", "enable", "--quiet", service.name)
    yield _running("systemctl", "restart", service.name)
    yield Step(f"check that {service.name} keeps running", partial(_check_running, service))
    yield from _removing(*_unused_builds(service, program.commands_dir))


def uninstall_steps(service: Service, *, purge: bool) -> Iterator[Step]:
    if service.unit_file.exists():
        yield _running("systemctl", "disable", "--quiet", "--now", service.name)
    if service.role.mines and service.state_dir.exists():
        yield Step("put back any changed power limits, clocks and fans", partial(_reset_hardware, service))
    yield from _removing_card_lost_units(service)
    yield from _removing(service.unit_file, service.drop_ins_dir)
    yield _running("systemctl", "daemon-reload")
    yield from _removing(service.settings_dir, service.variables_file, service.users_file)
    yield from _removing(service.cache_dir(True), service.cache_dir(False))
    others = service.others_installed()
    if not any(other.user == service.user for other in others):
        yield from _retiring_user(service, purge=purge)
    unused = _unused_builds(service)
    if others:
        yield from _linking(service, _commands_dir_of(others[0]))
    else:
        yield from _removing(*(link for link in _links(service) if _is_our_link(service, link)))
        yield Step("remove empty folders", partial(_remove_if_empty, service.settings_dir.parent))
    # This may be the running program, so it goes last.
    yield from _removing(*unused if others else [service.builds_dir])


def _removing_card_lost_units(service: Service) -> Iterator[Step]:
    socket_unit, _ = service.card_lost_units
    if socket_unit.exists():
        yield _running("systemctl", "stop", socket_unit.name)
    yield from _removing(*service.card_lost_units)


def _retiring_user(service: Service, *, purge: bool) -> Iterator[Step]:
    if purge or not service.role.coordinates:
        yield from _removing(service.state_dir)
    elif service.state_dir.exists():
        # A user that is made later could get the same id, and so own the fleet's keys.
        yield _running("chown", "-R", "-h", "root:root", str(service.state_dir))
    if service.user in (entry.pw_name for entry in pwd.getpwall()):
        yield _running("userdel", service.user)


def _running(*command: str) -> Step:
    return Step(f"run {shlex.join(command)}", partial(_run, *command))


def _run(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise CommandError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def _writing(path: Path, text: str) -> Step:
    return Step(f"write {path}", partial(_write, path, text.encode(), 0o644))


def _write(path: Path, content: bytes, mode: int, group: str | int = 0) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.touch(0o600)
    draft.write_bytes(content)
    shutil.chown(draft, group=group)
    draft.chmod(mode)
    draft.replace(path)


def _write_settings(settings: Settings) -> None:
    """The files hold secrets, so only root and the service's own group can read them."""
    service = settings.service
    for path, content in settings.files.items():
        _write(path, content, 0o640, service.user)
    for path in service.settings_dir.rglob("*"):
        if path.is_file() and path not in settings.files:
            path.unlink()


def _removing(*paths: Path) -> Iterator[Step]:
    return (Step(f"remove {path}", partial(_remove, path)) for path in paths if os.path.lexists(path))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _copy_build(source: Path, home: Path) -> None:
    draft = home.with_name(f".{home.name}.new")
    _remove(draft)
    try:
        shutil.copytree(source, draft, symlinks=True)
    except OSError as error:
        _remove(draft)
        raise CommandError(f"cannot copy Hashfleet to {home}; is that disk full?") from error
    # The service's user must be able to read it, however it was unpacked, and nobody but root to change it.
    _run("chmod", "-R", "u=rwX,go=rX", str(draft))
    os.sync()
    _remove(home)
    draft.rename(home)


def _commands_dir_of(service: Service) -> Path | None:
    """The folder of the commands that an installed unit runs, or None for a unit that was written by hand."""
    starts = (line for line in service.unit_file.read_text().splitlines() if line.startswith('ExecStart="'))
    return next((Path(shlex.split(line.partition("=")[2])[0]).parent for line in starts), None)


def _unused_builds(service: Service, *also_used: Path) -> list[Path]:
    used = [*also_used, *map(_commands_dir_of, service.others_installed())]
    return [build for build in sorted(service.builds_dir.glob("*")) if build / "bin" not in used]


def _links(service: Service) -> list[Path]:
    return [service.commands_dir / name for name in _COMMANDS]


def _is_our_link(service: Service, link: Path) -> bool:
    installed = _commands_dir_of(service) if service.unit_file.exists() else None
    return link.is_symlink() and (
        link.readlink().is_relative_to(service.builds_dir) or link.readlink().parent == installed
    )


def _linking(service: Service, commands_dir: Path | None) -> Iterator[Step]:
    """Put the commands on root's PATH. A regular file there belongs to someone else, and stays."""
    for link in _links(service):
        if commands_dir and (link.is_symlink() or not link.exists()):
            target = commands_dir / link.name
            yield Step(f"link {link} to {target}", partial(_link, link, target))


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def _check_running(service: Service) -> None:
    def main_process() -> str:
        return _run("systemctl", "show", "--value", "--property", "MainPID", service.name).strip()

    started = main_process()
    time.sleep(_SETTLING_S)
    deadline = time.monotonic() + (_LISTENING_S if service.role.coordinates and started != "0" else 0)
    while time.monotonic() < deadline and main_process() == started and not _is_listening(service):
        time.sleep(_POLL_S)
    if started == "0" or main_process() != started:
        log = _run("journalctl", "--unit", service.name, "--lines", str(_LOG_LINES), "--output", "cat")
        raise CommandError(f"{service.name} is installed, but it stopped. Its log ends:\n{log.rstrip()}")


def _is_listening(service: Service) -> bool:
    if not (address := StateFolder(service.state_dir).address()):
        return False
    try:
        socket.create_connection((address.host, address.port), timeout=1).close()
    except OSError:
        return False
    return True


def _reset_hardware(service: Service) -> None:
    from hashfleet_agent.hardware.restoring import reset_cards

    if failed := reset_cards(service.state_dir).failed:
        raise CommandError("\n".join([*failed, "nothing was removed, so that this can be tried again"]))

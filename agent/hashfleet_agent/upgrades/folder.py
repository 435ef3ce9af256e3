"""The folder that holds an agent's upgrades, and the records that say which version to run.

An upgrade's record is written once, when its files are safely on disk, and is then only renamed:

    staged  --the launcher starts it-->  tried  --it is mining again-->  current

The launcher never starts what it finds in `tried`. Going back therefore needs no write, and works on a full
disk and after a power cut. The installed launcher starts later versions, so these files must keep their form.
"""

import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Self

from hashfleet_agent.errors import AgentError
from hashfleet_proto.build import own_archive, own_version
from hashfleet_proto.state_files import write_durably

_LAUNCH_VARIABLE = "HASHFLEET_LAUNCHED"


class Stage(StrEnum):
    STAGED = "staged"
    TRIED = "tried"
    CURRENT = "current"


@dataclass(frozen=True, slots=True)
class Upgrade:
    """The record of one unpacked version."""

    # The id of the task that brought it.
    id: str
    version: str
    # The name of the folder that it was unpacked into.
    folder_name: str
    # The build that was installed on the host at the time. Installing another build voids the upgrade.
    installed: str
    within_s: float
    # The addresses of the devices that were mining before, and so must mine again.
    devices: list[str]


@dataclass(frozen=True, slots=True)
class UpgradeFolder:
    """One agent's upgrades, as one process sees them."""

    path: Path
    # The name of the build that the host's owner installed.
    installed: str
    # Whether the launcher chose this process, and from which record. None stands for the installed build.
    was_launched: bool = False
    running: Stage | None = None

    @classmethod
    def of_this_process(cls, state_dir: Path) -> Self:
        """Find this process's upgrade folder.

        Raises AgentError if another user could have put a program there.
        """
        from platformdirs import user_cache_path

        if launch := os.environ.get(_LAUNCH_VARIABLE):
            path, installed, running = json.loads(launch)
            return cls(Path(path), installed, True, running and Stage(running))
        # Not the state folder: systemd hands that to root, contents and all, when a service starts tuning.
        name = hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()[:12]
        path = (user_cache_path("hashfleet") / "upgrades" / name).resolve()
        archive = own_archive()
        folder = cls(path, archive.build_name if archive else own_version())
        folder.check_private()
        return folder

    def environment_for(self, running: Stage | None) -> dict[str, str]:
        return {**os.environ, _LAUNCH_VARIABLE: json.dumps([str(self.path), self.installed, running])}

    def check_private(self) -> None:
        """Refuse a folder that another user can write to. For root, the folders above it count too."""
        for folder in (self.path, *(self.path.parents if os.geteuid() == 0 else ())):
            with suppress(FileNotFoundError, PermissionError):
                status = folder.stat()
                # In a sticky folder such as /tmp, nobody can replace what another user has made.
                is_sticky = folder != self.path and status.st_mode & stat.S_ISVTX
                if status.st_uid != os.geteuid() or (status.st_mode & 0o022 and not is_sticky):
                    raise AgentError(
                        f"--allow-upgrades would run programs from {self.path}, but another user can write"
                        f" to {folder}; change that, or set XDG_CACHE_HOME to a private folder"
                    )

    def read(self, stage: Stage) -> Upgrade | None:
        """Return a record, unless it is missing, damaged, or from before the last install."""
        try:
            stored = json.loads((self.path / stage).read_text())
            upgrade = Upgrade(*(stored[field.name] for field in fields(Upgrade)))
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return upgrade if upgrade.installed == self.installed else None

    def stage(self, upgrade: Upgrade) -> None:
        """Record a version whose files are complete and on disk."""
        for name in (Stage.TRIED, "failure"):
            (self.path / name).unlink(missing_ok=True)
        write_durably(self.path / Stage.STAGED, json.dumps(asdict(upgrade)))

    def advance(self, stage: Stage, to: Stage) -> None:
        (self.path / stage).replace(self.path / to)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def note_failure(self, reason: str) -> None:
        with suppress(OSError):
            write_durably(self.path / "failure", reason)

    def failure(self) -> str:
        """Say why the version in `tried` was given up."""
        try:
            return (self.path / "failure").read_text(errors="replace").strip()
        except OSError:
            return "the rig was restarted, lost power or filled its disk before it was mining again"

    def remove_unused(self) -> None:
        """Delete failed, replaced and half-unpacked versions. Only the holder of the agent's lock may."""
        stages = (Stage.STAGED, Stage.CURRENT, self.running)
        used = {upgrade.folder_name for stage in stages if stage and (upgrade := self.read(stage))}
        for child in self.path.glob("*"):
            if child.is_dir() and child.name not in used:
                shutil.rmtree(child, ignore_errors=True)

"""Which build of Hashfleet this is: its commit, and the archive that it was unpacked from, if any."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hashfleet_proto.protocol import VERSION

# This file is at the top of every archive. scripts/build-archive writes it.
MANIFEST_NAME = "build.json"

_PACKAGE = Path(__file__).parent
_DESCRIBE = ("git", "describe", "--always", "--abbrev=9", "--exclude=*", "--dirty=.dirty")


@cache
def commit() -> str:
    """The short commit id, followed by ".dirty" if files had been edited. Empty when it is not known."""
    if (record := _PACKAGE / "commit.txt").exists():
        return record.read_text().strip()
    checkout = _PACKAGE.parents[1]
    if not (checkout / ".git").exists():
        return ""
    try:
        return subprocess.check_output(_DESCRIBE, cwd=checkout, stderr=subprocess.DEVNULL, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def full_version(version: str, commit_id: str) -> str:
    """Join a version and a commit as in 0.2.0+1a2b3c4d5, which is still a valid Python version."""
    return f"{version}+{commit_id}" if commit_id else version


def own_version() -> str:
    return full_version(VERSION, commit())


@dataclass(frozen=True, slots=True)
class Archive:
    """An unpacked archive."""

    folder: Path
    version: str
    commit: str
    # "cuda", "cuda12", or empty for the plain archive, which mines with OpenCL or on the CPU.
    extra: str

    @classmethod
    def read(cls, folder: Path) -> "Archive":
        manifest = json.loads((folder / MANIFEST_NAME).read_text())
        return cls(folder, manifest["version"], manifest["commit"], manifest["extra"])

    @property
    def build_name(self) -> str:
        """The part of the archive's file name after "hashfleet-". Hive OS allows no dash in it."""
        return "_".join(filter(None, (self.version, self.commit, self.extra)))


def own_archive() -> Archive | None:
    """The archive that this process runs from, or None after a pip install."""
    folder = Path(sys.prefix).parent
    return Archive.read(folder) if (folder / MANIFEST_NAME).exists() else None

"""The build hook that records in the wheel which commit it was built from."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecordCommit(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install follows its checkout, so it asks git each time instead.
        if version == "editable" or not (Path(self.root) / ".git").exists():
            return
        self._scratch = tempfile.TemporaryDirectory()
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--abbrev=9", "--exclude=*", "--dirty=.dirty"]
            record = Path(self._scratch.name) / "commit.txt"
            record.write_bytes(subprocess.check_output(command, cwd=self.root))
            build_data["force_include"][str(record)] = "hashfleet_proto/commit.txt"

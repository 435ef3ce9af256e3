"""Finds problems with the configuration, such as an edit to the --config file that is not in force yet."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hashfleet_coordinator.config.fleetfile.loading import FleetFile, read_fleet_file
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.startup import unapplied_edits
from hashfleet_coordinator.config.state import Snapshot
from hashfleet_coordinator.errors import BadInput, listed
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries.problems import Problem, Severity


class ConfigFileWatch:
    """Compares the --config file on disk with the live configuration."""

    def __init__(self, live: LiveState, file: FleetFile, origin: str) -> None:
        assert file.path is not None
        self.path = file.path
        self.origin = origin
        # The entries that a restart would change.
        self.unapplied: list[str] = []
        # Why a restart would refuse the file. Empty when it would not.
        self.error = ""
        self._live = live
        self._file = file
        self._read_at: list[object] | None = None
        self._read_error = ""
        self._checked_at: object = None

    async def current_file(self) -> FleetFile | None:
        """Return the file as it is on disk, or None if it cannot be used."""
        stamps = await in_daemon_thread(lambda: list(self._stamps()))
        if stamps != self._read_at:
            try:
                self._file, self._read_error = await in_daemon_thread(lambda: read_fleet_file(self.path)), ""
            except BadInput as error:
                self._read_error = str(error)
            self._read_at = stamps
        return None if self._read_error else self._file

    async def check(self) -> None:
        file, snapshot = await self.current_file(), self._live.snapshot
        versions = (self._read_at, snapshot.state.revision, snapshot.state.supplied)
        if versions == self._checked_at:
            return
        unapplied, error = [], self._read_error
        try:
            if file:
                unapplied = await self._live.store.read(
                    snapshot, lambda edit: unapplied_edits(edit, file, self.origin)
                )
        except BadInput as refusal:
            error = str(refusal)
        self.unapplied, self.error, self._checked_at = unapplied, error.partition("\n")[0], versions

    def _stamps(self) -> Iterator[object]:
        """Yield values that change whenever the file, or a file that it names, does."""
        named = [self.path.parent / Path(typed).expanduser() for typed in self._file.attachments]
        # The folder changes when a file that was missing is put there.
        for path in (self.path, *named, *([self.path.parent] if self._read_error else [])):
            with suppress(OSError):
                status = path.stat()
                yield path, status.st_ino, status.st_ctime_ns, status.st_size


def configuration_problems(snapshot: Snapshot, file: ConfigFileWatch | None) -> Iterator[Problem]:
    if warnings := snapshot.warnings:
        more = f" (and {len(warnings) - 1} more)" if warnings[1:] else ""
        yield Problem(
            "config-warning",
            Severity.WARNING,
            f"revision {snapshot.state.revision} has a mistake: {warnings[0]}{more}",
            "Save the settings with `coordinatorctl get > fleet.yaml`, fix that file, and apply it.",
        )
    if file and file.error:
        yield Problem(
            "config-invalid",
            Severity.WARNING,
            f"the coordinator could not restart with its --config file: {file.error}",
            "Fix the file, or put it back. Mining goes on with the stored settings.",
            subject=str(file.path),
        )
    elif file and file.unapplied:
        yield Problem(
            "config-edited",
            Severity.WARNING,
            f"{file.path} has been edited, and these changes are not in force: {listed(file.unapplied)}",
            "Restart the coordinator to apply only your edits. `coordinatorctl apply -f FILE` needs no"
            " restart, but applies all that the file says, and removes no entry without --prune.",
            subject=str(file.path),
        )

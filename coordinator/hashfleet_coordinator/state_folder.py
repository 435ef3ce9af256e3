"""The files that a coordinator keeps in its state folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_proto.channels import Address
from hashfleet_proto.state_files import take_lock, write_durably


@dataclass(frozen=True, slots=True)
class StateFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "history.db"

    @property
    def join_token(self) -> Path:
        return self.path / "join-token"

    @property
    def admin_token(self) -> Path:
        return self.path / "admin-token"

    @property
    def cursor_witnesses(self) -> Path:
        return self.path / "cursor-witnesses"

    @property
    def _address_file(self) -> Path:
        return self.path / "coordinator-address"

    def address(self) -> Address | None:
        """Where the last coordinator to use this folder listened, as seen from its own host."""
        try:
            return Address.parse(self._address_file.read_text())
        except (OSError, ValueError):
            return None

    def publish_address(self, address: Address) -> None:
        self.write(self._address_file, str(address))

    def write(self, file: Path, line: str) -> None:
        """An unchanged file needs no free space."""
        try:
            if not file.exists() or file.read_bytes() != f"{line}\n".encode():
                write_durably(file, line)
        except OSError as error:
            raise CoordinatorError(
                f"cannot write {file}: {error.strerror}; mend that or pass --state-dir"
            ) from None

    def locked(self) -> IO[str]:
        """Make the folder if need be, and keep other coordinators out of it."""
        try:
            return take_lock(self.path / "coordinator.lock")
        except BlockingIOError:
            raise CoordinatorError(
                f"another coordinator is using the state folder {self.path};"
                " stop it, or pass another --state-dir"
            ) from None
        except OSError as error:
            raise CoordinatorError(
                f"cannot use the state folder {self.path}: {error.strerror};"
                " mend that or pass another --state-dir"
            ) from None

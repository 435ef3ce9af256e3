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
    def web_certificate(self) -> Path:
        """The pages' certificate from the fleet's CA, with its key."""
        return self.path / "web-certificate.pem"

    @property
    def archives(self) -> Path:
        return self.path / "archives"

    @property
    def cursor_witnesses(self) -> Path:
        return self.path / "cursor-witnesses"

    @property
    def shared_database_name(self) -> Path:
        """Exists while the fleet's database is on PostgreSQL, or in a file other than `database`."""
        return self.path / "shared-database"

    @property
    def tokens(self) -> list[Path]:
        """The token files that exist. They show that the folder belongs to a fleet."""
        return [each for each in (self.join_token, self.admin_token) if each.exists()]

    @property
    def _address_file(self) -> Path:
        return self.path / "coordinator-address"

    def address(self) -> Address | None:
        """Return where the last coordinator to use this folder listened, as seen from its own host."""
        try:
            return Address.parse(self._address_file.read_text())
        except (OSError, ValueError):
            return None

    def publish_address(self, address: Address) -> None:
        self.write(self._address_file, str(address))

    def write(self, file: Path, line: str) -> None:
        """Write a one-line file, unless it is unchanged, so that a coordinator can start on a full disk."""
        try:
            if not file.exists() or file.read_bytes() != f"{line}\n".encode():
                write_durably(file, line)
        except OSError as error:
            raise CoordinatorError(
                f"cannot write {file}: {error.strerror}; fix that or pass --state-dir"
            ) from None

    def locked(self) -> IO[str]:
        """Make the folder if needed, and keep other coordinators out until the result is closed."""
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
                " fix that or pass another --state-dir"
            ) from None

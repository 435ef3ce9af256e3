"""The files that a coordinator keeps in its state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_proto.channels import Address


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
        """Replace a one-line file whole, with mode 0600. An unchanged one needs no free space."""
        draft = file.with_name(f".{file.name}.new")
        try:
            if file.exists() and file.read_bytes() == f"{line}\n".encode():
                return
            with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
                print(line, file=output, flush=True)
                os.fsync(output)
            draft.replace(file)
        except OSError as error:
            raise CoordinatorError(
                f"cannot write {file}: {error.strerror}; mend that or pass --state-dir"
            ) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and keep other coordinators out of it."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                lock = stack.enter_context((self.path / "coordinator.lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
            yield

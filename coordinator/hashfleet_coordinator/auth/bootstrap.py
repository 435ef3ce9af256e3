"""Opens a fleet: its database, and the CA, join token and admin token that it starts with."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from sqlalchemy import Connection, select

from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.tokens import Role, StoredToken, derived_token, digest, read_tokens
from hashfleet_coordinator.database.database import Database, damaged
from hashfleet_coordinator.database.opening import database_at
from hashfleet_coordinator.database.sqlite import SqliteDatabase
from hashfleet_coordinator.database.tables.fleet import fleet_values, tokens
from hashfleet_coordinator.errors import BadInput, Conflict
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.tokens import Token, TokenError, read_token

log = logging.getLogger(__name__)

_CA = "ca"


@dataclass(frozen=True, slots=True)
class Credentials:
    authority: Authority
    join_token: Token
    admin_token: Token

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read credentials that were made elsewhere, such as by the Helm chart."""
        try:
            pem = b"\n".join((folder / name).read_bytes() for name in ("ca.crt", "ca.key"))
            authority = Authority.from_pem(pem)
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from None
        except (ValueError, TypeError):
            raise BadInput(
                f"ca.crt and ca.key in {folder} are not a PEM certificate and its plain key"
            ) from None
        given = cls(authority, read_token(folder / "join-token"), read_token(folder / "admin-token"))
        if {given.join_token.ca_der, given.admin_token.ca_der} != {authority.certificate_der}:
            raise BadInput(f"the tokens in {folder} do not carry its ca.crt; make all four files together")
        if given.join_token.id == given.admin_token.id:
            raise BadInput(f"the two tokens in {folder} have the same id; give each its own")
        return given


@asynccontextmanager
async def open_fleet(
    folder: StateFolder, database_url: str | None, given: Credentials | None
) -> AsyncIterator[tuple[Database, Credentials]]:
    """Open the database of the fleet that `folder` belongs to. A new fleet starts only in a new folder."""
    if not database_url and folder.shared_database_name.exists():
        raise Conflict(
            f"the fleet in {folder.path} last ran on another database, so add its --database;"
            f" to use {folder.database} on purpose, delete {folder.shared_database_name}"
        )
    # Supplied tokens do not prove that a fleet existed, since they may have been copied into a new folder.
    expects_fleet = bool(folder.tokens) and (given is None or folder.address() is not None)
    database = database_at(database_url or folder.database)

    def load(connection: Connection) -> Credentials:
        if expects_fleet and not connection.scalar(
            select(fleet_values.c.name).where(fleet_values.c.name == _CA)
        ):
            raise _lost_database(folder, database, "is empty")
        return establish(database, connection, given)

    with ExitStack() as stack:
        if isinstance(database, SqliteDatabase):
            stack.enter_context(database.claimed())
            # Opening it would make an empty database, and discard a -wal file that could still be rescued.
            if expects_fleet and database.is_deleted:
                raise _lost_database(folder, database, "is empty" if database.path.exists() else "is missing")
        stack.callback(database.close)
        await asyncio.to_thread(database.prepare)
        credentials = await database.run(load)
        _warn_of_another_fleet(folder, database, credentials.authority)
        if not isinstance(database, SqliteDatabase) or database.path.resolve() != folder.database.resolve():
            folder.write(folder.shared_database_name, database.name)
        else:
            folder.shared_database_name.unlink(missing_ok=True)
        yield database, credentials


def _lost_database(folder: StateFolder, database: Database, state: str) -> Conflict:
    return Conflict(
        f"the database {database.name} {state}, but {folder.path} holds a fleet's tokens. Starting would lose"
        " that fleet's pools and wallet, and lock out its agents. Restore the database from a backup (see"
        " docs/history.md), or pass the right --database or --state-dir. To start a new fleet on purpose,"
        f" delete {' and '.join(map(str, folder.tokens))}"
    )


def _warn_of_another_fleet(folder: StateFolder, database: Database, authority: Authority) -> None:
    with suppress(TokenError):
        if any(read_token(path).ca_der != authority.certificate_der for path in folder.tokens):
            log.warning(
                "the tokens in %s are another fleet's than the database %s, and are replaced;"
                " check `coordinatorctl get` for whom this fleet pays",
                folder.path,
                database.name,
            )


def establish(database: Database, connection: Connection, given: Credentials | None) -> Credentials:
    """Return the fleet's credentials, storing them first if it is new. Concurrent callers get the same."""
    offered = given.authority if given else Authority.generate()
    connection.execute(
        database.insert(fleet_values)
        .values(name=_CA, value=offered.to_pem().decode())
        .on_conflict_do_nothing()
    )
    stored_pem = connection.execute(
        select(fleet_values.c.value).where(fleet_values.c.name == _CA)
    ).scalar_one()
    try:
        authority = Authority.from_pem(stored_pem.encode())
    except (ValueError, TypeError, AttributeError, UnsupportedAlgorithm):
        raise damaged("the fleet's CA, which its tokens and agents trust,") from None
    if given and given.authority.certificate != authority.certificate:
        raise Conflict(
            f"the database {database.name} belongs to a fleet with another CA than that in --credentials-dir;"
            " give that fleet's credentials, or an empty database"
        )
    revoked = {token.id for token in read_tokens(connection).values() if token.revoked}

    def first_unrevoked(role: Role) -> Token:
        candidates = (derived_token(authority, f"{role} token {number}") for number in count())
        return next(token for token in candidates if token.id not in revoked)

    credentials = given or Credentials(authority, first_unrevoked(Role.JOIN), first_unrevoked(Role.ADMIN))
    for role, token in ((Role.JOIN, credentials.join_token), (Role.ADMIN, credentials.admin_token)):
        row = asdict(StoredToken(token.id, name=role, role=role, secret_sha256=digest(token.secret)))
        connection.execute(database.insert(tokens).values(row).on_conflict_do_nothing())
    return credentials

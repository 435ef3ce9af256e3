"""The credentials that a fleet starts with: its CA, a join token and an admin token."""

from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, select

from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.tokens import Role, StoredToken, derived_token, digest, read_tokens
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values, tokens
from hashfleet_coordinator.errors import BadInput, Conflict
from hashfleet_proto.tokens import Token, read_token

_CA = "ca"


@dataclass(frozen=True, slots=True)
class Credentials:
    authority: Authority
    join_token: Token
    admin_token: Token

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Credentials that were made elsewhere, as the Helm chart makes them."""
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


def establish(database: Database, connection: Connection, given: Credentials | None) -> Credentials:
    """Store what is not stored yet, and return what is. Coordinators that start together agree."""
    offered = given.authority if given else Authority.generate()
    connection.execute(
        database.insert(fleet_values)
        .values(name=_CA, value=offered.to_pem().decode())
        .on_conflict_do_nothing()
    )
    stored_pem = connection.execute(
        select(fleet_values.c.value).where(fleet_values.c.name == _CA)
    ).scalar_one()
    authority = Authority.from_pem(stored_pem.encode())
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

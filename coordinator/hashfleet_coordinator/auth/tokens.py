"""The token store.

The database holds only hashes, and a copy in memory is used while the database is down.
"""

import hmac
import logging
import secrets
import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cache
from hashlib import sha256

from sqlalchemy import Connection, insert, select, update

from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values, tokens
from hashfleet_coordinator.errors import BadInput, Conflict, NotFound, Unauthenticated
from hashfleet_proto.protocol import NAME_PATTERN, NAME_RULE
from hashfleet_proto.tokens import Token

log = logging.getLogger(__name__)


class Role(StrEnum):
    JOIN = "join"
    ADMIN = "admin"
    READ_ONLY = "read-only"
    # Another coordinator of the same fleet. Such a token is derived from the CA's key, never created.
    PEER = "peer"


def digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def has_digest(secret: str, stored: object) -> bool:
    """Compare in constant time. A stored digest that is damaged matches nothing."""
    return hmac.compare_digest(str(stored).encode(), digest(secret).encode())


@dataclass(frozen=True, slots=True)
class StoredToken:
    id: str
    name: str
    role: str
    secret_sha256: str
    created: float = field(default_factory=time.time)
    expires: float | None = None
    revoked: bool = False

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and time.time() >= self.expires


def _still_valid(token: StoredToken) -> StoredToken:
    if token.revoked or token.has_expired:
        ended = "been revoked" if token.revoked else "expired"
        raise Unauthenticated(
            f"token {token.name} has {ended}; make another with `coordinatorctl tokens create`"
        )
    return token


def derived_token(authority: Authority, purpose: str) -> Token:
    token_id = authority.derive_secret(f"id of {purpose}")[:16]
    return Token(token_id, authority.derive_secret(f"secret of {purpose}"), authority.certificate_der)


def read_tokens(connection: Connection) -> dict[str, StoredToken]:
    rows = connection.execute(select(tokens).order_by(tokens.c.created)).mappings()
    return {str(row["id"]): _revoked_if_damaged(StoredToken(**row)) for row in rows}


def _revoked_if_damaged(token: StoredToken) -> StoredToken:
    """SQLite lets a column hold any type. A token whose record cannot be read must admit nobody."""
    has_texts = all(isinstance(each, str) for each in (token.id, token.name, token.role))
    if has_texts and all(isinstance(each, int | float) for each in (token.created, token.expires or 0)):
        return token
    _warn_once_of_damage(str(token.name))
    return StoredToken(str(token.id), str(token.name), str(token.role), str(token.secret_sha256), 0, 0, True)


@cache
def _warn_once_of_damage(name: str) -> None:
    log.warning("the record of token %s is damaged, so the token counts as revoked", name)


class TokenStore:
    def __init__(self, database: Database, authority: Authority) -> None:
        self._database = database
        self._authority = authority
        self.peer_token = derived_token(authority, Role.PEER)
        self._peer = StoredToken(self.peer_token.id, Role.PEER, Role.PEER, digest(self.peer_token.secret))
        self._known: dict[str, StoredToken] = {}

    async def refresh(self) -> list[StoredToken]:
        known = await self._database.run(read_tokens)
        # Keep known revocations, so that a slow, outdated read cannot bring a revoked token back.
        self._known = known | {key: token for key, token in self._known.items() if token.revoked}
        return list(known.values())

    async def authenticate(self, authorization: str) -> StoredToken:
        token_id, _, secret = authorization.removeprefix("Bearer ").partition(".")
        if secret and token_id not in self._known and token_id != self._peer.id:
            # Reload the tokens, since another coordinator may have just created this one.
            await self.refresh()
        token = self._peer if token_id == self._peer.id else self._known.get(token_id)
        if not token or not has_digest(secret, token.secret_sha256):
            raise Unauthenticated(
                "the coordinator does not know this token; copy one from its state folder,"
                " or make one with `coordinatorctl tokens create`"
            )
        return _still_valid(token)

    def knows(self, token_id: str) -> bool:
        """Tell whether a token can be checked without asking the database."""
        return token_id in self._known

    async def valid_token(self, token_id: str) -> StoredToken:
        """Return the token behind a sign-in, whose own secret has been checked."""
        if not self.knows(token_id):
            await self.refresh()
        if not self.knows(token_id):
            raise Unauthenticated("the token behind this sign-in no longer exists; sign in again")
        return _still_valid(self._known[token_id])

    async def create(self, name: str, role: str, lifetime_s: float | None) -> Token:
        if not NAME_PATTERN.fullmatch(name):
            raise BadInput(f'"{name}" cannot name a token; a name is {NAME_RULE}')
        if role not in (Role.JOIN, Role.ADMIN, Role.READ_ONLY):
            raise BadInput(f'there is no role "{role}"; choose join, admin or read-only')
        if lifetime_s is not None and not 0 < lifetime_s < 1e10:
            raise BadInput("a token's lifetime must be above 0; leave it out for one that does not expire")
        token = Token(secrets.token_hex(8), secrets.token_hex(32), self._authority.certificate_der)
        expires = None if lifetime_s is None else time.time() + lifetime_s

        def store(connection: Connection) -> None:
            # Lock a row, so that two coordinators cannot run the check below at the same time.
            connection.execute(select(fleet_values.c.name).order_by(fleet_values.c.name).with_for_update())
            in_use = read_tokens(connection).values()
            if any(each.name == name and not each.revoked and not each.has_expired for each in in_use):
                raise Conflict(f"there is already a token named {name}; revoke it, or choose another name")
            stored = StoredToken(token.id, name, role, digest(token.secret), expires=expires)
            connection.execute(insert(tokens).values(asdict(stored)))

        await self._database.run(store)
        await self.refresh()
        return token

    async def revoke(self, name: str) -> None:
        statement = update(tokens).where(tokens.c.name == name).values(revoked=True)
        if not await self._database.run(lambda connection: connection.execute(statement).rowcount):
            raise NotFound(f'there is no token named "{name}"; `coordinatorctl tokens list` shows them')
        await self.refresh()

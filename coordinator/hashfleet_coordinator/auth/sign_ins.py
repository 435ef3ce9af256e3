"""Browser sessions, and the sign-in links that start them.

A session stands for the token that it was started with: it has that token's name and role, and ends with it.
Sessions are rows of `fleet_values`, so they outlast a restart and hold on every coordinator. Only their
hashes are stored, and a copy in memory serves while the database is down.

A link's code is signed and not stored. Using it adds a row, which is what makes it work only once.
"""

import hmac
import secrets
import struct
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, delete, insert, select

from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.tokens import Role, StoredToken, TokenStore, digest
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values
from hashfleet_coordinator.errors import Forbidden, Unauthenticated

LINK_LIFETIME_S = 5 * 60
SESSION_LIFETIME_S = 90 * 86400
MOST_SESSIONS_PER_TOKEN = 50

_PREFIX = "sign-in/"
_SESSION = f"{_PREFIX}session/"
_USED_LINK = f"{_PREFIX}used-link/"
# Remember a used link well past its expiry, since another coordinator's clock may be behind.
_USED_LINK_KEPT_S = 86400
# A link's token id, its end in Unix seconds, and a random part.
_CLAIM = struct.Struct(">8sI6s")
_SIGNATURE_BYTES = 18
_NEW_LINK = "run `coordinatorctl web` for a new one"


class _Record(BaseModel):
    token_id: str
    expires: float


def refuse_unless_viewer(token: StoredToken) -> None:
    """Only the tokens that may read the fleet over gRPC may use the pages and the JSON API."""
    if token.role not in (Role.ADMIN, Role.READ_ONLY):
        raise Forbidden(
            f"token {token.name} is a {token.role} token, which cannot read the fleet;"
            " use an admin or read-only token"
        )


def _read_records(connection: Connection) -> dict[str, _Record]:
    records = {}
    for name, value in connection.execute(
        select(fleet_values).where(fleet_values.c.name.startswith(_PREFIX))
    ):
        # A damaged row only signs one browser out.
        with suppress(ValidationError):
            records[name] = _Record.model_validate_json(value)
    return records


class SignIns:
    def __init__(self, database: Database, authority: Authority, tokens: TokenStore) -> None:
        self._database = database
        self._tokens = tokens
        self._link_key = authority.derive_secret("sign-in links").encode()
        self._known: dict[str, _Record] = {}
        # Browsers send a host's cookies to all its ports, so two fleets on one host need different names.
        self.cookie_name = f"hashfleet-{authority.derive_secret('cookie name')[:8]}"

    async def refresh(self) -> None:
        self._known = await self._database.run(_read_records)

    def link_code(self, token: StoredToken) -> str:
        """Return the secret part of a sign-in link for this token."""
        refuse_unless_viewer(token)
        expires = int(time.time()) + LINK_LIFETIME_S
        claim = _CLAIM.pack(bytes.fromhex(token.id), expires, secrets.token_bytes(6))
        return urlsafe_b64encode(claim + self._signature(claim)).decode()

    async def start_from_link(self, code: str) -> tuple[str, StoredToken]:
        """Use up a link. Return the new session's secret, and its token."""
        try:
            signed = urlsafe_b64decode(code)
        except ValueError:
            signed = b""
        claim, signature = signed[: _CLAIM.size], signed[_CLAIM.size :]
        if not hmac.compare_digest(signature, self._signature(claim)):
            raise Unauthenticated(f"this sign-in link is incomplete, or is another fleet's; {_NEW_LINK}")
        token_id, expires, _ = _CLAIM.unpack(claim)
        if time.time() >= expires:
            raise Unauthenticated(f"this sign-in link has expired; {_NEW_LINK}")
        token = await self._tokens.valid_token(token_id.hex())
        return await self.start(token, used_link=claim.hex()), token

    async def start(self, token: StoredToken, *, used_link: str = "") -> str:
        """Start a session and return its secret, which is the value of the browser's cookie."""
        refuse_unless_viewer(token)
        secret, now = secrets.token_urlsafe(32), time.time()

        def row(name: str, lifetime_s: float) -> dict[str, str]:
            return {
                "name": name,
                "value": _Record(token_id=token.id, expires=now + lifetime_s).model_dump_json(),
            }

        def store(connection: Connection) -> None:
            if used_link:
                using = self._database.insert(fleet_values).values(
                    row(_USED_LINK + used_link, _USED_LINK_KEPT_S)
                )
                if not connection.scalar(using.on_conflict_do_nothing().returning(fleet_values.c.name)):
                    raise Unauthenticated(f"this sign-in link has been used already; {_NEW_LINK}")
            connection.execute(
                insert(fleet_values).values(row(_SESSION + digest(secret), SESSION_LIFETIME_S))
            )
            newest_first = sorted(_read_records(connection).items(), key=lambda item: -item[1].expires)
            own = [name for name, each in newest_first if each.token_id == token.id and _SESSION in name]
            ended = [name for name, each in newest_first if each.expires <= now] + own[
                MOST_SESSIONS_PER_TOKEN:
            ]
            connection.execute(delete(fleet_values).where(fleet_values.c.name.in_(ended)))

        await self._database.run(store)
        await self.refresh()
        return secret

    def knows(self, secret: str) -> bool:
        """Tell whether a session can be checked without asking the database."""
        return _SESSION + digest(secret) in self._known

    async def token_of(self, secret: str) -> StoredToken:
        """Return the token behind a session. Raises Unauthenticated if either has ended."""
        if not self.knows(secret):
            # Another coordinator may have just started it.
            await self.refresh()
        session = self._known.get(_SESSION + digest(secret))
        if not session or time.time() >= session.expires:
            raise Unauthenticated("this sign-in has ended; sign in again")
        return await self._tokens.valid_token(session.token_id)

    async def end(self, secret: str) -> None:
        statement = delete(fleet_values).where(fleet_values.c.name == _SESSION + digest(secret))
        await self._database.run(lambda connection: connection.execute(statement))
        await self.refresh()

    def _signature(self, claim: bytes) -> bytes:
        return hmac.digest(self._link_key, claim, "sha256")[:_SIGNATURE_BYTES]

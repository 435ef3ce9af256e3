"""Invitations: one line that, pasted on a rig, installs an agent and enrols it.

The line holds the SHA-256 of a script, and the script holds those of the archives. So both can travel over
plain HTTP, which any curl or wget can fetch. The join token's secret is only in the line itself, and leaves
the rig only over TLS. The key in the line's URL is another secret, which allows downloads and nothing else.
"""

import asyncio
import hashlib
import hmac
import logging
import math
import re
import secrets
import shlex
import socket
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Select, delete, insert, literal, select

from hashfleet_coordinator.archives.store import NO_ARCHIVE, ArchiveStore
from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.tokens import Role, TokenStore
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.fleet import fleet_values, tokens
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError, DatabaseUnavailable, NotFound
from hashfleet_coordinator.listening import bind, is_loopback, network_address
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_coordinator.options import DEFAULT_INVITE_PORT, CoordinatorOptions
from hashfleet_coordinator.peers import Peers
from hashfleet_proto import protocol
from hashfleet_proto.archives import PART_BYTES
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.archives_pb2 import ArchiveView, InviteRequest, InviteResponse

log = logging.getLogger(__name__)

DEFAULT_LIFETIME_S = 3600
LONGEST_LIFETIME_S = 30 * 86400
_CHECK_INTERVAL_S = 2
_SPARE_BYTES = 100 * 10**6
# Each script is stored in `fleet_values`. Its row's name is this prefix and the id of its token.
_ROW_PREFIX = "invitation/"

Serve = Callable[[socket.socket], Coroutine[None, None, None]]


def agent_flags(request: InviteRequest, coordinators: Sequence[Address]) -> list[str]:
    """Return the flags of the invited agents. Raises BadInput for what an agent would refuse."""
    for name in (*filter(None, [request.name]), *request.labels):
        if not protocol.NAME_PATTERN.fullmatch(name):
            raise BadInput(f'"{name[:80]}" cannot name a rig or a label; a name is {protocol.NAME_RULE}')
    if len(request.labels) > protocol.MAX_LABELS:
        raise BadInput(f"a rig can have at most {protocol.MAX_LABELS} labels")
    for key, value in request.labels.items():
        if len(value) > protocol.MAX_TEXT_LENGTH or not value.isprintable() or "," in value:
            raise BadInput(
                f"label {key} can hold up to {protocol.MAX_TEXT_LENGTH} printable characters, and no comma"
            )
    if not re.fullmatch(r"[\w:., -]{0,1000}", request.devices, re.ASCII):
        raise BadInput("--devices takes all, cpu, or cards' numbers, PCI addresses or UUIDs, with commas")
    flags = [f"--coordinator={','.join(map(str, coordinators))}"]
    flags += [f"--name={request.name}"] * bool(request.name)
    flags += (f"--label={key}={value}" for key, value in sorted(request.labels.items()))
    flags += [f"--devices={request.devices}"] * bool(request.devices)
    return flags + ["--allow-tuning"] * request.allow_tuning + ["--allow-upgrades"] * request.allow_upgrades


def join_script(url: str, token: Token, archives: Sequence[ArchiveView], flags: Sequence[str]) -> str:
    def entry(view: ArchiveView) -> str:
        needed_mb = (view.size_bytes + view.unpacked_bytes + _SPARE_BYTES) >> 20
        parts = math.ceil(view.size_bytes / PART_BYTES)
        return f"{view.extra or 'plain'} {view.name} {view.sha256} {parts} {needed_mb}"

    values = {
        "url": url,
        "archives": "\n".join(map(entry, archives)),
        "token_id": token.id,
        "token_ca": token.encode().rpartition(".")[2],
    }
    lines = [
        *(f"{name}={shlex.quote(value)}" for name, value in values.items()),
        f"set -- {shlex.join(flags)}",
    ]
    return "\n".join([*lines, Path(__file__).with_name("join.sh").read_text()])


def pasted_line(url: str, script: str, token: Token) -> str:
    """Return the line for a rig's shell. It runs in a subshell, so that it leaves that shell as it was."""
    sha256 = hashlib.sha256(script.encode()).hexdigest()
    return (
        f"(u={shlex.quote(url)}; f=$(mktemp); trap 'rm -f \"$f\"' EXIT;"
        ' curl -gfsm 30 -o "$f" "$u" 2>/dev/null || timeout 30 wget -qO "$f" "$u" 2>/dev/null;'
        f' if sha256sum <"$f" | grep -q {sha256}; then echo {token.secret} | sh "$f";'
        ' else echo "error: the invitation has expired, or this rig cannot reach ${u%/join/*}" >&2;'
        " false; fi)"
    )


def _valid_rows(column: ColumnElement[str]) -> "Select[str]":
    """Select from the invitations whose tokens are neither revoked nor expired."""
    is_its_token = fleet_values.c.name == literal(_ROW_PREFIX) + tokens.c.id
    return select(column).join(tokens, is_its_token).where(~tokens.c.revoked, tokens.c.expires > time.time())


class Invitations:
    """Makes invitations, and keeps the port for their downloads open while any is valid."""

    def __init__(
        self,
        options: CoordinatorOptions,
        bound: Address,
        database: Database,
        authority: Authority,
        token_store: TokenStore,
        store: ArchiveStore,
        peers: Peers,
        record: Callable[[EventRecord], None],
    ) -> None:
        """`bound` is where agents connect."""
        self._bound = bound
        self._advertised = options.advertise
        self._listen = options.invite_listen or bound._replace(port=DEFAULT_INVITE_PORT)
        self._database = database
        self._authority = authority
        self._tokens = token_store
        self._store = store
        self._peers = peers
        self._record = record
        self._listener: socket.socket | None = None
        self._opened = asyncio.Event()
        # Keeps the port from being closed while an invitation is being made.
        self._port_lock = asyncio.Lock()

    async def create(self, request: InviteRequest, actor: str) -> InviteResponse:
        lifetime_s = request.lifetime_s or DEFAULT_LIFETIME_S
        if not 0 < lifetime_s <= LONGEST_LIFETIME_S:
            raise BadInput(f"an invitation can last up to {LONGEST_LIFETIME_S // 86400} days")
        address, listed = self._address_for_rigs(request.address), await self._store.everywhere()
        missing = [*(() if listed else [NO_ARCHIVE]), *(() if address else [self._address_advice()])]
        if missing or not address:
            raise Conflict(".\nAlso, ".join(missing))
        others = [peer.address for peer in self._peers.alive.values() if not is_loopback(peer.address)]
        flags = agent_flags(request, list(dict.fromkeys([address, *others])))
        newest = {view.extra: view for view in reversed(listed)}
        archives = [await self._store.packed(view) for view in newest.values()]

        async with self._port_lock:
            port = self._open_port().getsockname()[1]
            name = f"invite-{secrets.token_hex(3)}"
            token = await self._tokens.create(name, Role.JOIN, lifetime_s)
            url = f"http://{address._replace(port=port)}/join/{token.id}.{self._download_key(token.id)}"
            script = join_script(url, token, archives, flags)
            await self._database.run(lambda connection: _save(connection, token.id, script))
        self._record(EventRecord(time.time(), EventKind.TOKEN_CREATED, f"{name} was created", actor=actor))
        response = InviteResponse(
            line=pasted_line(url, script, token), token_name=name, notes=_notes(address, port, archives)
        )
        response.expires.FromSeconds(int(time.time() + lifetime_s))
        return response

    async def script_for(self, credential: str) -> str:
        """Return the script of the invitation that a URL names. Raises NotFound unless it is still valid."""
        token_id, _, key = credential.partition(".")
        # The key is checked first, so that strangers cost the database nothing.
        if hmac.compare_digest(key.encode(), self._download_key(token_id).encode()):
            query = _valid_rows(fleet_values.c.value).where(tokens.c.id == token_id)
            if script := await self._database.read(lambda connection: connection.scalar(query)):
                return script
        raise NotFound("there is no such invitation, or it has expired; run `coordinatorctl agents invite`")

    async def run(self, serve: Serve) -> None:
        """Serve downloads whenever an invitation is valid, whichever coordinator made it."""
        while True:
            listener = await self._wait_until_open()
            serving = asyncio.create_task(serve(listener))
            try:
                while self._listener is listener:
                    if (await asyncio.wait([serving], timeout=_CHECK_INTERVAL_S))[0]:
                        serving.result()
                    async with self._port_lock:
                        with suppress(DatabaseUnavailable):
                            if not await self._is_any_valid():
                                await self._close_port(serving)
            finally:
                if self._listener is listener:
                    await self._close_port(serving)

    async def _wait_until_open(self) -> socket.socket:
        complaint = ""
        while not self._listener:
            # With no peers and nothing to retry, only `create` can make the port needed.
            wait_s = _CHECK_INTERVAL_S if self._database.is_shared else None
            try:
                if await self._is_any_valid():
                    return self._open_port()
            except CoordinatorError as error:
                if complaint != str(error) and not isinstance(error, DatabaseUnavailable):
                    log.warning("rigs cannot use their invitations at this coordinator: %s", error)
                complaint, wait_s = str(error), _CHECK_INTERVAL_S
            with suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), wait_s)
        return self._listener

    async def _is_any_valid(self) -> bool:
        query = _valid_rows(fleet_values.c.name).limit(1)
        return bool(await self._database.read(lambda connection: connection.scalar(query)))

    def _open_port(self) -> socket.socket:
        self._listener = self._listener or bind(self._listen, "--invite-listen")
        self._opened.set()
        return self._listener

    async def _close_port(self, serving: "asyncio.Task[None]") -> None:
        listener, self._listener = self._listener, None
        self._opened.clear()
        serving.cancel()
        await asyncio.wait([serving])
        if listener:
            listener.close()

    def _download_key(self, token_id: str) -> str:
        return self._authority.derive_secret(f"downloads of invitation {token_id}")[:32]

    def _address_for_rigs(self, given: str) -> Address | None:
        if not given:
            address = self._advertised or network_address(self._bound)
            return None if not address or is_loopback(address) or is_loopback(self._bound) else address
        try:
            address = Address.parse(given, (self._advertised or self._bound).port)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if not re.fullmatch(r"[\w.:-]{1,253}", address.host, re.ASCII):
            raise BadInput(f'"{given[:80]}" is not a host name or an IP address')
        return None if is_loopback(self._bound) and not is_loopback(address) else address

    def _address_advice(self) -> str:
        if is_loopback(self._bound):
            return (
                f"rigs cannot reach the coordinator, which listens only on {self._bound}."
                f" Start it again with `--listen 0.0.0.0:{self._bound.port}`"
            )
        return "the coordinator does not know its address on the rigs' network. Give it with `--address`"


def _save(connection: Connection, token_id: str, script: str) -> None:
    """Store an invitation's script, and delete those that are no longer valid."""
    is_invitation = fleet_values.c.name.startswith(_ROW_PREFIX)
    is_over = tokens.c.revoked | (tokens.c.expires <= time.time())
    over = select(literal(_ROW_PREFIX) + tokens.c.id).where(is_over)
    connection.execute(delete(fleet_values).where(is_invitation, fleet_values.c.name.in_(over)))
    connection.execute(insert(fleet_values).values(name=_ROW_PREFIX + token_id, value=script))


def _notes(address: Address, download_port: int, archives: Sequence[ArchiveView]) -> Iterator[str]:
    yield f"Rigs must be able to reach {address.host} on TCP ports {address.port} and {download_port}."
    yield f"They install {' or '.join(view.name for view in archives)}."
    if not any(view.extra for view in archives):
        yield "There is no cuda archive, so NVIDIA cards would use OpenCL, which is slower."

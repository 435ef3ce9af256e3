"""TCP connections: the proxy, whom TLS trusts, noticing a dead peer, and what an error means."""

import asyncio
import math
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from hashlib import sha256
from typing import Any

from python_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError, ProxyType
from python_socks.async_.asyncio import Proxy as SocksClient

from hashfleet_coordinator.pools.connection import PoolFailure, Refusal, Session
from hashfleet_coordinator.pools.urls import Proxy

LONGEST_MESSAGE_BYTES = 64 * 1024
_TLS_PORT_ADVICE = "check that this port is the pool's TLS port"


class WrongPin(ssl.SSLError):
    """An SSLError, since that is how an event loop expects a handshake to fail."""


def check_pin(certificate_der: bytes, pin: str) -> None:
    if (actual := sha256(certificate_der).hexdigest()) != pin:
        advice = "check the address, and copy the pin again if the certificate was replaced"
        raise WrongPin(f"the certificate's SHA-256 is {actual}, which is not cert_sha256; {advice}")


@lru_cache(maxsize=64)
def _tls_context(pin: str, ca_certificate: str) -> ssl.SSLContext:
    if not pin:
        return ssl.create_default_context(cadata=ca_certificate or None)

    class PinnedHandshake(ssl.SSLObject):
        """Fails inside the handshake, so no caller can send a password first."""

        def do_handshake(self) -> None:
            super().do_handshake()
            check_pin(self.getpeercert(binary_form=True) or b"", pin)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslobject_class = PinnedHandshake
    return context


async def route(session: Session, default_port: int = 0) -> dict[str, Any]:
    """The arguments with which `loop.create_connection` reaches the pool."""
    config, host, port = session.config, session.url.host, session.url.port or default_port
    arguments: dict[str, Any] = {"host": host, "port": port}
    if config.proxy:
        arguments = {"sock": await _tunnel(config.proxy, host, port)}
    if session.url.scheme.is_encrypted:
        arguments |= {"ssl": _tls_context(config.cert_sha256, config.ca_certificate), "server_hostname": host}
    return arguments


async def _tunnel(proxy: Proxy, host: str, port: int) -> socket.socket:
    login = proxy.user or None, proxy.password or None
    client = SocksClient(ProxyType.SOCKS5, proxy.host, proxy.port, *login, rdns=True)
    try:
        tunnel: socket.socket = await client.connect(host, port)
    except (ProxyError, ProxyConnectionError, ProxyTimeoutError, OSError) as error:
        raise PoolFailure(f"the proxy {proxy} gave no connection: {error}") from None
    return tunnel


def watch_for_dead_peer(transport: asyncio.BaseTransport, session: Session) -> None:
    """Have the kernel end the connection when the other host stops acknowledging."""
    connection, timing = transport.get_extra_info("socket"), session.timing
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, math.ceil(timing.ping_after_s))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(timing.silence_s * 1000))


@asynccontextmanager
async def open_stream(
    session: Session, default_port: int = 0
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    arguments = await route(session, default_port)
    try:
        reader, writer = await asyncio.open_connection(limit=LONGEST_MESSAGE_BYTES, **arguments)
    except ConnectionResetError:
        if "ssl" not in arguments:
            raise
        raise PoolFailure(f"the other end hung up during the TLS handshake; {_TLS_PORT_ADVICE}") from None
    try:
        if writer.is_closing():
            raise ConnectionResetError
        watch_for_dead_peer(writer.transport, session)
        yield reader, writer
    finally:
        # A polite close would wait for a peer that may be dead.
        writer.transport.abort()


def explain(error: OSError) -> PoolFailure:
    match error:
        case WrongPin():
            return Refusal(error.args[0])
        case ssl.SSLCertVerificationError():
            advice = "for a private certificate, give cert_sha256 or ca_file"
            return Refusal(f"the certificate is not trusted ({error.verify_message}); {advice}")
        case ssl.SSLError():
            return PoolFailure(f"TLS failed ({error.reason}); {_TLS_PORT_ADVICE}")
        case socket.gaierror():
            return PoolFailure(f"the host name cannot be resolved ({error.strerror}); check the URL")
        case ConnectionRefusedError():
            return PoolFailure("the connection was refused; check the port, and that the server is running")
    cause = os.strerror(error.errno) if error.errno else str(error) or "the other end hung up"
    return PoolFailure(f"the connection failed: {cause}")

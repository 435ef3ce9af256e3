"""TCP connections to pools: proxies, TLS trust, dead peers, and advice for each network error."""

import asyncio
import math
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any

from python_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError, ProxyType
from python_socks.async_.asyncio import Proxy as SocksClient

from hashfleet_coordinator.mining.pool_terms import DisconnectCause
from hashfleet_coordinator.pools.connection import PoolFailure, Refusal, Session
from hashfleet_coordinator.pools.urls import Proxy, Scheme

LONGEST_MESSAGE_BYTES = 64 * 1024
LIMIT_ADVICE = "its limit on connections from one address"

_PLAIN_SCHEMES = {Scheme.TLS: Scheme.TCP, Scheme.WSS: Scheme.WS, Scheme.HTTPS: Scheme.HTTP}
# OpenSSL's codes for a certificate that is not yet valid or has expired, and for one of another host.
_OUT_OF_DATE = (9, 10)
_OTHER_HOST = (62, 64)


class WrongPin(ssl.SSLError):
    """The certificate is not the pinned one. An event loop expects a handshake to fail with an SSLError."""


def check_pin(certificate_der: bytes, pin: str) -> None:
    if (actual := sha256(certificate_der).hexdigest()) != pin:
        advice = "check the address, and copy the pin again if the certificate was replaced"
        raise WrongPin(f"the certificate's SHA-256 is {actual}, which is not cert_sha256; {advice}")


def new_tls_context(pin: str, ca_certificate: str) -> ssl.SSLContext:
    """Return a context that trusts the pinned certificate, or else the CA, or else the system's roots."""
    if not pin:
        return ssl.create_default_context(cadata=ca_certificate or None)

    class PinnedHandshake(ssl.SSLObject):
        """Checks the pin inside the handshake, so that no caller can send a password first."""

        def do_handshake(self) -> None:
            super().do_handshake()
            check_pin(self.getpeercert(binary_form=True) or b"", pin)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslobject_class = PinnedHandshake
    return context


_shared_tls_context = lru_cache(maxsize=64)(new_tls_context)


async def route(session: Session, default_port: int = 0) -> dict[str, Any]:
    """Return the arguments with which `loop.create_connection` reaches the pool."""
    config, host, port = session.config, session.url.host, session.url.port or default_port
    arguments: dict[str, Any] = {"host": host, "port": port}
    if config.proxy:
        arguments = {"sock": await _tunnel(config.proxy, host, port)}
    if session.url.scheme.is_encrypted:
        arguments |= {
            "ssl": _shared_tls_context(config.cert_sha256, config.ca_certificate),
            "server_hostname": host,
        }
    return arguments


async def _tunnel(proxy: Proxy, host: str, port: int) -> socket.socket:
    login = proxy.user or None, proxy.password or None
    client = SocksClient(ProxyType.SOCKS5, proxy.host, proxy.port, *login, rdns=True)
    try:
        tunnel: socket.socket = await client.connect(host, port)
    except (ProxyError, ProxyConnectionError, ProxyTimeoutError, OSError, EOFError) as error:
        raise explain_proxy_error(error, proxy) from None
    return tunnel


def watch_for_dead_peer(transport: asyncio.BaseTransport, session: Session) -> None:
    """Have the kernel end the connection when the other host stops acknowledging."""
    connection, timeouts = transport.get_extra_info("socket"), session.timeouts
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, math.ceil(timeouts.ping_after_s))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(timeouts.silence_s * 1000))


@asynccontextmanager
async def open_stream(session: Session) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    reader, writer = await asyncio.open_connection(limit=LONGEST_MESSAGE_BYTES, **await route(session))
    try:
        if not writer.is_closing():
            watch_for_dead_peer(writer.transport, session)
        yield reader, writer
    finally:
        # Abort, because a graceful close would wait for a peer that may be dead.
        writer.transport.abort()
        if reader.exception():
            # This returns at once and collects the error, which asyncio may otherwise log.
            with suppress(OSError):
                await writer.wait_closed()


def explain_proxy_error(error: BaseException, proxy: Proxy) -> PoolFailure:
    if isinstance(error, OSError):
        return PoolFailure(f"the proxy {proxy} cannot be reached; check its address, and that it is running")
    if re.search("auth|password", str(error), re.IGNORECASE):
        cause = "refused its user or password" if proxy.user else "wants a user and a password"
        return PoolFailure(f"the proxy {proxy} {cause}; check proxy, as in socks5://USER:PASSWORD@HOST:PORT")
    advice = "check that it is a SOCKS5 proxy, and that it can reach the pool"
    return PoolFailure(f"the proxy {proxy} gave no connection ({error}); {advice}")


def explain(error: OSError, session: Session) -> PoolFailure:
    """Turn a network error into a failure that names the cause and the next step."""
    plain_scheme = _PLAIN_SCHEMES.get(session.url.scheme)
    tls_advice = f"that this port is the pool's TLS port, and use {plain_scheme}:// if it is not"
    match error:
        case WrongPin():
            return Refusal(error.args[0])
        case ssl.SSLCertVerificationError():
            advice = _certificate_advice(error.verify_code, bool(session.config.ca_certificate))
            return Refusal(f"the certificate is not trusted ({error.verify_message}); {advice}")
        case ssl.SSLEOFError() | ConnectionResetError() | BrokenPipeError() if plain_scheme:
            advice = LIMIT_ADVICE if session.memory.has_worked else f"{LIMIT_ADVICE}, and {tls_advice}"
            reason = f"the other end hung up before it answered; check {advice}"
            return PoolFailure(reason, cause=DisconnectCause.TURNED_AWAY)
        case ssl.SSLError():
            return PoolFailure(f"TLS failed ({error.reason}); check {tls_advice}")
        case socket.gaierror():
            return PoolFailure(f"the host name cannot be resolved ({error.strerror}); check the URL")
        case ConnectionRefusedError():
            reason = "the connection was refused; check the port, and that the server is running"
            return PoolFailure(reason, cause=DisconnectCause.UNREACHABLE)
    words = os.strerror(error.errno) if error.errno else str(error) or "the other end hung up"
    cause = DisconnectCause.FAULT if session.has_had_job else DisconnectCause.UNREACHABLE
    return PoolFailure(f"the connection failed: {words}", cause=cause)


def silence_advice(session: Session) -> str:
    """Say what to check when no connection is made in time. A port of another protocol may just wait."""
    checks = ["the URL"]
    if proxy := session.config.proxy:
        checks.append(f"that {proxy} is a SOCKS5 proxy that can reach the pool")
    if not session.memory.has_worked:
        if plain_scheme := _PLAIN_SCHEMES.get(session.url.scheme):
            checks.append(f"that this port has TLS, and use {plain_scheme}:// if it has not")
        elif session.url.scheme is Scheme.QUIC:
            checks.append("that no firewall blocks UDP")
    return f"check {', and '.join(checks)}"


def _certificate_advice(verify_code: int, has_ca: bool) -> str:
    if verify_code in _OUT_OF_DATE:
        return "check this host's clock; if the clock is right, the server needs a new certificate"
    if verify_code in _OTHER_HOST:
        return "put a host name that the certificate lists in the URL, or pin it with cert_sha256"
    if has_ca:
        return "it does not match ca_file, so copy this server's certificate (dcrd's rpc.cert) again"
    return "for a private certificate, give cert_sha256 or ca_file"

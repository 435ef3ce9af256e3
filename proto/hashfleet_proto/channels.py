"""Opens TLS channels to a coordinator."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import grpc

from hashfleet_proto.protocol import AUTHORIZATION_KEY, MAX_RESPONSE_BYTES
from hashfleet_proto.tokens import Token, holds_token

DEFAULT_PORT = 7433
# Every coordinator's certificate carries this name, so a token works under any host name.
SERVER_NAME = "coordinator.hashfleet.internal"
KEEPALIVE_MS = 5000
KEEPALIVE_TIMEOUT_MS = 10000

_OPTIONS = (
    ("grpc.ssl_target_name_override", SERVER_NAME),
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_TIMEOUT_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # Give each channel its own connection, so that a new channel does not inherit an old one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """Read HOST, HOST:PORT or [IPV6]:PORT. Raises ValueError with a message for the operator."""
        if holds_token(text):
            raise ValueError("a token was given in place of an address; save it in a file for --token-file")
        # A URL may hold a password before its @.
        typed = "this" if "@" in text else f'"{text}"'
        problem = f"{typed} is not an address; write HOST:PORT, such as 127.0.0.1:{default_port}"
        try:
            parts = urlsplit(f"//{text.strip()}")
            port = parts.port
        except ValueError:
            raise ValueError(problem) from None
        if not parts.hostname or parts.path or parts.query or "@" in text:
            raise ValueError(problem)
        return cls(parts.hostname, default_port if port is None else port)


def open_channel(address: Address, token: Token) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(str(address), grpc.ssl_channel_credentials(token.ca_pem), _OPTIONS)


def open_blocking_channel(address: Address, token: Token) -> grpc.Channel:
    return grpc.secure_channel(str(address), grpc.ssl_channel_credentials(token.ca_pem), _OPTIONS)


def call_metadata(token: Token, extra: Mapping[str, str] | None = None) -> tuple[tuple[str, str], ...]:
    return ((AUTHORIZATION_KEY, f"Bearer {token.credential}"), *(extra or {}).items())


def is_untrusted_certificate(details: str) -> bool:
    """Return whether a call failed because the token's CA did not sign the server's certificate."""
    return re.search("handshake failed.*certificate", details, re.IGNORECASE) is not None


def explain_failure(address: Address, code: grpc.StatusCode, details: str | None) -> str:
    """Describe a failed call in one sentence for the user."""
    details = details or code.name.lower()
    if is_untrusted_certificate(details):
        return (
            f"the coordinator at {address} is not the one that made this token, or a clock is far off;"
            " use a token from that coordinator's state folder"
        )
    if code is grpc.StatusCode.UNAVAILABLE and (
        "failed to connect" in details or "resolv" in details.lower()
    ):
        return f"cannot reach a coordinator at {address}; check that it runs, its --listen and the firewall"
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"the coordinator at {address} did not answer in time"
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return f"the coordinator at {address} is older than this program and lacks that call; upgrade it"
    return details

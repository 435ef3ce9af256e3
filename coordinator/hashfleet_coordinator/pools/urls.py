"""Parses the URLs of pools and proxies. Errors never quote a URL, since it may hold a password."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from ipaddress import ip_address
from urllib.parse import SplitResult, quote, unquote, urlsplit

LONGEST_URL = 2048
_SOCKS_PORT = 1080
_HOST_NAME = re.compile(rb"[\w-]+(\.[\w-]+)*\.?")


class Scheme(StrEnum):
    PRACTICE = "practice"
    TCP = "stratum+tcp"
    TLS = "stratum+ssl"
    QUIC = "quic"
    WSS = "wss"
    WS = "ws"
    HTTPS = "https"
    HTTP = "http"

    @property
    def is_encrypted(self) -> bool:
        return self in (Scheme.TLS, Scheme.QUIC, Scheme.WSS, Scheme.HTTPS)

    @property
    def is_stratum(self) -> bool:
        return self in (Scheme.TCP, Scheme.TLS)


_SPELLINGS = {
    **{scheme.value: scheme for scheme in Scheme},
    **dict.fromkeys(("tcp", "stratum"), Scheme.TCP),
    **dict.fromkeys(("ssl", "tls", "stratum+tls"), Scheme.TLS),
}


@dataclass(frozen=True, slots=True)
class PoolUrl:
    scheme: Scheme
    host: str = ""
    # None means the dialect's default port. A stratum URL always has a port.
    port: int | None = None
    path: str = ""
    # True if the URL was typed with NiceHash's ending, #xnsub. Its text leaves the ending out.
    has_xnsub: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}{self.path}"


@dataclass(frozen=True, slots=True)
class Proxy:
    """A SOCKS5 proxy. It resolves the pool's name too."""

    host: str
    port: int
    user: str = ""
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        return f"socks5://{user}{authority(self.host, self.port)}"

    def with_password(self, stand_in: str | None = None) -> str:
        """Return the URL with its password, or with `stand_in` in the password's place."""
        if not self.password:
            return str(self)
        return str(self).replace("@", f":{stand_in or quote(self.password, safe='')}@", 1)


PRACTICE_URL = PoolUrl(Scheme.PRACTICE)


def authority(host: str, port: int | None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def parse_url(text: str) -> PoolUrl:
    """Read a pool's URL, or raise ValueError with the cause and the next step."""
    parts = _split(text, Scheme.TCP, "stratum+tcp://HOST:PORT")
    scheme = _SPELLINGS.get(parts.scheme)
    if scheme is None:
        raise ValueError(
            f"the scheme {parts.scheme[:32]}:// is unknown; use stratum+tcp:// or stratum+ssl:// for a pool, "
            "quic:// for a Quantus node, or wss:// or https:// for dcrd"
        )
    if scheme is Scheme.PRACTICE:
        return PRACTICE_URL
    if "@" in text:
        raise ValueError("the URL holds a login; remove it, and give it as user and password")
    host, has_xnsub = parse_host(parts.hostname or ""), parts.fragment.lower() == "xnsub"
    url = PoolUrl(scheme, host, _port(parts), parts.path.rstrip("/"), has_xnsub)
    if parts.fragment and not has_xnsub:
        raise ValueError("the URL has text after #, where only #xnsub means something; remove that")
    if scheme.is_stratum and url.port is None:
        raise ValueError(f"the URL has no port; write it as {scheme}://{authority(url.host, None)}:PORT")
    if parts.query or (url.path and (scheme.is_stratum or scheme is Scheme.QUIC)):
        raise ValueError("the URL has text after its port, which would not be sent; remove that")
    if scheme in (Scheme.WS, Scheme.HTTP) and not _is_loopback(url.host):
        raise ValueError(
            f"{scheme}:// would send the password in the clear to another host; use {scheme}s://"
        )
    return url


def parse_proxy(text: str) -> Proxy:
    """Read a proxy's URL, or raise ValueError with the cause and the next step."""
    example = "socks5://[USER:PASSWORD@]HOST:PORT"
    parts = _split(text, "socks5", example)
    if parts.scheme not in ("socks5", "socks5h") or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(f"only SOCKS5 proxies are supported; write {example}, with / ? # percent-encoded")
    host, port = parse_host(parts.hostname or ""), _port(parts) or _SOCKS_PORT
    return Proxy(host, port, unquote(parts.username or ""), unquote(parts.password or ""))


def parse_host(text: str) -> str:
    """Return a host name or an address in its canonical spelling, so that two can be compared."""
    host = text.strip().strip("[]").lower()
    try:
        if ":" in host:
            return str(ip_address(host))
        if _HOST_NAME.fullmatch(encoded := host.encode("idna")):
            return encoded.decode()
    except ValueError:
        pass
    raise ValueError("the host is missing or misspelt; give a name or an address, such as pool.example")


def _split(text: str, default_scheme: str, example: str) -> SplitResult:
    if len(text) > LONGEST_URL:
        raise ValueError(f"the URL is over {LONGEST_URL} characters long; write it like {example}")
    text = text.strip()
    try:
        return urlsplit(text if "://" in text else f"{default_scheme}://{text}")
    except ValueError:
        raise ValueError(f"the URL cannot be read; write it like {example}") from None


def _port(parts: SplitResult) -> int | None:
    try:
        if parts.port != 0:
            return parts.port
    except ValueError:
        pass
    raise ValueError("the URL's port is not a number from 1 to 65535; write HOST:PORT")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

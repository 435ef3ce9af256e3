"""Opens listening sockets, and explains why an address cannot be used."""

import errno
import fcntl
import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_proto.channels import Address

_SIOCGIFADDR = 0x8915


def cannot_listen(address: Address, flag: str, cause: str) -> CoordinatorError:
    return CoordinatorError(f"cannot listen on {address}: {cause}; pass another {flag}")


def bind(address: Address, flag: str) -> socket.socket:
    try:
        return socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise cannot_listen(address, flag, "the port is in use, perhaps by another coordinator") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "this host has no such name"
        raise cannot_listen(address, flag, cause) from None


def _is_wildcard(address: Address) -> bool:
    return address.host in ("0.0.0.0", "::")


def is_loopback(address: Address) -> bool:
    try:
        return ip_address(address.host).is_loopback
    except ValueError:
        return address.host == "localhost"


def seen_from_this_host(listen: Address) -> Address:
    return listen._replace(host="127.0.0.1") if _is_wildcard(listen) else listen


def seen_from_other_hosts(listen: Address) -> Address:
    return listen._replace(host=socket.gethostname()) if _is_wildcard(listen) else listen


def network_address(listen: Address) -> Address | None:
    """Like `seen_from_other_hosts`, but as an IP address, since rigs at home seldom resolve host names.

    It is the IPv4 address of the interface that has the default route, or else of the first with any route.
    """
    if not _is_wildcard(listen):
        return listen
    with suppress(OSError), socket.socket() as probe:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
        for interface, *_ in sorted(routes, key=lambda route: route[1] != "00000000"):
            with suppress(OSError):
                request = fcntl.ioctl(probe, _SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
                return listen._replace(host=socket.inet_ntoa(request[20:24]))
    return None

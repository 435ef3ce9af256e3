"""Where the pages are served: the listener, its address as browsers see it, and its certificate."""

import asyncio
import logging
import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hashfleet_coordinator.api.http import serve_http
from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.web_certificate import WebCertificate, keep_fleet_certificate
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.listening import bind, is_loopback, network_address, seen_from_this_host
from hashfleet_coordinator.options import DEFAULT_WEB_PORT, WebOptions
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.channels import Address

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)

_CERTIFICATE_CHECK_S = 3600
# Nobody can register a name under these domains, so a web site cannot point one at this host.
_PRIVATE_DOMAINS = ("local", "lan", "localdomain", "home.arpa", "internal")


def open_web_listener(options: WebOptions) -> socket.socket:
    """Listen where the owner said. If the default port is taken, warn and take any free one."""
    if options.listen:
        return bind(options.listen, "--web-listen")
    default = Address("127.0.0.1", DEFAULT_WEB_PORT)
    try:
        return bind(default, "--web-listen")
    except CoordinatorError:
        log.warning("%s is taken, so the pages get another port; to choose it, pass --web-listen", default)
        return bind(default._replace(port=0), "--web-listen")


class Site:
    """The pages' listener."""

    def __init__(
        self, listener: socket.socket, options: WebOptions, folder: StateFolder, authority: Authority
    ) -> None:
        self._listener, self._options, self._folder, self.authority = listener, options, folder, authority
        self._bound = Address(*listener.getsockname()[:2])
        self.port = self._bound.port
        own_name = socket.gethostname().lower()
        given = (options.listen.host if options.listen else "", urlsplit(options.url).hostname or "")
        private = (f"{own_name.partition('.')[0]}.{domain}" for domain in _PRIVATE_DOMAINS)
        self._names = {"localhost", own_name, *private, *given} - {"", "0.0.0.0", "::"}

        self.certificate: WebCertificate | None = None
        self.has_fleet_certificate = not (options.cert_file or options.plain_http or is_loopback(self._bound))
        if self.has_fleet_certificate:
            self._keep_fleet_certificate()
            self.certificate = WebCertificate(folder.web_certificate, folder.web_certificate)
        elif options.cert_file:
            self.certificate = WebCertificate(options.cert_file, options.key_file or options.cert_file)

    @property
    def url(self) -> str:
        """The address that a browser opens, with no slash at its end."""
        if self._options.url:
            return self._options.url
        host = self._options.listen.host if self._options.listen else self._bound.host
        if seen_from_this_host(self._bound) != self._bound:
            # A phone seldom knows a host by its name, so use an IP address, unless the owner's certificate
            # names a host.
            owners = self.certificate.hosts if self.certificate and not self.has_fleet_certificate else ()
            named = sorted(name for name in owners if "*" not in name)
            host = named[0] if named else self._network_host()
        return f"{'https' if self.certificate else 'http'}://{Address(host, self.port)}"

    def answers_to(self, host: str) -> bool:
        """Tell whether a request for this host is meant for this site.

        In DNS rebinding, a web site points its own name at this host, so unknown names are refused.
        """
        host = host.lower().removesuffix(".")
        with suppress(ValueError):
            return bool(ip_address(host))
        names = self._names | (self.certificate.hosts if self.certificate else set())
        return host in names or f"*.{host.partition('.')[2]}" in names

    async def serve(self, backend: Backend) -> None:
        """Serve until cancelled."""

        def build_app() -> "FastAPI":
            from hashfleet_coordinator.api.web.app import create_web_app

            return create_web_app(backend, self)

        async with asyncio.TaskGroup() as tasks:
            if self.certificate:
                tasks.create_task(self._keep_certificate_current(self.certificate))
            await serve_http(
                self._listener, build_app, self.certificate.context if self.certificate else None
            )

    def _network_host(self) -> str:
        address = network_address(self._bound)
        return address.host if address else socket.gethostname().lower()

    def _keep_fleet_certificate(self) -> None:
        hosts = {*self._names, self._network_host(), "127.0.0.1", "::1"}
        # A certificate can hold only plain ASCII names.
        plain = {host for host in hosts if re.fullmatch(r"[a-z0-9.:_-]+", host)}
        keep_fleet_certificate(self._folder, self.authority, plain)

    async def _keep_certificate_current(self, certificate: WebCertificate) -> None:
        while True:
            await asyncio.sleep(_CERTIFICATE_CHECK_S)
            try:
                if self.has_fleet_certificate:
                    self._keep_fleet_certificate()
                certificate.reload()
            except CoordinatorError as error:
                log.warning("the pages keep their present certificate: %s", error)

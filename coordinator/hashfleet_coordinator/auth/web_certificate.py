"""The certificate that the pages are served with: the owner's, or one that the fleet's CA signs."""

import ssl
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes

from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.state_folder import StateFolder

# The certificate's lifetime. With its year of backdating, it stays within the 825 days that Apple's devices
# accept.
_LIFE = timedelta(days=397)
_RENEWAL_MARGIN = timedelta(days=30)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _hosts_of(certificate: x509.Certificate) -> set[str]:
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return {str(name.value).lower() for name in names}
    return set()


def keep_fleet_certificate(folder: StateFolder, authority: Authority, hosts: Collection[str]) -> None:
    """Make sure that the state folder holds a certificate for these hosts.

    A browser warns once about each certificate that it does not trust, so the stored one is kept for as long
    as it serves, also across restarts.
    """
    now = datetime.now(UTC)
    with suppress(OSError, ValueError, TypeError, InvalidSignature):
        stored = x509.load_pem_x509_certificate(folder.web_certificate.read_bytes())
        stored.verify_directly_issued_by(authority.certificate)
        if _hosts_of(stored).issuperset(hosts) and now < stored.not_valid_after_utc - _RENEWAL_MARGIN:
            return
    key, certificate = authority.issue(now, [_general_name(host) for host in sorted(hosts)], _LIFE)
    folder.write(folder.web_certificate, (certificate + key).decode().rstrip())


class WebCertificate:
    """A certificate and its key in PEM files, loaded for a TLS server."""

    def __init__(self, certificate_file: Path, key_file: Path) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._files = (certificate_file, key_file)
        self.reload()

    def reload(self) -> None:
        """Read the files again, for new connections. If they are unusable, the old certificate stays."""
        certificate_file, key_file = self._files
        try:
            pem, _ = (path.read_bytes() for path in self._files)
            # A failed load can leave a context with no key, so the files are tried on another one first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                # The empty password keeps OpenSSL from asking for one on the terminal.
                context.load_cert_chain(certificate_file, key_file, password="")
            certificate = x509.load_pem_x509_certificate(pem)
        except (ssl.SSLError, ValueError):
            raise BadInput(
                f"cannot serve HTTPS with {certificate_file} and {key_file}; they must be a PEM certificate"
                " and its own key, with no passphrase"
            ) from None
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}; check the path") from None
        # The names and addresses that it is valid for. A name may start with "*.".
        self.hosts = _hosts_of(certificate)
        self.sha256 = certificate.fingerprint(hashes.SHA256())
